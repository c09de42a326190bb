"""Writes a policy as a standard Hugging Face folder, and checks that the folder is that policy."""

from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import GenerationConfig
from transformers.utils import GENERATION_CONFIG_NAME

from pawl import ranks
from pawl.engine.loading import load_model
from pawl.engine.policy import Policy
from pawl.engine.tying import is_tied, untie
from pawl.errors import StageError

TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}
"""Of the largest logit. Merging an adapter changes the order of sums, and sharded blocks run only at one precision."""


@torch.no_grad()
def save(policy: Policy, folder: Path) -> None:
    """Of several ranks, only the first fills its folder."""
    with policy.autocast() if policy.sharded else nullcontext():
        expected = _logits(policy.model)
    if policy.sharded:
        model = _gathered(policy)
    else:
        model = policy.model
        if policy.adapter:
            policy.adapter.merge()
            policy.adapter = None
    _write_checked(policy, model, expected, folder)


@ranks.on_first
def save_factors(factors: dict[str, Tensor], checkpoint: str, folder: Path) -> None:
    save_file(factors, folder / "adapter.safetensors", {"checkpoint": checkpoint})


def _gathered(policy: Policy) -> Any:
    """The plain model, in the first rank's main memory. Other ranks only give their slices."""
    weights = {name: weight.to("cpu", copy=True) for name, weight in policy.weights() if ranks.rank() == 0}
    if not weights:
        return None
    model = deepcopy(policy.structure)
    model.load_state_dict(weights, assign=True)
    if is_tied(policy.model):
        model.get_output_embeddings().weight = model.get_input_embeddings().weight
    return model.cpu()


@ranks.on_first
def _write_checked(policy: Policy, model: Any, expected: Tensor, folder: Path) -> None:
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise StageError(f"Health check failed: {name} is not finite. If the stage trains, lower `lr`.")
    if not expected.isfinite().all():
        raise StageError("Health check failed: the logits are not finite. If the stage trains, lower `lr`.")
    _write(policy, model, folder)
    gap = (_logits(load_model(folder, model.device)) - expected).abs().max()
    if not gap <= TOLERANCE[policy.dtype if policy.sharded else torch.float32] * expected.abs().max():
        raise StageError(
            f"Health check failed: the saved model's logits are off by {gap:.2g}. "
            "The stage changed the model in a way that its config does not describe."
        )


def _write(policy: Policy, model: Any, folder: Path) -> None:
    if not is_tied(model):
        untie(model)
    policy.tokenizer.chat_template = policy.chat.template or policy.tokenizer.chat_template
    if policy.tokenizer.chat_template:
        # A server stops only at the ids listed here, and a base model's list lacks the end of a turn.
        model.generation_config.eos_token_id = sorted(policy.renderer.stop_ids)
    # Many models ship settings that load but that `save_pretrained` rejects, so those are written apart.
    generation, model.generation_config = model.generation_config, GenerationConfig()
    model.save_pretrained(folder)
    model.generation_config = generation
    generation.to_json_file(folder / GENERATION_CONFIG_NAME)
    policy.tokenizer.save_pretrained(folder)


def _logits(model: Any) -> Tensor:
    vocabulary = model.config.get_text_config().vocab_size
    ids = torch.randint(vocabulary, (1, 8), generator=torch.Generator().manual_seed(0))
    logits: Tensor = model(input_ids=ids.to(model.device), use_cache=False).logits
    return logits.float().cpu()

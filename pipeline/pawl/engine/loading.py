"""Reads a checkpoint as a `transformers` model."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from pawl.engine import onednn
from pawl.errors import StageError


def load_model(folder: Path, device: torch.device, mapped: bool = False) -> Any:
    """In fp32 on the device. If `mapped`, the weights stay as their files have them, for the caller to move."""
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype="auto" if mapped else torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise StageError(f"{folder} lacks weights such as {missing[0]}. Name a whole causal language model.")
    if mapped:
        _rebuild_buffers(model)
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # SDPA ignores the cap in some versions.
    if onednn.beats_mkl(device):
        onednn.accelerate(model)
    # Dropout stays off in training too, or the learner would disagree with the sampler.
    return (model if mapped else model.to(device)).eval()


def _rebuild_buffers(model: Any) -> None:
    """Constants such as Gemma's embedding scale were computed at the precision of the files, and so rounded."""
    from accelerate import init_empty_weights

    with init_empty_weights(include_buffers=False), torch.random.fork_rng(devices=[]):
        exact = AutoModelForCausalLM.from_config(deepcopy(model.config), dtype=torch.float32)
    stored = model.state_dict().keys()
    for name, buffer in model.named_buffers():
        if buffer.is_floating_point():
            buffer.data = buffer.float() if name in stored else exact.get_buffer(name)

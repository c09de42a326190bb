"""What a model's config and tokenizer say, with no weights loaded."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pawl.data.renderer import Renderer
from pawl.errors import InputError
from pawl.results import Inspection, ModelSize
from pawl.store.workspace import Workspace
from pawl.worker.events import Emit, progress

if TYPE_CHECKING:
    from pawl.worker.jobs import InspectJob

UNBOUNDED_CONTEXT = 2**20


def context_length(config: Any) -> int:
    return getattr(config, "max_position_embeddings", None) or UNBOUNDED_CONTEXT


def inspect(job: InspectJob, emit: Emit) -> Inspection:
    try:
        size, renderer = _size(job.model), Renderer.load(job.model, job.chat)
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{job.model} is no causal language model that transformers loads: {reason}") from None
    store = Workspace(job.workspace).tokens
    tokenized = [
        store.get(each.data, renderer, each.form, progress(emit, f"tokenising {each.name}", each.data.rows))
        for each in job.readings
    ]
    return Inspection(size=size, tokenized=tokenized)


def _size(folder: Path) -> ModelSize:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    whole = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    with torch.device("meta"):
        return size_of(AutoModelForCausalLM.from_config(whole, trust_remote_code=False))


def size_of(model: Any) -> ModelSize:
    config = model.config.get_text_config()
    hidden, heads = config.hidden_size, getattr(config, "num_attention_heads", 1)
    per_layer = (getattr(config, "num_key_value_heads", None) or heads) * (
        getattr(config, "head_dim", None) or hidden // heads
    )
    intermediate = getattr(config, "intermediate_size", None)
    ends = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    return ModelSize(
        parameters=model.num_parameters(),
        embeddings=sum(weight.numel() for weight in ends),
        layers=config.num_hidden_layers,
        hidden=hidden,
        intermediate=intermediate if isinstance(intermediate, int) else 4 * hidden,
        key_values_per_token=2 * config.num_hidden_layers * per_layer,
        context=context_length(config),
    )

"""python -m benchmarks.scaling

Calculates the table in docs/scaling.md from the engine's own formulas. It measures nothing.
"""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from pawl.check.resources import RUNTIME_BYTES
from pawl.results import ModelSize
from pawl.worker.hardware import pass_bytes
from pawl.worker.inspection import size_of

GB = 1e9
TOKENS = 4096
NVLINK, NETWORK, HTTP, DISK = 200 * GB, 25 * GB, 1 * GB, 2 * GB
"""Assumed bytes a second."""
GPUS_A_NODE = 8
KEYS = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "vocab_size")
MODELS = {
    "8B on 8 GPUs": ("llama", (32, 4096, 14336, 32, 128256), 8),
    "32B on 16 GPUs": ("qwen3", (64, 5120, 25600, 64, 151936), 16),
    "70B on 64 GPUs": ("llama", (80, 8192, 28672, 64, 128256), 64),
}


def size(architecture: str, shape: tuple[int, ...]) -> ModelSize:
    config = AutoConfig.for_model(
        architecture, **dict(zip(KEYS, shape, strict=True)), num_key_value_heads=8, head_dim=128
    )
    with torch.device("meta"):
        return size_of(AutoModelForCausalLM.from_config(config))


def column(model: ModelSize, ranks: int) -> dict[str, str]:
    count, link = model.parameters, NVLINK if ranks <= GPUS_A_NODE else NETWORK
    gathered = pass_bytes("cuda", model, 2, sharded=True)
    activations = TOKENS * (4 * model.hidden * model.layers + model.activation_bytes(2) / model.layers)
    passing = RUNTIME_BYTES + gathered + activations
    sizes = {
        "Weights, gradients and AdamW, on each GPU": 16 * count / ranks,
        "Gathered weights and logits": gathered,
        f"Activations of {TOKENS:,} tokens, checkpointed": activations,
        "**Full training, on each GPU**": 16 * count / ranks + passing,
        "**LoRA, on each GPU**": 4 * count / ranks + passing - 8 * model.embeddings,
        "A sampler's copy in bf16": 2 * count,
        "A checkpoint, and the first rank's main memory to save it": 4 * count,
        "A snapshot, over all ranks": 12 * count,
    }
    times = {
        "Weight sync: gathering": 4 * count / link,
        "Weight sync: uploading to a vLLM server": 2 * count / HTTP,
        "Writing a checkpoint": 4 * count / DISK,
        "Writing a snapshot": 12 * count / DISK,
    }
    return {name: f"{n / GB:,.0f} GB" for name, n in sizes.items()} | {
        name: f"{seconds:.{int(seconds < 10)}f} s" for name, seconds in times.items()
    }


def table() -> str:
    columns = [column(size(architecture, shape), ranks) for architecture, shape, ranks in MODELS.values()]
    rows = [["Calculated", *MODELS], ["---"] * (len(MODELS) + 1)]
    rows += [[name, *(each[name] for each in columns)] for name in columns[0]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(table())

"""What is timed."""

from dataclasses import dataclass, replace
from typing import Literal

SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
LORA = {"rank": 16, "alpha": 32}


@dataclass(frozen=True)
class Workload:
    kind: Literal["sft", "prefer", "rlvr", "distill", "sample"]
    batch_size: int
    model: str = SMALL
    """A hub id, or a shape with random weights."""
    steps: int = 4
    """The first is a warm-up, and is reported apart."""
    group_size: int = 1
    max_tokens: int = 0
    real_reward: bool = False
    """Otherwise no two rewards are equal, so every rollout gets a backward pass."""
    lora: bool = False
    joined: int = 1
    """GSM8K problems in a row."""
    lengths: tuple[int, int] | None = None
    """Of random prompts and responses, in place of GSM8K."""


_sft = Workload("sft", 16, steps=5)
_rlvr = Workload("rlvr", 4, group_size=8, max_tokens=192)
CPU = {
    "sft": _sft,
    "rlvr": _rlvr,
    "rlvr-tied": replace(_rlvr, real_reward=True),
    "sample": replace(_rlvr, kind="sample"),
    "distill": Workload("distill", 16, max_tokens=192),
    "dpo": Workload("prefer", 8, group_size=2),
    "sft-lora": replace(_sft, lora=True),
    "sft-long": Workload("sft", 2, joined=12),
    "sft-360m": replace(_sft, model=LARGER, steps=3),
    "rlvr-lora": replace(_rlvr, lora=True, steps=3),
    "rlvr-360m": replace(_rlvr, model=LARGER, steps=3),
    "sample-360m": replace(_rlvr, kind="sample", model=LARGER, steps=3),
}
GPU = {
    f"{name}-{size}": replace(workload, model=f"qwen3-{size}")
    for size in ("0.6b", "1.7b")
    for name, workload in {
        "sft": Workload("sft", 64, steps=6, lengths=(64, 448)),
        "sft-8192": Workload("sft", 4, steps=6, lengths=(8, 8176)),
        "rlvr": Workload("rlvr", 32, steps=3, group_size=8, max_tokens=256, lengths=(128, 1)),
    }.items()
}
SMOKE = {
    f"smoke-{kind}": Workload(kind, 2, "tiny", steps=2, group_size=2, max_tokens=8, lengths=(6, 6))
    for kind in ("sft", "prefer", "rlvr", "distill")
}
WORKLOADS = CPU | GPU | SMOKE

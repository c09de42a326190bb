"""Who runs, and at which settings. `--search` tries them all, and the default run those that won."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Contender:
    name: str
    runner: str
    settings: dict[str, Any] = field(default_factory=dict)
    needs_vllm: bool = False
    best: bool = False
    preloads: tuple[str, ...] = ()
    """Libraries in the interpreter's environment."""


def _trl(name: str, runner: str, rows: int, best: bool = False, compiled: bool = False, **arguments: Any) -> Contender:
    attention = arguments.pop("attention", "sdpa")
    settings = {"rows": rows, "compiled": compiled, "attention": attention, "arguments": arguments}
    label = f"{name}, {rows} at a time{', compiled' * compiled}"
    return Contender(label, f"with_trl:{runner}", settings, needs_vllm="use_vllm" in arguments, best=best)


def _pawl(runner: str) -> list[Contender]:
    """A stage compiles by itself if it is long, and these are short."""
    return [
        Contender("Pawl", f"with_pawl:{runner}", {"compile": True}, best=True),
        Contender("Pawl, uncompiled", f"with_pawl:{runner}", {"compile": False}),
    ]


ADVISED = ("libtcmalloc*", "libiomp5.so")
VLLM = {"use_vllm": True, "vllm_max_model_length": 1024}
CPU = {
    "sft": [
        *_pawl("train"),
        *(_trl("Trainer", "plain_sft", rows, compiled=each) for rows in (1, 2, 4) for each in (False, True)),
        *(_trl("TRL", "sft", rows, compiled=each) for rows in (1, 2, 4) for each in (False, True)),
        _trl("TRL padding-free", "sft", 4, padding_free=True),
    ],
    "rlvr": [
        *_pawl("train"),
        *(_trl("TRL", "grpo", rows, pad_to_multiple_of=None) for rows in (1, 2, 4, 8)),
        _trl("TRL continuous batching", "grpo", 2, pad_to_multiple_of=None, use_transformers_continuous_batching=True),
        *(
            _trl("TRL with vLLM", "grpo", rows, compiled=each, pad_to_multiple_of=None, **VLLM)
            for rows in (2, 4)
            for each in (False, True)
        ),
    ],
    "distill": [
        *_pawl("train"),
        *(_trl("TRL SDFT", "sdft", rows, distillation_mode="full_logits") for rows in (1, 2, 4)),
        _trl("TRL SDFT with vLLM", "sdft", 1, distillation_mode="full_logits", **VLLM),
    ],
    "sample": [
        *_pawl("sample"),
        Contender("vLLM", "with_vllm:sample", needs_vllm=True),
        Contender("vLLM with tcmalloc and Intel's OpenMP", "with_vllm:sample", needs_vllm=True, preloads=ADVISED),
        Contender("vLLM eager", "with_vllm:sample", {"enforce_eager": True}, needs_vllm=True),
    ],
}
GPU = {
    "sft": [
        *_pawl("train"),
        *(_trl("TRL", "sft", rows, True, each) for rows in (1, 16) for each in (False, True)),
    ],
    "rlvr": [
        *_pawl("train"),
        _trl("TRL", "grpo", 32, True),
        _trl("TRL continuous batching", "grpo", 32, True, use_transformers_continuous_batching=True),
        Contender(
            "Pawl with vLLM", "with_pawl:train", {"compile": True, "sampler": "vllm"}, needs_vllm=True, best=True
        ),
        _trl("TRL with vLLM", "grpo", 32, True, True, **VLLM),
    ],
    "distill": [*_pawl("train"), _trl("TRL SDFT", "sdft", 16, True, distillation_mode="full_logits")],
}
CONTENDERS = {"cpu": CPU, "cuda": GPU}

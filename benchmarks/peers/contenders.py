"""Who runs, and at which settings. `--search` tries them all, and the default run those that won."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Contender:
    name: str
    runner: str
    settings: dict[str, Any] = field(default_factory=dict)
    needs_vllm: bool = False
    best: bool = False
    stock_allocator: bool = False
    preloads: tuple[str, ...] = ()
    """Libraries in the interpreter's environment."""


def _trl(name: str, runner: str, rows: int, best: bool = False, compiled: bool = False, **arguments: Any) -> Contender:
    settings = {"rows": rows, "compiled": compiled, "arguments": arguments}
    label = f"{name}, {rows} at a time{', compiled' * compiled}"
    return Contender(label, f"with_trl:{runner}", settings, needs_vllm="use_vllm" in arguments, best=best)


def _by_tokens(tokens: int, compiled: bool, best: bool) -> Contender:
    """For rows of known length, so that one setting suits short and long ones."""
    label = f"TRL, {tokens:,} tokens at a time{', compiled' * compiled}"
    return Contender(label, "with_trl:sft", {"tokens": tokens, "compiled": compiled, "arguments": UNPADDED}, best=best)


def _pawl(runner: str) -> list[Contender]:
    """A stage compiles by itself if it is long, and these are short."""
    return [
        Contender("Pawl", f"with_pawl:{runner}", {"compile": True}, best=True),
        Contender("Pawl, uncompiled", f"with_pawl:{runner}", {"compile": False}),
    ]


def _with_intel(plain: Contender) -> Contender:
    """vLLM's guide to its CPU build advises this OpenMP runtime."""
    return replace(plain, name=f"{plain.name}, Intel's OpenMP", preloads=("libiomp5.so",))


VLLM = {"use_vllm": True, "vllm_max_model_length": 1024}
UNPADDED = {"pad_to_multiple_of": None}
WHOLE = {"distillation_mode": "full_logits"}
CPU = {
    "sft": [
        *_pawl("train"),
        _trl("Trainer", "plain_sft", 1),
        _trl("Trainer", "plain_sft", 2),
        _trl("Trainer", "plain_sft", 1, compiled=True),
        _trl("Trainer", "plain_sft", 2, compiled=True, best=True),
        _trl("Trainer", "plain_sft", 4, compiled=True),
        _trl("TRL", "sft", 1, **UNPADDED),
        _trl("TRL", "sft", 2, compiled=True, best=True, **UNPADDED),
        _trl("TRL padding-free", "sft", 4, padding_free=True),
    ],
    "prefer": [
        *_pawl("train"),
        _trl("TRL DPO", "dpo", 1, **UNPADDED),
        _trl("TRL DPO", "dpo", 1, compiled=True, **UNPADDED),
        _trl("TRL DPO", "dpo", 2, compiled=True, best=True, **UNPADDED),
    ],
    "rlvr": [
        *_pawl("train"),
        _trl("TRL", "grpo", 2, **UNPADDED),
        _trl("TRL continuous batching", "grpo", 2, use_transformers_continuous_batching=True, **UNPADDED),
        _trl("TRL with vLLM", "grpo", 2, **UNPADDED, **VLLM),
        _trl("TRL with vLLM", "grpo", 2, compiled=True, **UNPADDED, **VLLM),
        replace(_trl("TRL, stock allocator", "grpo", 8, gradient_checkpointing=True), stock_allocator=True),
        replace(
            _trl("TRL with vLLM, stock allocator", "grpo", 2, compiled=True, **UNPADDED, **VLLM), stock_allocator=True
        ),
        _trl("TRL with vLLM", "grpo", 4, compiled=True, **UNPADDED, **VLLM),
        _with_intel(_trl("TRL with vLLM", "grpo", 2, compiled=True, **UNPADDED, **VLLM)),
        _with_intel(_trl("TRL with vLLM", "grpo", 4, compiled=True, best=True, **UNPADDED, **VLLM)),
    ],
    "distill": [
        *_pawl("train"),
        _trl("TRL SDFT", "sdft", 1, **WHOLE),
        _trl("TRL SDFT with vLLM", "sdft", 1, compiled=True, **WHOLE, **VLLM),
        _trl("TRL SDFT with vLLM", "sdft", 2, compiled=True, **WHOLE, **VLLM),
        _with_intel(_trl("TRL SDFT with vLLM", "sdft", 1, compiled=True, best=True, **WHOLE, **VLLM)),
        _with_intel(_trl("TRL SDFT with vLLM", "sdft", 2, compiled=True, **WHOLE, **VLLM)),
    ],
    "sample": [
        *_pawl("sample"),
        Contender("vLLM", "with_vllm:sample", needs_vllm=True),
        _with_intel(Contender("vLLM", "with_vllm:sample", needs_vllm=True, best=True)),
        Contender("vLLM eager", "with_vllm:sample", {"enforce_eager": True}, needs_vllm=True),
    ],
}
GPU = {
    "sft": [
        *_pawl("train"),
        _by_tokens(16384, compiled=False, best=False),
        *(_by_tokens(tokens, compiled=True, best=tokens == 16384) for tokens in (8192, 16384, 32768)),
    ],
    "rlvr": [
        *_pawl("train"),
        _trl("TRL", "grpo", 32, best=True, **UNPADDED),
        _trl("TRL", "grpo", 32, compiled=True, **UNPADDED),
        _trl("TRL static cache", "grpo", 32, cache_implementation="static", **UNPADDED),
        _trl(
            "TRL continuous batching (bf16 weights)",
            "grpo",
            32,
            best=True,
            use_transformers_continuous_batching=True,
            **UNPADDED,
        ),
        Contender(
            "Pawl with vLLM", "with_pawl:train", {"compile": True, "sampler": "vllm"}, needs_vllm=True, best=True
        ),
        _trl("TRL with vLLM", "grpo", 32, best=True, compiled=True, **VLLM, **UNPADDED),
    ],
    "prefer": [*_pawl("train"), _trl("TRL DPO", "dpo", 8, best=True, compiled=True, **UNPADDED)],
    "sample": [*_pawl("sample"), Contender("vLLM", "with_vllm:sample", needs_vllm=True, best=True)],
    "distill": [*_pawl("train"), _trl("TRL SDFT", "sdft", 16, best=True, **WHOLE)],
}
CONTENDERS = {"cpu": CPU, "cuda": GPU}

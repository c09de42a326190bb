"""Which device a worker uses, at what precision it computes, and how it shares out the memory."""

import ctypes
import gc
from importlib.metadata import version

import psutil

from pawl.errors import InputError
from pawl.results import ModelSize
from pawl.worker.setup import Platform, Precision

MICRO_BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}
TRAINING_TOKENS = {"cpu": [1024], "cuda": [1024, 2048, 4096, 8192, 16384]}
"""The largest that fits is taken. A CPU gains nothing from more, and so repeats a run bit for bit."""
LOGITS_PER_CHUNK = {"cpu": 2**24, "cuda": 2**28}


def device_memory(device: str) -> int:
    import torch

    return torch.cuda.get_device_properties().total_memory if device == "cuda" else psutil.virtual_memory().total


def free_memory(device: str) -> int:
    import torch

    if device == "cuda":
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    # The allocator keeps what was freed, so this errs low.
    return psutil.virtual_memory().available


def release_memory() -> None:
    """So that `free_memory` counts what a discarded model held."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def key_value_budget(device: str) -> int:
    """The bytes that a sampler may fill with keys and values."""
    return device_memory(device) // 4 if device == "cuda" else 2**31


def pass_bytes(device: str, size: ModelSize, width: int, sharded: bool) -> int:
    """What a pass holds for any number of tokens: three fp32 chunks of logits, and copies of weights."""
    logits = 3 * 4 * LOGITS_PER_CHUNK[device]
    if not sharded:
        return logits + (width * size.parameters if width < 4 else 0)  # Autocast's.
    # The embeddings and two blocks are gathered, each with a gradient and the buffer in which that is reduced.
    return logits + 12 * size.embeddings + 2 * (2 * width + 4) * (size.parameters - size.embeddings) // size.layers


def detect(precision: Precision) -> Platform:
    import torch

    cuda = torch.cuda.is_available()
    if precision == "auto":
        precision = "bf16" if _fast_at_bf16(cuda) else "fp32"
    elif precision == "bf16" and cuda and not _fast_at_bf16(cuda):
        raise InputError("precision: this GPU has no bf16 instructions. Use fp32.")
    return Platform(
        device="cuda" if cuda else "cpu",
        precision=precision,
        versions={package: version(package) for package in ("torch", "transformers")},
    )


def _fast_at_bf16(cuda: bool) -> bool:
    import torch

    if cuda:
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Without these instructions bf16 is emulated, and slower than fp32.
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))

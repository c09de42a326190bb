"""Ways to call a model's transformer blocks. They hold for one pass, so the model stays an ordinary one to plugins."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import nn

WORTH_COMPILING = {"cpu": 1e9, "cuda": 4e10}
"""Tokens times the model's layers and width, from which fused element-wise work repays its start."""
Call = Callable[..., Any]
"""Takes a block and its arguments."""


@contextmanager
def calling(blocks: nn.ModuleList, calls: Iterable[Call]) -> Iterator[None]:
    """The next call of each block goes through its entry in `calls`."""
    own = {block: vars(block).get("forward") for block in blocks}

    def restore(block: nn.Module) -> None:
        if (replaced := own[block]) is None:
            vars(block).pop("forward", None)
        else:
            block.forward = replaced

    def divert(call: Call, block: nn.Module, *arguments: Any, **named: Any) -> Any:
        restore(block)
        return call(block, *arguments, **named)

    for block, call in zip(blocks, calls, strict=False):
        vars(block)["forward"] = partial(divert, call, block)
    try:
        yield
    finally:
        for block in blocks:
            restore(block)


def forward(block: nn.Module, *arguments: Any, **named: Any) -> Any:
    return block.forward(*arguments, **named)


def has_compiler(device: torch.device) -> bool:
    return bool(shutil.which(os.environ.get("CXX", "g++") if device.type == "cpu" else os.environ.get("CC", "gcc")))


def fused(compiled: bool, function: Call) -> Call:
    return _compiling(function) if compiled else function


@cache
def _compiling(function: Call) -> Call:
    """For any number of tokens. All blocks share one compilation."""
    torch._dynamo.config.suppress_errors = True  # What cannot be compiled runs as it is.
    torch._functorch.config.force_non_lazy_backward_lowering = True  # Or that would not hold for the backward pass.
    torch._dynamo.config.skip_nnmodule_hook_guards = False  # A block with a hook needs a compilation of its own.
    torch._dynamo.config.recompile_limit = 32
    torch.fx.experimental._config.use_duck_shape = False  # Or sizes that happen to be equal are compiled as one.
    torch._dynamo.config.specialize_float = True
    # A prepacked weight has no strides to assert.
    return torch.compile(function, dynamic=True, options={"size_asserts": False})

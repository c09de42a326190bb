"""Ways to call a model's transformer blocks. They hold for one pass, so the model stays an ordinary one to plugins."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import nn

Call = Callable[..., Any]
"""Takes a block and its arguments."""


@contextmanager
def calling(blocks: nn.ModuleList, calls: Iterable[Call]) -> Iterator[None]:
    for block, call in zip(blocks, calls, strict=False):
        vars(block)["forward"] = partial(call, block)
    try:
        yield
    finally:
        for block in blocks:
            del vars(block)["forward"]


def forward(block: nn.Module, *arguments: Any, **named: Any) -> Any:
    return type(block).forward(block, *arguments, **named)


@cache
def compiling(function: Call) -> Call:
    """For any number of tokens. All blocks share one compilation."""
    torch._dynamo.config.suppress_errors = True  # A machine without a C++ compiler runs uncompiled.
    torch._dynamo.config.recompile_limit = 32
    torch.fx.experimental._config.use_duck_shape = False  # Or sizes that happen to be equal are compiled as one.
    torch._dynamo.config.specialize_float = True
    # A prepacked weight has no strides to assert.
    return torch.compile(function, dynamic=True, options={"size_asserts": False})

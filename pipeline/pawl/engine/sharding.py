"""FSDP2: each rank holds a slice of every weight, and gathers one block at a time to compute with it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import cache
from itertools import chain
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor

from pawl import ranks


def local(tensor: Tensor) -> Tensor:
    """This rank's slice, sharing its memory. Of a plain tensor, all of it."""
    tensor = tensor.detach()
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """Every rank must ask."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def skeleton_of(model: nn.Module) -> Any:
    """A copy without weights, since a sharded model cannot be copied."""
    empty = {id(weight): nn.Parameter(weight.to("meta")) for weight in model.parameters()}
    return deepcopy(model, empty)


def settle_outside(model: nn.Module, blocks: nn.ModuleList, device: torch.device) -> None:
    """Move all but the blocks' weights to the device, in fp32."""
    inside = set(blocks.parameters())
    for weight in (weight for weight in model.parameters() if weight not in inside):
        weight.data = weight.data.to(device, torch.float32)
    for buffer in model.buffers():
        buffer.data = buffer.data.to(device)


@contextmanager
def visiting(blocks: nn.ModuleList, device: torch.device) -> Iterator[None]:
    """Runs a model that the device cannot hold: each block is there, in fp32, only while it is called."""
    at_home = {weight: weight.data for weight in blocks.parameters()}

    def leave(block: nn.Module, *_: object) -> None:
        for weight in block.parameters():
            weight.data = at_home[weight]

    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(block.register_forward_pre_hook(lambda it, _: _bring(it, device)))
            stack.enter_context(block.register_forward_hook(leave, always_call=True))
        yield


def shard(model: Any, blocks: nn.ModuleList, device: torch.device, dtype: torch.dtype) -> None:
    """Blocks are gathered at compute precision: autocast's own copies would stay whole until the backward pass.

    The embeddings and the head are gathered in fp32, and stay from a forward pass to its backward pass.
    """
    mesh = _mesh(device.type)
    lowered = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    for block in blocks:
        _bring(block, device)
        for norm in (each for each in block.modules() if isinstance(each, nn.LayerNorm)):
            fully_shard(norm, mesh=mesh)  # Its kernel takes no weights that are narrower than its input.
        fully_shard(block, mesh=mesh, mp_policy=lowered)
    fully_shard(model, mesh=mesh, reshard_after_forward=False)
    model.run_base = MethodType(lambda it, **inputs: it.base_model(**inputs), model)
    register_fsdp_forward_method(model, "run_base")


def in_step(own: list[list[int]], filler: int) -> Iterator[tuple[list[int], bool]]:
    """This rank's micro-batches, then fillers until all have had as many, each with whether it counts."""
    missing = max(ranks.gather(len(own))) - len(own)
    return chain(((indices, True) for indices in own), [([filler], False)] * missing)


def _bring(block: nn.Module, device: torch.device) -> None:
    for weight in block.parameters():
        weight.data = weight.data.to(device, torch.float32)


@cache
def _mesh(device: str) -> DeviceMesh:
    return init_device_mesh(device, (ranks.size(),))

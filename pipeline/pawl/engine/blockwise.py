"""Attention within a prefix tree on any device, for a block of queries at a time.

Scores are fp32, as in flash attention, and are computed again in the backward pass, so memory is linear.
On a CPU this is several times faster than torch's own kernel with a mask.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from pawl.engine.scoring import Scoring, bias_from

QUERIES = {"cpu": 128, "cuda": 512}
KEY_MULTIPLE = 32
"""oneDNN generates a kernel for each new shape."""


@dataclass(frozen=True)
class _Block:
    queries: slice
    nodes: Tensor
    """Those that any of the queries sees."""
    bias: Tensor
    """[queries, 1, last nodes]. Every query sees the nodes before."""


@torch.library.custom_op("pawl::tree_attention", mutates_args=())
def tree_attention(
    query: Tensor, key: Tensor, value: Tensor, tree: Tensor, scale: float, window: int | None, softcap: float | None
) -> Tensor:
    """Tensors are [tokens, heads, width]. `tree` is a `PrefixTree`'s ends and positions."""
    output = query.new_empty(*query.shape[:2], value.shape[2])
    outputs, values = _by_key_head(output, key), value.transpose(0, 1)
    for block, _, weights in _weights(query, key, tree, Scoring(scale, window, softcap)):
        outputs[:, block.queries] = (weights @ values.index_select(1, block.nodes)).unflatten(1, (-1, outputs.shape[2]))
    return output


@torch.library.custom_op("pawl::tree_attention_backward", mutates_args=())
def _gradients(
    of_output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    tree: Tensor,
    scale: float,
    window: int | None,
    softcap: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    of_query = query.new_empty(query.shape)
    of_key, of_value = (each.new_zeros(each.shape, dtype=torch.float32) for each in (key, value))
    queries, of_queries, of_outputs = (_by_key_head(each, key) for each in (query, of_query, of_output))
    for block, scores, weights in _weights(query, key, tree, Scoring(scale, window, softcap)):
        keys, values = (each.transpose(0, 1).index_select(1, block.nodes) for each in (key, value))
        upstream = of_outputs[:, block.queries].flatten(1, 2)
        of_scores = torch.ops.aten._softmax_backward_data(upstream @ values.mT, weights, -1, weights.dtype)
        if softcap is not None:
            of_scores *= 1 - (scores / softcap).square().clamp(max=1)
        of_queries[:, block.queries] = (of_scores @ keys).unflatten(1, (-1, queries.shape[2]))
        for total, part in (
            (of_key, of_scores.mT @ queries[:, block.queries].flatten(1, 2)),
            (of_value, weights.mT @ upstream),
        ):
            total.index_add_(
                0, block.nodes, part.transpose(0, 1).to(total.dtype, memory_format=torch.contiguous_format)
            )
    return of_query.mul_(scale), of_key.mul_(scale).to(key.dtype), of_value.to(value.dtype)


def _weights(query: Tensor, key: Tensor, tree: Tensor, scoring: Scoring) -> Iterator[tuple[_Block, Tensor, Tensor]]:
    """Each block with its scores and their softmax: [key heads, queries x heads that share them, nodes]."""
    queries, keys = _by_key_head(query, key), (key.float() * scoring.scale).transpose(0, 1)
    for block in _plan(tree, scoring.window):
        grouped = queries[:, block.queries].to(torch.float32, memory_format=torch.contiguous_format)
        scores = scoring.capped(grouped.flatten(1, 2) @ keys.index_select(1, block.nodes).mT)
        scores.unflatten(1, grouped.shape[1:3])[..., -block.bias.shape[-1] :].add_(block.bias)
        yield block, scores, scores.softmax(-1).to(query.dtype)


def _by_key_head(tensor: Tensor, key: Tensor) -> Tensor:
    return torch.unflatten(tensor, 1, (key.shape[1], -1)).transpose(0, 1)


@lru_cache(maxsize=4)
def _plan(tree: Tensor, window: int | None) -> list[_Block]:
    """Tensors hash by identity, so the layers of one pass share a plan."""
    (ends, positions), blocks = tree, []
    for start, stop in pairwise(_cuts(positions)):
        queries = torch.arange(start, stop, device=tree.device)[:, None]
        near = positions[:stop] > (-1 if window is None else positions[start:stop].min() - window)
        nodes = ((ends[:stop] > start) & near).nonzero()[:, 0]
        visible = (nodes <= queries) & (queries < ends[nodes])
        if window is not None:
            visible &= positions[queries] - positions[nodes] < window
        seen_by_all, padding = int(visible.all(0)[:-1].cumprod(0).sum()), (0, -len(nodes) % KEY_MULTIPLE)
        bias = bias_from(F.pad(visible[:, None, seen_by_all:], padding))
        blocks.append(_Block(slice(start, stop), F.pad(nodes, padding, value=start), bias))
    return blocks


def _cuts(positions: Tensor) -> Iterator[int]:
    """Where a branch starts if one is near, since a block that spans two branches scores the keys of both."""
    size, cut = QUERIES[positions.device.type], 0
    starts = [0, *((positions.diff() != 1).nonzero()[:, 0] + 1).tolist(), len(positions)]
    while cut < len(positions):
        yield cut
        start = starts[bisect_right(starts, cut + size) - 1]
        cut = start if start > cut + size // 4 else cut + size
    yield len(positions)


def _keep_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.scoring = inputs[4:]


tree_attention.register_fake(lambda query, key, value, *_: query.new_empty(*query.shape[:2], value.shape[2]))
_gradients.register_fake(lambda _, *inputs: tuple(each.new_empty(each.shape) for each in inputs[:3]))
tree_attention.register_autograd(
    lambda ctx, of_output: (*_gradients(of_output, *ctx.saved_tensors, *ctx.scoring), *[None] * 4),
    setup_context=_keep_inputs,
)

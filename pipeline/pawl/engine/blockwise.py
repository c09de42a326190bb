"""Attention within a prefix tree on any device, for a block of queries at a time.

Scores are fp32, as in flash attention. On a CPU this is several times faster than torch's own kernel with a mask.
"""

import math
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
KEPT_KEYS = 256
"""Softmax weights that the backward pass is left per query, on average. It computes the rest, so memory is linear."""
KEY_MULTIPLE = 32
"""oneDNN generates a kernel for each new shape."""


@dataclass(frozen=True)
class _Block:
    queries: slice
    nodes: Tensor
    """Those that any of the queries sees."""
    bias: Tensor
    """[queries, 1, last nodes]. Every query sees the nodes before."""


def tree_attention(query: Tensor, key: Tensor, value: Tensor, tree: Tensor, scoring: Scoring) -> Tensor:
    """Tensors are [tokens, heads, width]. `tree` is a `PrefixTree`'s ends and positions."""
    # Soft-capping's gradient needs the scores themselves.
    kept_keys = KEPT_KEYS if torch.is_grad_enabled() and scoring.softcap is None else 0
    with torch.autocast(query.device.type, enabled=False):  # It would round the scores.
        output: Tensor = _attend(query, key, value, tree, kept_keys, scoring.scale, scoring.window, scoring.softcap)[0]
    return output


@torch.library.custom_op("pawl::tree_attention", mutates_args=())
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    tree: Tensor,
    kept_keys: int,
    scale: float,
    window: int | None,
    softcap: float | None,
) -> tuple[Tensor, Tensor]:
    output, kept = _outputs(query, key, value, tree, kept_keys)
    queries, outputs, values = _by_key_head(query, key), _by_key_head(output, key), _heads_first(value)
    keys, scoring = _heads_first(key).float() * scale, Scoring(scale, window, softcap)
    for block, place in _places(kept, queries, tree, window):
        weights = _scores(queries, keys, block, scoring).softmax(-1)
        weights = weights.to(value.dtype) if place is None else place.copy_(weights)
        outputs[:, block.queries] = (weights @ values.index_select(1, block.nodes)).unflatten(1, (-1, outputs.shape[2]))
    return output, kept


@torch.library.custom_op("pawl::tree_attention_backward", mutates_args=())
def _gradients(
    of_output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    tree: Tensor,
    kept: Tensor,
    scale: float,
    window: int | None,
    softcap: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    of_query, keys, values = query.new_empty(query.shape), _heads_first(key), _heads_first(value)
    of_key, of_value = (each.new_zeros(each.shape, dtype=torch.float32) for each in (key, value))
    queries, of_queries, of_outputs = (_by_key_head(each, key) for each in (query, of_query, of_output))
    scaled_keys, scoring = keys.float() * scale, Scoring(scale, window, softcap)
    for block, weights in _places(kept, queries, tree, window):
        if weights is None:
            scores = _scores(queries, scaled_keys, block, scoring)
            weights = scores.softmax(-1).to(value.dtype)
        asked, upstream = (each[:, block.queries].flatten(1, 2) for each in (queries, of_outputs))
        of_weights = upstream @ values.index_select(1, block.nodes).mT
        of_scores = torch.ops.aten._softmax_backward_data(of_weights, weights, -1, weights.dtype)
        if softcap is not None:
            of_scores *= 1 - (scores / softcap).square().clamp(max=1)
        of_asked = of_scores @ keys.index_select(1, block.nodes)
        of_queries[:, block.queries] = of_asked.unflatten(1, (-1, queries.shape[2]))
        for total, part in (of_key, of_scores.mT @ asked), (of_value, weights.mT @ upstream):
            total.index_add_(0, block.nodes, _heads_first(part).float())
    return of_query.mul_(scale), of_key.mul_(scale).to(key.dtype), of_value.to(value.dtype)


def _outputs(query: Tensor, key: Tensor, value: Tensor, tree: Tensor, kept_keys: int, *_: Any) -> tuple[Tensor, Tensor]:
    return query.new_empty(*query.shape[:2], value.shape[2]), value.new_empty(*query.shape[:2], kept_keys)


def _places(kept: Tensor, queries: Tensor, tree: Tensor, window: int | None) -> Iterator[tuple[_Block, Tensor | None]]:
    """Each block with the place of its softmax, if there is room for it."""
    room = kept.flatten()
    for block in _plan(tree, window):
        shape = len(queries), len(block.bias) * queries.shape[2], len(block.nodes)
        if (size := math.prod(shape)) <= len(room):
            yield block, room[:size].view(shape)
            room = room[size:]
        else:
            yield block, None


def _scores(queries: Tensor, scaled_keys: Tensor, block: _Block, scoring: Scoring) -> Tensor:
    """[key heads, queries x the heads that share them, nodes]"""
    grouped = queries[:, block.queries].to(torch.float32, memory_format=torch.contiguous_format)
    scores = scoring.capped(grouped.flatten(1, 2) @ scaled_keys.index_select(1, block.nodes).mT)
    scores.unflatten(1, grouped.shape[1:3])[..., -block.bias.shape[-1] :].add_(block.bias)
    return scores


def _heads_first(tensor: Tensor) -> Tensor:
    """And back again."""
    return tensor.transpose(0, 1).contiguous()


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


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:4], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.scoring = inputs[5:]


_attend.register_fake(_outputs)
_attend.register_autograd(
    lambda ctx, of_output, _: (*_gradients(of_output, *ctx.saved_tensors, *ctx.scoring), *[None] * 5),
    setup_context=_save,
)
_gradients.register_fake(lambda _, *inputs: tuple(each.new_empty(each.shape) for each in inputs[:3]))

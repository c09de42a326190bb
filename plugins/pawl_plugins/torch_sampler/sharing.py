"""The decoder for a CPU, where reading the cache is the cost: a prompt's keys and values are held and read once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from pawl.engine import KeyValueShape, Policy, PrefixTree, Scoring, bias_from
from pawl_plugins.torch_sampler.decoder import Keep, read_prompts

GROWTH = 32
"""Tokens by which the rows' own part of the cache grows."""
LEAST = 2
"""Rows, prompts and tokens in a step. `torch.compile` starts again for a size of 1."""


@dataclass(frozen=True)
class _Seating:
    """Lines the rows up by prompt, so that one product serves all the rows of each."""

    live: int
    rows: Tensor
    """[prompts, seats]"""
    prompt: Tensor
    seat: Tensor


@dataclass(frozen=True)
class _Step:
    seating: _Seating
    slots: Tensor
    """Where in its row each new token goes."""
    bias: Tensor
    """[rows, 1, 1, tokens of a prompt and then of a row]"""
    distance: Tensor
    """From the new token to each of those."""


class _Layer:
    """Tensors are [prompts or rows, heads, tokens, width]."""

    step: _Step

    def __init__(self, shape: KeyValueShape, rows: int, dtype: torch.dtype) -> None:
        widths = shape.key_width, shape.value_width
        self.shared = [torch.zeros(LEAST, shape.heads, LEAST, width, dtype=dtype) for width in widths]
        self.own = [torch.zeros(rows, shape.heads, 0, width, dtype=dtype) for width in widths]

    def keep(self, prompts: Tensor, positions: Tensor, nodes: Tensor, *fresh: Tensor) -> None:
        for cache, each in zip(self.shared, fresh, strict=True):
            cache[prompts, :, positions] = each[nodes].to(cache.dtype)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        step, split = self.step, self.shared[0].shape[2]
        for cache, each in zip(self.own, (key, value), strict=True):
            cache[torch.arange(len(each)), :, step.slots] = each.to(cache.dtype)
        keys, values = (cache[: len(key), :, : step.bias.shape[-1] - split] for cache in self.own)
        queries = query.float().unflatten(1, (key.shape[1], -1)) * scoring.scale
        scores = torch.cat([self._by_prompt(queries, self.shared[0], True), _product(queries, keys, True)], -1)
        scores = scoring.capped(scores) + step.bias
        if scoring.window is not None:
            scores = scores.masked_fill(step.distance >= scoring.window, -torch.inf)
        weights = scores.softmax(-1)
        output = self._by_prompt(weights[..., :split], self.shared[1]) + _product(weights[..., split:], values)
        return output.flatten(1, 2).to(query.dtype)

    def _by_prompt(self, left: Tensor, right: Tensor, transposed: bool = False) -> Tensor:
        """Each row's `left` times its prompt's `right`."""
        seating = self.step.seating
        if torch.compiler.is_compiling():  # The index is fused, and copies nothing.
            return _product(left, right[seating.prompt], transposed)
        seated = left[seating.rows].transpose(1, 2)
        product = _product(seated.flatten(2, 3), right, transposed)
        return torch.unflatten(product, 2, seated.shape[2:4])[seating.prompt, :, seating.seat]


def _product(left: Tensor, right: Tensor, transposed: bool = False) -> Tensor:
    """In fp32. `left` has a few lines, for which a compiled loop beats the matrix library."""
    right = right.float()
    if not torch.compiler.is_compiling():
        return left @ (right.mT if transposed else right)
    torch._dynamo.mark_static(right, 3)
    # `as_strided` makes the compiler store `left`. It would otherwise rotate a query again for every key.
    left = left.contiguous()
    left = left.as_strided(left.shape, left.stride())
    if transposed:
        return torch.stack([(line[:, :, None] * right).sum(-1) for line in left.unbind(2)], 2)
    return torch.stack([(line[..., None] * right).sum(-2) for line in left.unbind(2)], 2)


class SharingDecoder:
    def __init__(self, policy: Policy, shape: KeyValueShape, rows: int, compiled: bool) -> None:
        self.rows = rows
        self._policy = policy
        self._compiled = compiled
        # Uncompiled, each step would convert the whole cache.
        dtype = policy.dtype if compiled else torch.float32
        self._layers = [_Layer(shape, max(rows, LEAST) + 1, dtype) for _ in range(shape.layers)]
        self._prompt_of = np.zeros(rows, np.int64)
        self._lengths = np.zeros(0, np.int64)
        self._seating: _Seating | None = None

    def prefill(self, prompts: Sequence[Sequence[int]], counts: Sequence[int], first_row: int) -> Tensor:
        first = self._make_room(first_row, list(map(len, prompts)))
        self._prompt_of[first_row : first_row + sum(counts)] = first + np.repeat(np.arange(len(prompts)), counts)

        def keepers(indices: list[int], tree: PrefixTree) -> list[Keep]:
            nodes = np.concatenate(tree.paths)
            where = first + np.repeat(indices, list(map(len, tree.paths))), tree.positions[nodes], nodes
            return [partial(layer.keep, *map(torch.from_numpy, where)) for layer in self._layers]

        return read_prompts(self._policy, prompts, keepers)

    def step(self, ids: Sequence[int], positions: Sequence[int]) -> Tensor:
        live = len(ids)
        if self._seating is None or self._seating.live != live:
            self._seating = self._seat(live)
        # A lone row is fed again in the free row after it.
        tokens, at = (torch.from_numpy(np.resize(each, max(LEAST, live))) for each in (ids, positions))
        lengths = torch.from_numpy(self._lengths)[self._seating.prompt]
        slots = at - lengths
        shared, own = torch.arange(self._layers[0].shared[0].shape[2]), torch.arange(max(LEAST, int(slots.max()) + 1))
        visible = torch.cat([shared < lengths[:, None], own <= slots[:, None]], 1)
        distance = torch.cat([at[:, None] - shared, slots[:, None] - own], 1)
        step = _Step(self._seating, slots, bias_from(visible[:, None, None]), distance[:, None, None].clone())
        for layer in self._layers:
            layer.step = step
            if layer.own[0].shape[2] <= len(own):
                layer.own = [F.pad(cache, (0, 0, 0, GROWTH)) for cache in layer.own]
        return self._policy.run(tokens, at, self._layers, self._compiled)[:live]

    def move(self, sources: Sequence[int], targets: Sequence[int], length: int) -> None:
        self._prompt_of[targets], self._seating = self._prompt_of[sources], None
        for cache in (cache for layer in self._layers for cache in layer.own):
            for source, target in zip(sources, targets, strict=True):
                cache[target] = cache[source]

    def _seat(self, live: int) -> _Seating:
        if max(LEAST, len(set(self._prompt_of[:live]))) <= len(self._lengths) * 3 // 4:
            self._make_room(live, [])
        prompt = self._prompt_of[:live]
        seat = np.tril(prompt[:, None] == prompt, -1).sum(1)
        rows = np.zeros((max(LEAST, len(self._lengths)), max(LEAST, seat.max() + 1)), np.int64)
        rows[prompt, seat] = np.arange(live)
        prompt, seat = (np.resize(each, max(LEAST, live)) for each in (prompt, seat))
        return _Seating(live, *map(torch.from_numpy, (rows, prompt, seat)))

    def _make_room(self, live: int, lengths: list[int]) -> int:
        """Drop the prompts that no live row has, add empty ones of these lengths, and return the first of those."""
        kept, self._prompt_of[:live] = np.unique(self._prompt_of[:live], return_inverse=True)
        self._lengths, self._seating = np.array([*self._lengths[kept], *lengths], np.int64), None
        size, longest = max(LEAST, len(self._lengths)), max(LEAST, int(self._lengths.max()))
        for layer in self._layers:
            layer.shared = [
                F.pad(cache[kept], (0, 0, 0, longest - cache.shape[2], 0, 0, 0, size - len(kept)))
                for cache in layer.shared
            ]
        return len(kept)

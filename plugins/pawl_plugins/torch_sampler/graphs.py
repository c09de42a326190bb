"""The decoder for a GPU, where launching kernels is the cost: shapes are fixed, and each step is a CUDA graph."""

import logging
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from pawl.engine import KeyValueShape, Policy, PrefixTree, Scoring, Spans, bias_from, can_flash, flash_attention
from pawl_plugins.torch_sampler.decoder import Keep, read_prompts

log = logging.getLogger(__name__)
ALIGNMENT = 256


class GraphDecoder:
    def __init__(self, policy: Policy, shape: KeyValueShape, rows: int, capacity: int) -> None:
        self.rows = rows
        self.capacity = capacity
        self.compiled = False
        self._policy = policy
        self._keys, self._values = (
            _zeros((shape.layers, rows, capacity, shape.heads, width), policy)
            for width in (shape.key_width, shape.value_width)
        )
        # Detached, or `torch.compile` would take a write to one layer for a write to them all.
        self._layers = [
            (keys.flatten(0, 1).detach(), values.flatten(0, 1).detach())
            for keys, values in zip(self._keys, self._values, strict=True)
        ]
        self._graphs: dict[tuple[int, bool], Callable[[Tensor], Tensor]] = {}
        self._pool: Any = None

    def prefill(self, prompts: Sequence[Sequence[int]], counts: Sequence[int], first_row: int) -> Tensor:
        first_rows = first_row + np.cumsum([0, *counts])

        def keep(slots: Tensor, nodes: Tensor, layer: int, key: Tensor, value: Tensor) -> None:
            keys, values = self._layers[layer]
            keys[slots], values[slots] = key[nodes], value[nodes]

        def keepers(indices: list[int], tree: PrefixTree) -> list[Keep]:
            rows = np.concatenate([np.arange(first_rows[index], first_rows[index + 1]) for index in indices])
            paths = [path for index, path in zip(indices, tree.paths, strict=True) for _ in range(counts[index])]
            nodes = np.concatenate(paths)
            slots = np.repeat(rows * self.capacity, list(map(len, paths))) + tree.positions[nodes]
            where = [torch.from_numpy(each).to(self._policy.device) for each in (slots, nodes)]
            return [partial(keep, where[0], where[1], layer) for layer in range(len(self._keys))]

        return read_prompts(self._policy, prompts, keepers)

    def step(self, ids: Sequence[int], positions: Sequence[int]) -> Tensor:
        """Feed one token to each of the first rows."""
        size = min(self.rows, max(8, 1 << (len(ids) - 1).bit_length()))
        # Padding rows write to free rows of the cache.
        padding = [0] * (size - len(ids))
        inputs = torch.tensor([[*ids, *padding], [*positions, *padding]], device=self._policy.device)
        if not self._can_capture:
            return self._run(inputs)[: len(ids)]
        if (size, self.compiled) not in self._graphs:
            self._graphs[size, self.compiled] = self._capture(inputs)
        return self._graphs[size, self.compiled](inputs)[: len(ids)]

    def move(self, sources: Sequence[int], targets: Sequence[int], length: int) -> None:
        rows = torch.tensor([sources, targets], device=self._policy.device)
        for cache in (self._keys, self._values):
            cache[:, rows[1], :length] = cache[:, rows[0], :length]

    def _run(self, inputs: Tensor) -> Tensor:
        ids, positions = (line.clone() for line in inputs)
        step = _Step.at(positions, self.capacity)
        return self._policy.run(ids, positions, [_Layer(*caches, step) for caches in self._layers], self.compiled)

    @cached_property
    def _can_capture(self) -> bool:
        """A CUDA graph saves launching each kernel from Python, but cannot wait for the GPU's results."""
        if self._policy.device.type != "cuda":
            return False
        zero = torch.zeros(1, dtype=torch.int64, device=self._policy.device)
        keys, values = (torch.zeros_like(cache[:1]) for cache in self._layers[0])
        layer = _Layer(keys, values, _Step.at(zero, 1))
        with warnings.catch_warnings(action="ignore"):  # It announces itself as a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            self._policy.run(zero, zero, layer)
        except RuntimeError as error:
            log.warning("Decoding without CUDA graphs: %s", error)
            return False
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return True

    def _capture(self, example: Tensor) -> Callable[[Tensor], Tensor]:
        inputs, graph = example.clone(), torch.cuda.CUDAGraph()
        self._run(inputs)  # Libraries set themselves up for a new shape outside the capture.
        with torch.cuda.graph(graph, pool=self._pool):
            output = self._run(inputs)

        self._pool = graph.pool()

        def replay(new_inputs: Tensor) -> Tensor:
            inputs.copy_(new_inputs)
            graph.replay()
            return output

        return replay


def _zeros(size: tuple[int, ...], policy: Policy) -> Tensor:
    """Not at the start of its storage, since `torch.compile` would start again for the layers that are not."""
    return torch.zeros(ALIGNMENT + math.prod(size), device=policy.device, dtype=policy.dtype)[ALIGNMENT:].view(size)


@dataclass(frozen=True)
class _Step:
    slots: Tensor
    """Where in a layer's cache each new token goes."""
    queries: Spans
    filled: Spans
    distance: Tensor
    """[rows, capacity], from the new token to each place in its row."""

    @classmethod
    def at(cls, positions: Tensor, capacity: int) -> "_Step":
        rows = torch.arange(len(positions) + 1, dtype=torch.int32, device=positions.device)
        filled = Spans(rows * capacity, capacity, used=positions.int() + 1)
        distance = positions[:, None] - torch.arange(capacity, device=positions.device)
        return cls(rows[:-1].long() * capacity + positions, Spans(rows, 1), filled, distance)


@dataclass(frozen=True)
class _Layer:
    """One new token a row, which joins its row of the cache and attends to it."""

    keys: Tensor
    """[rows times capacity, heads, width]"""
    values: Tensor
    step: _Step

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        step = self.step
        self.keys[step.slots], self.values[step.slots] = key, value
        if can_flash(query, value, scoring):
            # With one query a row the kernel's output is contiguous, and `torch.compile` expects it like the query.
            return flash_attention(query.contiguous(), self.keys, self.values, step.queries, step.filled, scoring)
        rows, capacity = step.distance.shape
        visible = (step.distance >= 0) & (step.distance < (scoring.window or capacity))
        bias = bias_from(visible, query.dtype)[:, None, None]
        # The heads that share keys stand in for a sequence of queries, so the cache is read once.
        grouped = torch.unflatten(query, 1, (key.shape[1], -1))
        keys, values = (
            torch.unflatten(cache[: rows * capacity], 0, (rows, capacity)).transpose(1, 2)
            for cache in (self.keys, self.values)
        )
        if scoring.softcap is None:
            return F.scaled_dot_product_attention(grouped, keys, values, bias, scale=scoring.scale).flatten(1, 2)
        scores = scoring.capped((grouped @ keys.mT).float() * scoring.scale) + bias
        return torch.flatten(scores.softmax(-1).to(values.dtype) @ values, 1, 2)

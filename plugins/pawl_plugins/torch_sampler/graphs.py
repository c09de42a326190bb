"""The decoder for a GPU, where launching kernels is the cost: shapes are fixed, and each step is a CUDA graph."""

import logging
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from pawl.engine import KeyValueShape, Policy, PrefixTree, Scoring, Spans, bias_from, can_flash, flash_attention
from pawl_plugins.torch_sampler.decoder import Keep, read_prompts

log = logging.getLogger(__name__)


class GraphDecoder:
    def __init__(self, policy: Policy, shape: KeyValueShape, rows: int, capacity: int) -> None:
        self.rows = rows
        self.capacity = capacity
        self._policy = policy
        size = (shape.layers, rows, capacity, shape.heads)
        self._keys = torch.zeros(*size, shape.key_width, device=policy.device, dtype=policy.dtype)
        self._values = torch.zeros(*size, shape.value_width, device=policy.device, dtype=policy.dtype)
        self._graphs: dict[int, Callable[[Tensor], Tensor]] = {}
        self._pool: Any = None

    def prefill(self, prompts: Sequence[Sequence[int]], counts: Sequence[int], first_row: int) -> Tensor:
        first_rows = first_row + np.cumsum([0, *counts])

        def keep(slots: Tensor, nodes: Tensor, layer: int, key: Tensor, value: Tensor) -> None:
            self._keys[layer].flatten(0, 1)[slots], self._values[layer].flatten(0, 1)[slots] = key[nodes], value[nodes]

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
        if not self._can_capture:
            return self._run(torch.tensor([ids, positions], device=self._policy.device), max(positions) + 1)
        size = min(self.rows, max(8, 1 << (len(ids) - 1).bit_length()))
        # Padding rows write to free rows of the cache.
        padding = [0] * (size - len(ids))
        inputs = torch.tensor([[*ids, *padding], [*positions, *padding]], device=self._policy.device)
        if size not in self._graphs:
            self._graphs[size] = self._capture(inputs)
        return self._graphs[size](inputs)[: len(ids)]

    def move(self, sources: Sequence[int], targets: Sequence[int], length: int) -> None:
        rows = torch.tensor([sources, targets], device=self._policy.device)
        for cache in (self._keys, self._values):
            cache[:, rows[1], :length] = cache[:, rows[0], :length]

    def _run(self, inputs: Tensor, longest: int) -> Tensor:
        ids, positions = inputs
        return self._policy.run(ids, positions, _Decode(positions, longest, self._keys, self._values))

    @cached_property
    def _can_capture(self) -> bool:
        """A CUDA graph saves launching each kernel from Python, but cannot wait for the GPU's results."""
        if self._policy.device.type != "cuda":
            return False
        inputs = torch.zeros(2, 1, dtype=torch.int64, device=self._policy.device)
        keys, values = (torch.zeros_like(cache[:, :1, :1]) for cache in (self._keys, self._values))
        with warnings.catch_warnings(action="ignore"):  # It announces itself as a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            self._policy.run(inputs[0], inputs[1], _Decode(inputs[1], 1, keys, values))
        except RuntimeError as error:
            log.warning("Decoding without CUDA graphs: %s", error)
            return False
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return True

    def _capture(self, example: Tensor) -> Callable[[Tensor], Tensor]:
        inputs, graph = example.clone(), torch.cuda.CUDAGraph()
        self._run(inputs, self.capacity)  # Libraries set themselves up for a new shape outside the capture.
        with torch.cuda.graph(graph, pool=self._pool):
            output = self._run(inputs, self.capacity)

        self._pool = graph.pool()

        def replay(new_inputs: Tensor) -> Tensor:
            inputs.copy_(new_inputs)
            graph.replay()
            return output

        return replay


class _Decode:
    """One new token a row, which joins its row of the cache and attends to it."""

    def __init__(self, positions: Tensor, longest: int, keys: Tensor, values: Tensor) -> None:
        self._positions = positions
        self._longest = longest
        self._layers = zip(keys, values, strict=True)
        rows = torch.arange(len(positions) + 1, dtype=torch.int32, device=positions.device)
        self._slots = rows[:-1].long() * keys.shape[2] + positions
        self._queries = Spans(rows, 1)
        self._filled = Spans(rows * keys.shape[2], longest, used=positions.int() + 1)
        self._biases: dict[int | None, Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        keys, values = (cache[: len(query)] for cache in next(self._layers))
        keys.flatten(0, 1).index_copy_(0, self._slots, key)
        values.flatten(0, 1).index_copy_(0, self._slots, value)
        if can_flash(query, value, scoring):
            return flash_attention(
                query, keys.flatten(0, 1), values.flatten(0, 1), self._queries, self._filled, scoring
            )
        if scoring.window not in self._biases:
            distance = self._positions[:, None] - torch.arange(self._longest, device=query.device)
            visible = (distance >= 0) & (distance < (scoring.window or self._longest))
            self._biases[scoring.window] = bias_from(visible, query.dtype)[:, None, None]
        # The heads that share keys stand in for a sequence of queries, so the cache is read once.
        grouped = torch.unflatten(query, 1, (key.shape[1], -1))
        keys, values = (cache[:, : self._longest].transpose(1, 2) for cache in (keys, values))
        bias = self._biases[scoring.window]
        if scoring.softcap is None:
            return F.scaled_dot_product_attention(grouped, keys, values, bias, scale=scoring.scale).flatten(1, 2)
        scores = scoring.capped((grouped @ keys.mT).float() * scoring.scale) + bias
        return torch.flatten(scores.softmax(-1).to(values.dtype) @ values, 1, 2)

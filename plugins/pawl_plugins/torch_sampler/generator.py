"""Decides which rows are in flight: finished ones leave the batch, and waiting groups join it."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from pawl import Completion, Sampling
from pawl.engine import KeyValueShape, Policy, key_value_budget
from pawl_plugins.torch_sampler.decoder import Decoder
from pawl_plugins.torch_sampler.graphs import GraphDecoder
from pawl_plugins.torch_sampler.plain import generate_plainly
from pawl_plugins.torch_sampler.rows import Drawer, OpenRow
from pawl_plugins.torch_sampler.sharing import SharingDecoder

MAX_ROWS = {"cpu": 128, "cuda": 1024}
PLAIN_ROWS = 32
SHARING_DEVICES = {"cpu"}


class TorchGenerator:
    def __init__(self, policy: Policy, seed: int, max_rows: int | None) -> None:
        self._source = self._policy = policy
        self._max_rows = max_rows
        self._random = torch.Generator(policy.device).manual_seed(seed)
        self._decoder: GraphDecoder | None = None
        self.sync()

    def sync(self) -> None:
        if (policy := self._source.for_sampling()) is not self._policy:
            self._policy, self._decoder = policy, None

    def state_dict(self) -> dict[str, Any]:
        return {"random": self._random.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._random.set_state(state["random"].clone())

    def close(self) -> None:
        self._decoder = None

    def sleep(self) -> None:
        """The CPU's cache lasts for one call. The GPU's stays, since graphs hold its address."""

    @torch.no_grad()
    def sample(
        self, prompts: Sequence[Sequence[int]], counts: Sequence[int], sampling: Sampling
    ) -> Iterator[tuple[int, list[Completion]]]:
        limits = [sampling.limit(prompt, self._source) for prompt in prompts]
        groups = [
            [OpenRow(index, prompt, limit) for _ in range(count)]
            for index, (prompt, limit, count) in enumerate(zip(prompts, limits, counts, strict=True))
        ]
        if not (rows := [row for group in groups for row in group]):
            return
        drawer = Drawer(self._policy, sampling, self._source.renderer.stop_ids, self._random)
        if self._policy.key_value_shape is None:
            finished = generate_plainly(rows, self._max_rows or PLAIN_ROWS, drawer)
        else:
            finished = _generate(groups, self._decoder_for(rows, self._policy.key_value_shape), drawer)
        unfinished = list(counts)
        for row in finished:
            unfinished[row.group] -= 1
            if not unfinished[row.group]:
                yield row.group, [each.completion for each in groups[row.group]]

    def _decoder_for(self, rows: Sequence[OpenRow], shape: KeyValueShape) -> Decoder:
        device, old = self._policy.device.type, self._decoder
        # Rounded up, so that the next batch of a training run is likely to fit the same cache and graphs.
        capacity = -(-max(len(row.prompt) + row.limit for row in rows) // 64) * 64
        capacity = max(capacity, old.capacity if old else 0)
        itemsize = 4 if device == "cpu" else self._policy.dtype.itemsize
        fitting = key_value_budget(device) // (capacity * shape.numbers_per_token * itemsize)
        size = min(len(rows), self._max_rows or min(MAX_ROWS[device], max(1, fitting)))
        source, likely_tokens = self._source, sum(row.limit for row in rows) / 2
        # In training, the learner decides.
        training = any(weight.requires_grad for weight in source.model.parameters())
        compiled = source.compiled or (not training and source.repays_compiling(likely_tokens))
        if device in SHARING_DEVICES:
            return SharingDecoder(self._policy, shape, size, compiled)
        if old is None or old.capacity < capacity or old.rows < size:
            old = self._decoder = None  # Free the old cache first.
            old = self._decoder = GraphDecoder(self._policy, shape, size, capacity)
        old.compiled = compiled
        return old


def _generate(groups: Sequence[list[OpenRow]], decoder: Decoder, drawer: Drawer) -> Iterator[OpenRow]:
    size = decoder.rows
    waiting = deque(group[start : start + size] for group in groups for start in range(0, len(group), size))
    live: list[OpenRow] = []
    while live or waiting:
        states = []
        if live:
            states.append(decoder.step([row.completion.ids[-1] for row in live], [row.last_position for row in live]))
        # A prefill costs a pass over the weights, so wait until it can serve many rows.
        if joining := _take(waiting, size - len(live) if len(live) <= size * 3 // 4 else 0):
            counts = list(map(len, joining))
            ends = decoder.prefill([group[0].prompt for group in joining], counts, first_row=len(live))
            states.append(ends[np.repeat(np.arange(len(counts)), counts)])
            live += chain.from_iterable(joining)
        drawer.extend(live, torch.cat(states))
        if finished := [row for row in live if row.finished]:
            _close_ranks(live, len(live) - len(finished), decoder)
            yield from finished


def _take(waiting: deque[list[OpenRow]], room: int) -> list[list[OpenRow]]:
    taken = []
    while waiting and (room := room - len(waiting[0])) >= 0:
        taken.append(waiting.popleft())
    return taken


def _close_ranks(live: list[OpenRow], remaining: int, decoder: Decoder) -> None:
    """Move the last unfinished rows into the places of finished ones."""
    holes = [index for index in range(remaining) if live[index].finished]
    movers = [index for index in range(remaining, len(live)) if not live[index].finished]
    if holes:
        decoder.move(movers, holes, max(live[index].last_position for index in movers))
    for hole, mover in zip(holes, movers, strict=True):
        live[hole] = live[mover]
    del live[remaining:]

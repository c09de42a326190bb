"""Sequences that fetch an item when it is asked for, so that a million rows need not be in memory."""

import random
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from pawl.errors import InputError

T = TypeVar("T")
MAX_MIX_ROWS = 50_000_000


class View(Sequence[T]):
    """`get(key)` for each of `keys`."""

    def __init__(self, get: Callable[[Any], T], keys: Sequence[Any] | NDArray[Any]) -> None:
        self._get = get
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[T]:
        return map(self._get, self._keys)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> "View[T]": ...
    def __getitem__(self, index: int | slice) -> "T | View[T]":
        return View(self._get, self._keys[index]) if isinstance(index, slice) else self._get(self._keys[index])


def batches(items: Sequence[T], size: int, total: int, seed: int) -> Sequence[list[T]]:
    """`total` items in batches of `size`, drawn in passes that are each shuffled anew."""
    shuffler, order = random.Random(seed), array("L")
    while items and len(order) < total:
        order.extend(shuffler.sample(range(len(items)), len(items))[: total - len(order)])
    return View(lambda start: [items[index] for index in order[start : start + size]], range(0, len(order), size))


def chunks(items: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))


def mix_sizes(sizes: Mapping[str, int], weights: Mapping[str, float] | None, repeat: bool) -> dict[str, int]:
    """How many rows each source gives: with `repeat` so that none is left out, and without so that none recurs."""
    if weights is None:
        return dict(sizes)
    scale = (max if repeat else min)(size / weights[name] for name, size in sizes.items())
    if scale * sum(weights.values()) > max(MAX_MIX_ROWS, sum(sizes.values())):
        raise InputError(
            f"one pass over this mix has more than {MAX_MIX_ROWS:,} rows. Put a `limit` on its largest source."
        )
    return {name: max(1, round(scale * weights[name])) for name in sizes}


def mix(parts: Mapping[str, Sequence[T]], taken: Mapping[str, int], seed: int) -> Sequence[T]:
    """`taken[name]` items of each part: whole passes, then a seeded choice."""
    sources, chooser, keys = list(parts.values()), np.random.default_rng(seed), []
    for number, (name, part) in enumerate(parts.items()):
        passes, rest = divmod(taken[name], len(part))
        chosen = np.sort(chooser.choice(len(part), rest, replace=False))
        keys.append(np.concatenate([np.tile(np.arange(len(part)), passes), chosen]) * len(parts) + number)
    return View(lambda key: sources[key % len(sources)][key // len(sources)], np.concatenate(keys))

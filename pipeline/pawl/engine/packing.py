"""Lays sequences out as one prefix tree, so a token that they share is run once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from pawl.samples import Sample

Indices = NDArray[np.int64]


class PrefixTree:
    """Nodes are tokens, stored depth first: node `j` precedes node `i` exactly if `j <= i < ends[j]`."""

    def __init__(self, sequences: Sequence[Sequence[int]]) -> None:
        self.paths: list[Indices] = [np.empty(0, np.int64)] * len(sequences)
        """The nodes of each sequence."""
        self.branches: list[tuple[int, Indices]] = []
        """In storage order, each run of new nodes: its length, and the path that it ends."""
        ids, positions, ends = np.empty((3, sum(map(len, sequences))), np.int64)
        path, size = np.empty(0, np.int64), 0
        for index, shared in _by_prefix(sequences):
            sequence = sequences[index]
            new = np.arange(size, size + len(sequence) - shared)
            ids[new], positions[new] = sequence[shared:], np.arange(shared, len(sequence))
            size += len(new)
            self.paths[index] = path = np.concatenate([path[:shared], new])
            ends[path] = size
            if len(new):
                self.branches.append((len(new), path))
        self.ids, self.positions, self.ends = ids[:size], positions[:size], ends[:size]


def inputs(sample: Sample) -> Sequence[int]:
    """The ids that the model must see: all before the last target."""
    unused = sum(1 for _ in takewhile(lambda is_target: not is_target, reversed(sample.mask)))
    return sample.ids[: len(sample.ids) - unused - 1]


def predicting_positions(sample: Sample) -> Indices:
    return np.flatnonzero(sample.mask) - 1


def split(samples: Sequence[Sample], budget: int, packed: bool) -> list[list[int]]:
    """Indices of micro-batches of at most `budget` tokens. A longer sample goes alone."""
    sequences = [inputs(sample) for sample in samples]
    longest_first = sorted(range(len(samples)), key=lambda index: -len(sequences[index]))
    order = _by_prefix(sequences) if packed else ((index, 0) for index in longest_first)
    micro_batches: list[list[int]] = []
    used = 0
    for index, shared in order:
        if micro_batches:
            # A padded row costs as much as the longest row beside it.
            used += len(sequences[index]) - shared if packed else len(sequences[micro_batches[-1][0]])
        if not micro_batches or used > budget:
            micro_batches.append([])
            used = len(sequences[index])
        micro_batches[-1].append(index)
    return micro_batches


def split_groups(samples: Sequence[Sample], budget: int, packed: bool) -> list[list[int]]:
    """As `split`, but the samples of a group stay together, in their order."""
    micro_batches: list[list[int]] = []
    used = 0
    for group in groups(samples):
        sequences = [inputs(samples[index]) for index in group]
        size = sum(map(len, sequences)) - sum(shared for _, shared in _by_prefix(sequences))
        if packed:
            used += size
        else:
            rows = [*(micro_batches[-1] if micro_batches else ()), *group]
            used = len(rows) * max(len(samples[index].ids) for index in rows)
        if not micro_batches or used > budget:
            micro_batches.append([])
            used = size
        micro_batches[-1] += group
    return micro_batches


def groups(samples: Sequence[Sample]) -> list[list[int]]:
    found = defaultdict(list)
    for index, sample in enumerate(samples):
        found[sample.group].append(index)
    return list(found.values())


def shares(samples: Sequence[Sample], count: int, whole_groups: bool = False) -> list[list[int]]:
    """Indices in `count` stretches of about equal work, which keep samples with a common prefix together."""
    sequences = [inputs(sample) for sample in samples]
    if whole_groups:
        units = [(group, sum(len(sequences[index]) for index in group)) for group in groups(samples)]
    else:
        units = [([index], len(sequences[index]) - shared + 1) for index, shared in _by_prefix(sequences)]
    work = np.array([size for _, size in units])
    owners = (work.cumsum() - work / 2) * count // work.sum()
    return [[index for at in np.flatnonzero(owners == owner) for index in units[at][0]] for owner in range(count)]


def _by_prefix(sequences: Sequence[Sequence[int]]) -> Iterator[tuple[int, int]]:
    """Each index in lexicographic order, with the length of the prefix it shares with the one before."""
    previous = np.empty(0, np.int64)
    for index in sorted(range(len(sequences)), key=lambda index: list(sequences[index])):
        current = np.asarray(sequences[index])
        length = min(len(previous), len(current))
        differences = np.flatnonzero(previous[:length] != current[:length])
        yield index, int(differences[0]) if len(differences) else length
        previous = current

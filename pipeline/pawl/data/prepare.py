"""From the entries of `data` to stored data sets: read once, split by seed, and cached."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pawl.data.files import Found, find_files
from pawl.data.identity import groups
from pawl.data.sources import BAD_ROWS, Losses, Source
from pawl.errors import InputError
from pawl.store.digests import code_digests, digest
from pawl.store.rows import DataSet, RowStore
from pawl.store.workspace import Workspace

OWN = ""
"""Among a source's parts, the rows that no hold-out took."""


class Preparer:
    def __init__(self, sources: Mapping[str, Source], folder: Path, workspace: Workspace) -> None:
        self._sources, self._folder, self._workspace = sources, folder, workspace
        self._store = workspace.data
        self._owners = {name: entry for entry, source in sources.items() for name in (entry, *source.hold_out)}
        self._parts: dict[str, dict[str, DataSet]] = {}

    def owner(self, name: str) -> str:
        """The entry that a name is, or was held out from."""
        return self._owners[name]

    def data(self, name: str) -> DataSet:
        """Raises `InputError` with the file, the row and the cause."""
        data = self._part(name)
        for other in self._sources[self.owner(name)].exclude:
            if self._owners.get(other) not in (None, self.owner(name)):
                repeated = self._store.repeats(data, self._part(other))
                data = without(self._store, data, repeated, f'rows that repeat "{other}"')
        return data

    def _part(self, name: str) -> DataSet:
        owner = self.owner(name)
        if owner not in self._parts:
            self._parts[owner] = self._cached(self._sources[owner])
        return self._parts[owner][OWN if name == owner else name]

    def _cached(self, source: Source) -> dict[str, DataSet]:
        found = find_files(source.path, self._folder, source.subset, source.split)
        cache, key = self._workspace.sources, self._key(source, found)
        with cache.lock(key):
            if (parts := cache.get(key)) is None or not all(map(self._store.holds, parts.values())):
                parts = self._hold_out(source, self._read(source, found))
                if self._key(source, found) != key:
                    raise InputError(f"{source.path} changed while it was read. Run again when it is written.")
                cache.put(key, parts)
        return parts

    def _key(self, source: Source, found: Found) -> str:
        contents = [
            self._store.folders.digest(at.parent, [at]) if isinstance(at := file.location, Path) else at
            for file in found.files
        ]
        read = source.model_dump(exclude={"exclude"})
        return digest(
            [
                read,
                list(source.hold_out),
                [file.name for file in found.files],
                found.skipped,
                contents,
                code_digests(Source),
            ]
        )

    def _read(self, source: Source, found: Found) -> DataSet:
        losses = Losses(skipped=Counter(found.skipped))
        rows, taken = source.read(found.files, losses), slice(source.skip, source.limit and source.skip + source.limit)
        data = self._store.put(rows if source.shuffle else islice(rows, taken.start, taken.stop))
        if losses.bad_rows > data.rows + source.skip:
            raise InputError(f"most rows are bad, which is too many to drop. The first is {losses.first_bad_row}")
        if source.shuffle:
            data = self._store.select(data, _seeded_order(groups(self._store.keys(data)), source.seed)[taken])
        if not data.rows:
            after = f" after the first {source.skip}" if source.skip else ""
            raise InputError(f"{source.path} has no rows{after}.")
        dropped = {BAD_ROWS: losses.bad_rows} if losses.bad_rows else {}
        counts = {"dropped": dropped, "skipped": dict(losses.skipped), "first_bad_row": losses.first_bad_row}
        return data.model_copy(update={"path": source.path, **counts})

    def _hold_out(self, source: Source, data: DataSet) -> dict[str, DataSet]:
        parts: dict[str, DataSet] = {}
        whole = data.rows
        for name, size in source.hold_out.items():
            count = size if isinstance(size, int) else max(1, round(size * whole))
            kinds = groups(self._store.keys(data))
            # Another seed than the shuffle's, whose first rows `limit` has taken.
            chosen = _seeded_order(kinds, source.seed + 2**32)[:count]
            same = np.isin(kinds, kinds[chosen])  # Rows that ask the same go along, so no prompt is on both sides.
            if same.all():
                raise InputError(
                    f"hold_out.{name} takes every row that is left of {source.path}, with those that ask the same. "
                    "Make it smaller, or add other prompts."
                )
            held = self._store.select(data, np.flatnonzero(same))
            parts[name] = held.model_copy(update={"dropped": {}, "skipped": {}, "first_bad_row": None})
            data = self._store.select(data, np.flatnonzero(~same))
            data = without(self._store, data, self._store.repeats(data, held), f'rows that repeat "{name}"')
        return parts | {OWN: data}


def without(store: RowStore, data: DataSet, unwanted: NDArray[np.bool_], reason: str) -> DataSet:
    """The other rows, with these counted as dropped."""
    if unwanted.all():
        raise InputError(f"{data.path} has no row left: all {data.rows:,} are {reason}.")
    if not unwanted.any():
        return data
    kept = store.select(data, np.flatnonzero(~unwanted))
    return kept.model_copy(update={"dropped": dict(Counter(data.dropped) + Counter({reason: data.rows - kept.rows}))})


def _seeded_order(kinds: NDArray[np.uint64], seed: int) -> NDArray[np.intp]:
    """By prompt and not by position, so that sorting or adding to the file hardly changes who comes first."""
    odd, offset = np.random.default_rng(seed).integers(2**64, size=2, dtype=np.uint64)
    return np.argsort(kinds * (odd | np.uint64(1)) + offset, kind="stable")

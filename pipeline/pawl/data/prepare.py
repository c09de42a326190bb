"""From the entries of `data` to stored data sets: read once, split by seed, and cached."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pawl.data.files import DataFile, find_files
from pawl.data.sources import Source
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
        excluded = self._sources[name].exclude if name in self._sources else ()
        for other in filter(self._owners.__contains__, excluded):
            data = without(
                self._store, data, self._store.repeats(data, self._part(other)), f'rows that repeat "{other}"'
            )
        return data

    def _part(self, name: str) -> DataSet:
        owner = self.owner(name)
        if owner not in self._parts:
            self._parts[owner] = self._cached(self._sources[owner])
        return self._parts[owner][OWN if name == owner else name]

    def _cached(self, source: Source) -> dict[str, DataSet]:
        files = find_files(source.path, self._folder, source.subset, source.split)
        cache, key = self._workspace.sources, self._key(source, files)
        with cache.lock(key):
            if (parts := cache.get(key)) is None or not all(map(self._store.holds, parts.values())):
                parts = self._hold_out(source, self._read(source, files))
                if self._key(source, files) != key:
                    raise InputError(f"{source.path} changed while it was read. Run again when it is written.")
                cache.put(key, parts)
        return parts

    def _key(self, source: Source, files: Sequence[DataFile]) -> str:
        contents = [
            self._store.folders.digest(at.parent, [at]) if isinstance(at := file.location, Path) else at
            for file in files
        ]
        read = source.model_dump(exclude={"exclude"})
        return digest([read, list(source.hold_out), [file.name for file in files], contents, code_digests(Source)])

    def _read(self, source: Source, files: Sequence[DataFile]) -> DataSet:
        passed = Counter[str]()
        rows, taken = source.read(files, passed), slice(source.skip, source.limit and source.skip + source.limit)
        data = self._store.put(rows if source.shuffle else islice(rows, taken.start, taken.stop))
        if source.shuffle:
            data = self._store.select(data, _seeded_order(self._store, data, source.seed)[taken])
        if not data.rows:
            if passed["bad rows"] and not source.skip:
                next(source.model_copy(update={"drop_bad_rows": False}).read(files, passed))  # Says what is wrong.
            raise InputError(
                f"{source.path} has no rows" + (f" after the first {source.skip}." if source.skip else ".")
            )
        return data.model_copy(update={"path": source.path, "dropped": dict(passed)})

    def _hold_out(self, source: Source, data: DataSet) -> dict[str, DataSet]:
        parts: dict[str, DataSet] = {}
        whole = data.rows
        for name, size in source.hold_out.items():
            count = size if isinstance(size, int) else max(1, round(size * whole))
            # Another seed than the shuffle's, whose first rows `limit` has taken.
            chosen = _seeded_order(self._store, data, source.seed + 2**32)[:count]
            # Rows that ask the same go along, so that no prompt is on both sides.
            prompts = self._store.keys(data)[:, 0]
            same = np.isin(prompts, prompts[chosen])
            if same.all():
                raise InputError(f"hold_out.{name} takes every row that is left of {source.path}. Make it smaller.")
            held = self._store.select(data, np.flatnonzero(same))
            parts[name] = held.model_copy(update={"dropped": {}})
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


def _seeded_order(store: RowStore, data: DataSet, seed: int) -> NDArray[np.intp]:
    """By prompt and not by position, so that sorting or adding to the file hardly changes who comes first."""
    odd, offset = np.random.default_rng(seed).integers(2**64, size=2, dtype=np.uint64)
    return np.argsort(store.keys(data)[:, 0] * (odd | np.uint64(1)) + offset, kind="stable")

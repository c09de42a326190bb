"""Rows as they were when a run began, so that editing the file mid-run changes nothing."""

import json
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from pawl.data.identity import Keys, keys_of, repeats
from pawl.data.readers.text import MAX_ROW_CHARACTERS, TOO_LARGE
from pawl.data.rows import SOURCE, Row
from pawl.data.views import View
from pawl.errors import InputError
from pawl.store.folders import FolderStore
from pawl.store.records import Records, writing

_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str, separators=(",", ":"))
COPIES = 4
"""The most times that a row holds one text: as its own column, `messages`, `prompt` and `chosen`."""


class DataSet(BaseModel, frozen=True):
    digest: str
    """Of the rows."""
    places: str
    """Of their files and lines. Apart, so that renaming a file reruns nothing."""
    rows: int
    path: str = ""
    dropped: dict[str, int] = {}
    """How many rows were left out, by reason."""
    skipped: dict[str, int] = {}
    """The same for what was no row: titles, headers, and the files of other splits."""
    first_bad_row: str | None = None
    """Its place and its fault."""

    @property
    def dropped_rows(self) -> int:
        return sum(self.dropped.values())


class RowFault(BaseModel):
    """One kind of fault, with the rows that have it."""

    reason: str
    rows: list[int] = []
    among: int
    fatal: bool

    @property
    def is_most(self) -> bool:
        return len(self.rows) * 2 > self.among


class RowStore:
    def __init__(self, folders: FolderStore) -> None:
        self.folders = folders

    def put(self, placed: Iterable[tuple[str, Row]]) -> DataSet:
        return self._write(
            (place.encode(errors="replace"), _encoded(place, row), keys_of(row)) for place, row in placed
        )

    def select(self, data: DataSet, indices: Sequence[int] | NDArray[np.intp]) -> DataSet:
        rows, places, keys = self._rows(data), self._places(data), self.keys(data)
        chosen = self._write((places[index], rows[index], keys[index]) for index in indices)
        return data.model_copy(update={"digest": chosen.digest, "places": chosen.places, "rows": chosen.rows})

    def holds(self, data: DataSet) -> bool:
        return self.folders.holds(data.digest) and self.folders.holds(data.places)

    def rows(self, data: DataSet, name: str) -> Sequence[Row]:
        records = self._rows(data)
        return View(lambda index: json.loads(records[index]) | {SOURCE: name}, range(len(records)))

    def place(self, data: DataSet, index: int) -> str:
        return self._places(data)[index].decode()

    def sizes(self, data: DataSet) -> NDArray[np.int64]:
        return self._rows(data).sizes

    def keys(self, data: DataSet) -> Keys:
        keys: Keys = np.load(self.folders.path(data.digest) / "keys.npy")
        return keys

    def repeats(self, data: DataSet, other: DataSet) -> NDArray[np.bool_]:
        return repeats(self.keys(data), self.keys(other))

    def _rows(self, data: DataSet) -> Records:
        return Records(self.folders.path(data.digest) / "rows.jsonl")

    def _places(self, data: DataSet) -> Records:
        return Records(self.folders.path(data.places) / "places.txt")

    def _write(self, entries: Iterable[tuple[bytes, bytes, Iterable[Any]]]) -> DataSet:
        keys = array("Q")
        with self.folders.draft() as rows, self.folders.draft() as places:
            with writing(rows / "rows.jsonl") as add_row, writing(places / "places.txt") as add_place:
                for place, row, row_keys in entries:
                    add_row(row)
                    add_place(place)
                    keys.extend(row_keys)
            np.save(rows / "keys.npy", np.asarray(keys, np.uint64).reshape(-1, 4))
            return DataSet(digest=self.folders.publish(rows), places=self.folders.publish(places), rows=len(keys) // 4)


def _encoded(place: str, row: Row) -> bytes:
    text = _ENCODER.encode(dict(sorted(row.items()))) + "\n"
    if len(text) > COPIES * MAX_ROW_CHARACTERS:
        raise InputError(f"{place}: {TOO_LARGE}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{place}: {text[error.start]!r} is half of a character. Mend or remove it.") from None

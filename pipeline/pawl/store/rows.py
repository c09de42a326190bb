"""Rows as they were when a run began, so that editing the file mid-run changes nothing."""

import json
import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from pawl.data.readers.text import MAX_ROW_CHARACTERS, TOO_LARGE
from pawl.data.rows import SOURCE, Row, prompt_messages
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
    """How many rows or lines were left out, by reason."""

    @property
    def dropped_rows(self) -> int:
        """Of those, the ones that were rows, and no title or header."""
        return sum(count for reason, count in self.dropped.items() if "rows" in reason)


class RowFault(BaseModel):
    """One kind of fault, over the rows that have it."""

    reason: str
    first: int
    count: int = 0
    among: int
    fatal: bool


class RowStore:
    def __init__(self, folders: FolderStore) -> None:
        self.folders = folders

    def put(self, placed: Iterable[tuple[str, Row]]) -> DataSet:
        return self._write((place.encode(errors="replace"), _encoded(place, row), _keys(row)) for place, row in placed)

    def select(self, data: DataSet, indices: Sequence[int] | NDArray[np.intp]) -> DataSet:
        rows, places, keys = self._rows(data), self._places(data), self.keys(data)
        chosen = self._write((places[index], rows[index], keys[index]) for index in indices)
        return chosen.model_copy(update={"path": data.path, "dropped": data.dropped})

    def holds(self, data: DataSet) -> bool:
        return self.folders.holds(data.digest) and self.folders.holds(data.places)

    def rows(self, data: DataSet, name: str) -> Sequence[Row]:
        records = self._rows(data)
        return View(lambda index: json.loads(records[index]) | {SOURCE: name}, range(len(records)))

    def place(self, data: DataSet, index: int) -> str:
        return self._places(data)[index].decode()

    def keys(self, data: DataSet) -> NDArray[np.uint64]:
        """[rows, 2]: a hash of all that the user says in the prompt, and one of the first thing alone."""
        keys: NDArray[np.uint64] = np.load(self.folders.path(data.digest) / "keys.npy")
        return keys

    def repeats(self, data: DataSet, other: DataSet) -> NDArray[np.bool_]:
        """Which rows ask, or open with, what a row of `other` asks."""
        return np.asarray(np.isin(self.keys(data), self.keys(other)[:, 0]).any(axis=1))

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
            np.save(rows / "keys.npy", np.asarray(keys, np.uint64).reshape(-1, 2))
            return DataSet(digest=self.folders.publish(rows), places=self.folders.publish(places), rows=len(keys) // 2)


def _encoded(place: str, row: Row) -> bytes:
    text = _ENCODER.encode(dict(sorted(row.items()))) + "\n"
    if len(text) > COPIES * MAX_ROW_CHARACTERS:
        raise InputError(f"{place}: {TOO_LARGE}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{place}: {text[error.start]!r} is half of a character. Mend or remove it.") from None


def _keys(row: Row) -> tuple[int, int]:
    messages = prompt_messages(row) if "prompt" in row else [{"role": "user", "content": row.get("text", "")}]
    said = [each["content"] for each in messages if each["role"] == "user"] or [messages[-1]["content"]]
    whole = _key(" ".join(said))
    return whole, _key(said[0]) if len(said) > 1 else whole


def _key(text: str) -> int:
    plain = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return int.from_bytes(blake2b(plain.encode(), digest_size=8).digest())

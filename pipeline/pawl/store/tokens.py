"""Data sets as token ids and masks: made once for a tokenizer and a template, and read from disk sample by sample."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from pawl.data.renderer import Rendered, Renderer
from pawl.data.rows import SIDES, Form, Row, sides
from pawl.data.template import UnfitError
from pawl.data.views import chunks
from pawl.samples import Sample
from pawl.store.cache import Cache
from pawl.store.digests import code_digests, digest
from pawl.store.folders import FolderStore
from pawl.store.records import Records, writing
from pawl.store.rows import DataSet, RowStore

BYTES_AT_ONCE = 1_000_000


class Tokenized(BaseModel, frozen=True):
    folder: str
    first_unfit: str | None
    """Why the template cannot write the first row that it cannot. Such rows are stored with no tokens."""
    omitted: dict[str, int]
    """In how many rows the template leaves each thing out."""
    targets: int


class Tokens:
    """A word holds an id above its mask bit."""

    def __init__(self, folder: Path) -> None:
        self._records = Records(folder / "tokens.bin")
        self.lengths = self._records.sizes // 4

    def sample(self, index: int) -> Sample:
        words = np.frombuffer(self._records[index], np.uint32)
        return Sample((words >> 1).tolist(), (words & 1).astype(bool).tolist())


class TokenStore:
    def __init__(self, root: Path, rows: RowStore) -> None:
        self.folders = FolderStore(root)
        self._cache = Cache(root / "index", Tokenized)
        self._rows = rows

    def get(self, data: DataSet, renderer: Renderer, form: Form, advance: Callable[[int], None]) -> Tokenized:
        """Of a pair, only the longer side is stored."""
        key = digest([data.digest, renderer.digest, form, code_digests(Renderer)])
        with self._cache.lock(key):
            if (found := self._cache.get(key)) is None or not self.holds(found):
                found = self._make(data, renderer, form, advance)
                self._cache.put(key, found)
        return found

    def holds(self, tokenized: Tokenized) -> bool:
        return self.folders.holds(tokenized.folder)

    def open(self, tokenized: Tokenized) -> Tokens:
        return Tokens(self.folders.path(tokenized.folder))

    def _make(self, data: DataSet, renderer: Renderer, form: Form, advance: Callable[[int], None]) -> Tokenized:
        first_unfit, omitted, targets = None, Counter[str](), 0
        with self.folders.draft() as draft:
            with writing(draft / "tokens.bin") as add:
                for chunk in _by_size(self._rows.rows(data, ""), self._rows.sizes(data)):
                    for each in _rendered(renderer, chunk, form):
                        if isinstance(each, UnfitError):
                            first_unfit = first_unfit or str(each)
                            add(b"")
                            continue
                        add((np.array(each.ids, np.uint32) << 1 | each.mask).tobytes())
                        omitted.update(each.omitted)
                        targets += int(np.count_nonzero(each.mask))
                    advance(len(chunk))
            folder = self.folders.publish(draft)
        return Tokenized(folder=folder, first_unfit=first_unfit, omitted=omitted, targets=targets)


def _rendered(renderer: Renderer, rows: Sequence[Row], form: Form) -> list[Rendered | UnfitError]:
    if form != "pairs":
        return renderer.render(rows, whole=form == "conversations")
    paired = ["prompt" in row and all(isinstance(row.get(side), list) for side in SIDES) for row in rows]
    pairs = chunks(
        renderer.render([side for row in compress(rows, paired) for side in sides(row)]) if any(paired) else [], 2
    )
    return [_worse(next(pairs)) if has else UnfitError("it is no preference pair.") for has in paired]


def _worse(pair: Sequence[Rendered | UnfitError]) -> Rendered | UnfitError:
    rendered = []
    for side in pair:
        if isinstance(side, UnfitError):
            return side
        if not side.mask.any():
            return UnfitError("one side of the pair has no turn to learn. Remove its `weight: 0`.")
        rendered.append(side)
    return max(rendered, key=lambda side: len(side.ids))


def _by_size(rows: Sequence[Row], sizes: NDArray[np.int64]) -> Iterator[list[Row]]:
    """A tokenizer needs a few hundred times the memory of its text, so a batch is bounded by size and not by rows."""
    starts = np.flatnonzero(np.diff(np.cumsum(sizes + 100) // BYTES_AT_ONCE, prepend=-1))
    return (list(rows[start:end]) for start, end in pairwise([*starts, len(rows)]))

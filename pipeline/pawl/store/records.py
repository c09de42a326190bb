"""A file of byte records, any of which can be read without the others."""

import os
import weakref
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pawl.errors import StageError


@contextmanager
def writing(path: Path) -> Iterator[Callable[[bytes], None]]:
    offsets = array("q", [0])
    with path.open("wb") as file:
        yield lambda record: offsets.append(offsets[-1] + file.write(record))
    np.save(path.with_suffix(".offsets.npy"), offsets)


class Records:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets = np.load(path.with_suffix(".offsets.npy"))
        # Read and not mapped, since mapped pages count as the process's memory.
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        self.sizes: NDArray[np.int64] = np.diff(self._offsets)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> bytes:
        record = os.pread(self._file, self.sizes[index], self._offsets[index])
        if len(record) < self.sizes[index]:
            raise StageError(f"{self._path} is damaged. Run again, and it is made anew.")
        return record

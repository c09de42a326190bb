"""Records from one file. No reader guesses a type, so text stays text.

The JSON and CSV loaders of `datasets` are not used: they turn 0042 into 42, NA into nothing,
1.50 into 1.5 and a date into a timestamp, and cannot say on which line a fault lies.
"""

import bz2
import gzip
import lzma
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

from pawl.data.readers.columnar import read_columnar
from pawl.data.readers.json_rows import read_json
from pawl.data.readers.tables import read_table
from pawl.data.readers.text import Record, lines
from pawl.errors import InputError

TYPES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet", ".arrow")
_OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def type_of(name: str) -> str:
    """The suffix under any compression."""
    path = PurePath(name.lower())
    return path.with_suffix("").suffix if path.suffix in _OPENERS else path.suffix


def read_file(path: Path, name: str, is_column: Callable[[str], bool], passed: Counter[str]) -> Iterator[Record]:
    """`name` tells the type, `is_column` finds a table's header, and `passed` counts lines that are no rows."""
    kind = type_of(name)
    if kind not in TYPES:
        raise InputError(f"{name} is of no known type. Save it as one of {', '.join(TYPES)}.")
    try:
        if kind in (".parquet", ".arrow"):
            yield from read_columnar(path, kind[1:])
            return
        opener = _OPENERS.get(PurePath(name.lower()).suffix, open)
        # Bad bytes are let through, so that the reader can name their line.
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            if kind in (".csv", ".tsv"):
                yield from read_table(file, "," if kind == ".csv" else "\t", is_column, passed)
            elif kind == ".txt":
                numbered = enumerate(lines(file), 1)
                yield from ((f"line {n}", {"text": line.rstrip("\n")}) for n, line in numbered if line.strip())
            else:
                yield from read_json(file)
    except InputError as error:
        raise InputError(f"{name}, {error}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name} cannot be read: {error}. Check that the file is whole.") from None

"""What the readers share: their limits, and lines that keep to them."""

import re
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from pawl.errors import InputError

Record = tuple[str, dict[str, Any]]
"""Where a record stands in its file, and its columns."""

MAX_ROW_CHARACTERS = 4_000_000
MAX_NESTING = 64
TOO_LARGE = f"the row has more than {MAX_ROW_CHARACTERS:,} characters. Shorten or split it."
TOO_DEEP = f"the row is nested more than {MAX_NESTING} levels deep. Flatten it."
NOT_UTF8 = "this is not UTF-8 text. Save the file again as UTF-8."

_UNDECODED = re.compile("[\ud800-\udfff]")


def is_undecoded(text: str) -> bool:
    return not text.isascii() and bool(_UNDECODED.search(text))


def lines(file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS or is_undecoded(line):
            raise InputError(f"line {number}: {NOT_UTF8 if is_undecoded(line) else TOO_LARGE}")
        yield line


def folded(name: str) -> str:
    """A column's name, whatever its letter case and spaces."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())

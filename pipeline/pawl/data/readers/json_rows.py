"""JSON objects, in a list or one after another. The file is never in memory whole."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from pawl.data.readers.text import MAX_NESTING, MAX_ROW_CHARACTERS, NOT_UTF8, TOO_DEEP, TOO_LARGE, Record, is_undecoded
from pawl.errors import InputError

_VISIBLE = re.compile(r"[^\s\ufeff]")  # Joined files have a byte-order mark in the middle.


class _Number(float):
    """A number that remembers its spelling, so that a gold answer of 1.50 is not read as 1.5."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling

    def __str__(self) -> str:
        return self._spelling


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f'the key "{key}" stands twice in one object')
    return found


_DECODER = json.JSONDecoder(parse_float=_Number, object_pairs_hook=_without_repeats)


class _Window:
    """Keeps a whole row's worth of the file ahead of its position."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._text, self._position, self._ended = file, "", 0, False
        self.line = 1

    def peek(self) -> str:
        """Move to the next visible character and return it. Empty at the end of the file."""
        while True:
            if not self._ended and len(self._text) - self._position <= MAX_ROW_CHARACTERS:
                more = self._file.read(2 * MAX_ROW_CHARACTERS)
                self._text, self._position, self._ended = self._text[self._position :] + more, 0, not more
                continue
            found = _VISIBLE.search(self._text, self._position)
            self._move(found.start() if found else len(self._text))
            if self._ended or len(self._text) - self._position > MAX_ROW_CHARACTERS:
                return found[0] if found else ""

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._position += found
        return found

    def row(self) -> dict[str, Any]:
        self.peek()
        start = self._position
        try:
            value, end = _DECODER.raw_decode(self._text, start)
        except json.JSONDecodeError as error:
            if is_undecoded(self._text[error.pos : error.pos + 1]):
                raise self.fault(NOT_UTF8) from None
            endless = error.msg.startswith("Unterminated") and not self._ended
            if endless or error.pos - start > MAX_ROW_CHARACTERS:
                raise self.fault(TOO_LARGE) from None
            if self._text[start : start + MAX_ROW_CHARACTERS].partition("\n")[0].strip() == "{":
                self._move(error.pos)  # An indented row spans many lines.
            found = f"{error.msg.removesuffix(' at')} at {self._text[error.pos : error.pos + 20]!r}"
            raise self.fault(f"not valid JSON ({found}). Mend or remove that.") from None
        except ValueError as error:
            raise self.fault(f"{error}. Mend or remove the row.") from None
        except RecursionError:
            raise self.fault(TOO_DEEP) from None
        self._check(value, self._text[start:end])
        self._move(end)
        return value  # type: ignore[no-any-return]

    def fault(self, message: str) -> InputError:
        return InputError(f"line {self.line}: {message}")

    def _check(self, value: object, source: str) -> None:
        if not isinstance(value, dict):
            raise self.fault(f"each row must be a JSON object, not {source[:60]!r}.")
        if len(source) > MAX_ROW_CHARACTERS:
            raise self.fault(TOO_LARGE)
        if is_undecoded(source):
            raise self.fault(NOT_UTF8)
        if source.count("{") + source.count("[") > MAX_NESTING and _is_deeper(value, MAX_NESTING):
            raise self.fault(TOO_DEEP)

    def _move(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(child, levels - 1) for child in children)


def read_json(file: IO[str]) -> Iterator[Record]:
    window = _Window(file)
    if not window.take("["):
        while window.peek():
            yield f"line {window.line}", window.row()
            window.take(",")
        return
    number = 0
    while not window.take("]"):
        number += 1
        if not window.peek():
            raise window.fault("the list of rows is not closed. Check that the file is whole.")
        yield f"row {number} (line {window.line})", window.row()
        window.take(",")
    if window.peek():
        raise window.fault("text follows the list of rows. Keep one list, or one object a line.")

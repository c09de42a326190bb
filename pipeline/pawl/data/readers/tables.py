"""CSV and TSV as spreadsheets save them. The header is the first line that names a column which Pawl reads."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import IO

from pawl.data.readers.text import MAX_ROW_CHARACTERS, TOO_LARGE, Record, folded, lines
from pawl.errors import InputError

HEADER_WITHIN_LINES = 30
DELIMITERS = ",;\t|"
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def read_table(file: IO[str], usual: str, is_column: Callable[[str], bool], passed: Counter[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    rest = lines(file)
    opening = list(islice(rest, HEADER_WITHIN_LINES))
    above, delimiter = _find_header(opening, usual, is_column)
    if titles := sum(bool(_filled(_cells(line, delimiter))) for line in opening[:above]):
        passed["lines above a header"] += titles
    spaced = any(f"{delimiter} " in line for line in opening[above : above + 1])
    reader = csv.reader(chain(opening[above:], rest), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    header: list[str] = []
    line, total_at = above + 1, None
    try:
        for cells in reader:
            if not _filled(cells):
                pass
            elif not header or _is_header_again(cells, header):
                passed.update(["repeats of a header"] if header else [])
                header = _header(cells)
                aliases = {folded(name): name for name in header if folded(name) != name}
            else:
                record = _record(header, cells, delimiter)
                total_at = line if _is_total(cells) else None
                yield f"line {line}", record | {alias: record[name] for alias, name in aliases.items()}
            line = above + reader.line_num + 1
    except (csv.Error, ValueError) as error:
        advice = ". Check the quotation marks." if isinstance(error, csv.Error) else ""
        raise InputError(f"line {line}: {TOO_LARGE if 'field limit' in str(error) else f'{error}{advice}'}") from None
    if total_at:
        raise InputError(f"line {total_at}: the last row looks like a total. Remove it, or move it up if it is data.")


def _find_header(opening: Sequence[str], usual: str, is_column: Callable[[str], bool]) -> tuple[int, str]:
    """How many lines stand above it, and the delimiter. With no known name, the first line is the header."""
    for index, line in enumerate(opening):
        # The usual one wins a tie, as on a table of one column.
        delimiter = max(usual + DELIMITERS, key=lambda each: sum(map(is_column, _cells(line, each))))
        cells = _cells(line, delimiter)
        if not any(map(is_column, cells)):
            continue
        widths = [_filled(_cells(earlier, delimiter)) for earlier in opening[:index]]
        if widths and widths[-1] and max(widths) >= _filled(cells) and opening[0].lower() != f"sep={delimiter}\n":
            raise InputError(
                f"line {index + 1}: this looks like the header, but so do lines above it. Remove those, or, if "
                "the first is the header, name its columns with `prompt:` and `response:`."
            )
        return index, delimiter
    first = next((line for line in opening if line.strip()), "")
    return 0, max(usual + DELIMITERS, key=lambda each: len(_cells(first, each)))


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return []


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_header_again(cells: Sequence[str], header: Sequence[str]) -> bool:
    """As where files were joined, whose columns may differ in order."""
    if len(header) < 2 or sum(map(len, cells)) > 2 * sum(map(len, header)) + 10:
        return False
    return {folded(cell.lstrip("\ufeff")) for cell in cells} - {""} == set(map(folded, header)) - {""}


def _is_total(cells: Sequence[str]) -> bool:
    label, *others = filter(None, map(str.strip, cells))
    return len(cells) > 1 and bool(_TOTAL.fullmatch(label)) and not any(map(str.isalpha, "".join(others)))


def _header(cells: Sequence[str]) -> list[str]:
    names = [cell.lstrip("\ufeff").strip() for cell in cells]
    while not names[-1]:
        names.pop()
    ((repeated, count),) = Counter(folded(name) for name in names if name).most_common(1)
    if count > 1:
        raise ValueError(f'two columns are called "{repeated}". Rename one.')
    return names


def _record(header: Sequence[str], cells: Sequence[str], delimiter: str) -> dict[str, str]:
    if len(cells) < len(header) or _filled(cells[len(header) :]):
        raise ValueError(
            f"{len(cells)} cells under a header of {len(header)}, in the row that starts {cells[0][:30]!r}. "
            f"Cells are split by {delimiter!r}, so a cell that holds one must be quoted."
        )
    spanned = delimiter.join(cells).split("\n") if delimiter == "\t" and len(header) > 1 else []
    if len(spanned) > 1 and all(line.count("\t") == len(cells) - 1 for line in spanned):
        raise ValueError("a quotation mark joins lines that each look like a row. Save the file as CSV or JSON.")
    return {name: cell for name, cell in zip(header, cells, strict=False) if name}

"""An entry of `data`: where its rows lie, which of them to take, and which columns mean what."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from pawl.components.options import Name
from pawl.data.columns import Columns, Shape, cell
from pawl.data.files import DataFile
from pawl.data.readers import read_file
from pawl.data.readers.text import folded
from pawl.data.rows import Row
from pawl.data.shapes import to_row
from pawl.errors import InputError, unknown

BAD_ROWS = "bad rows"


@dataclass
class Losses:
    """What reading has left out so far."""

    skipped: Counter[str] = field(default_factory=Counter)
    bad_rows: int = 0
    first_bad_row: str | None = None


class Source(Columns):
    path: str = Field(min_length=1)
    """A file, a pattern, a folder or a hub id. Paths are relative to the pipeline file; `$VARIABLES` are expanded."""
    subset: str | None = None
    split: str | None = None
    shuffle: bool = False
    """Put the rows in a seeded order before `skip` and `limit`."""
    skip: NonNegativeInt = Field(0, lt=10**15)
    limit: PositiveInt | None = Field(None, lt=10**15)
    hold_out: dict[Name, Annotated[int, Field(ge=1)] | Annotated[float, Field(gt=0, lt=1)]] = Field(
        default_factory=dict
    )
    """New entries of `data`, each taking a number or a share of the rows."""
    seed: NonNegativeInt = Field(0, lt=2**32)
    """Of `shuffle` and `hold_out`. It is not the pipeline's, so that runs on several seeds share their gate data."""
    exclude: tuple[Name, ...] = ()
    """Other entries of `data`. Rows with one of their prompts are dropped."""
    drop_bad_rows: bool = False
    """Drop and count the rows that would otherwise be refused."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    def read(self, files: Sequence[DataFile], losses: Losses) -> Iterator[tuple[str, Row]]:
        """Each row with its place."""
        shape_of, replies = cache(self.shape), _Replies()
        for file in files:
            for line, record in read_file(file.fetch(), file.name, self.is_column, losses.skipped):
                place, shape = f"{file.name}, {line}", None
                try:
                    shape = replies.consistent(shape_of(tuple(record)))
                    yield place, self._row(record, shape)
                except InputError as error:
                    # Without a shape, the fault is the file's and not the row's.
                    if not (self.drop_bad_rows and shape):
                        raise InputError(f"{place}: {error}") from None
                    losses.bad_rows += 1
                    losses.first_bad_row = losses.first_bad_row or f"{place}: {error}"

    def _row(self, record: Mapping[str, Any], shape: Shape) -> Row:
        for column in self.named:
            if column not in record and not _is_spelt_otherwise(column, record):
                raise InputError(unknown("column", column, record))
        row = to_row(record, shape)
        if "prompt" not in row and cell(record, shape.roles.get("text")) is None:
            columns = ", ".join(record)[:300]
            raise InputError(f"there is no prompt. Fill it in, or name its column with `prompt:`. Columns: {columns}.")
        return row


def _is_spelt_otherwise(column: str, record: Mapping[str, Any]) -> bool:
    return column.partition(".")[0] in record or folded(column) in map(folded, record)


class _Replies:
    """Without a response column the answer is the response, but not in a row that has only lost its own."""

    def __init__(self) -> None:
        self._columns: dict[Sequence[str], str | None] = {}

    def consistent(self, shape: Shape) -> Shape:
        if "answer" not in shape.roles:
            return shape
        own = shape.roles.get("response")
        usual = self._columns.setdefault(tuple(shape.prompt), own)
        if own and not usual:
            raise InputError(f"this row has `{own}` and the first has not. Give it one, null if there is none.")
        return replace(shape, roles={**shape.roles, "response": usual}) if usual and not own else shape

"""An entry of `data`: where its rows lie, which of them to take, and which columns mean what."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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

DROP_ADVICE = "Or set `drop_bad_rows: true` on the data."


class Source(Columns):
    path: str = Field(min_length=1)
    """A file, a pattern, a folder or a hub id. Paths are relative to the pipeline file; `$VARIABLES` are expanded."""
    subset: str | None = None
    split: str | None = None
    shuffle: bool = False
    """Put the rows in a seeded order before `skip` and `limit`."""
    skip: NonNegativeInt = 0
    limit: PositiveInt | None = None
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

    def read(self, files: Sequence[DataFile], passed: Counter[str]) -> Iterator[tuple[str, Row]]:
        """Each row with its place. `passed` counts what is left out, by reason."""
        shape_of, replies = cache(self.shape), dict[Sequence[str], str | None]()
        for file in files:
            for place, record in read_file(file.fetch(), file.name, self.is_column, passed):
                try:
                    row = self._row(record, shape_of(tuple(record)), replies)
                except InputError as error:
                    if not self.drop_bad_rows:
                        raise InputError(f"{file.name}, {place}: {error}") from None
                    passed["bad rows"] += 1
                else:
                    yield f"{file.name}, {place}", row

    def _row(self, record: Mapping[str, Any], shape: Shape, replies: dict[Sequence[str], str | None]) -> Row:
        for column in self.named:
            if column not in record and folded(column) not in map(folded, record) and cell(record, column) is None:
                raise InputError(unknown("column", column, record))
        row = to_row(record, shape)
        if "prompt" not in row and not ("text" in shape.roles and cell(record, shape.roles["text"])):
            columns = ", ".join(record)[:300]
            raise InputError(f"there is no prompt. Fill it in, or name its column with `prompt:`. Columns: {columns}.")
        if "answer" in row:
            # Without a response column the answer is the response, but not in a row that only lost its own.
            own = shape.roles.get("response")
            if (replies.setdefault(tuple(shape.prompt), own) is None) != (own is None):
                name = own or replies[tuple(shape.prompt)]
                raise InputError(f"only some rows have `{name}`. Give it to all, as null where there is none.")
        if self.drop_bad_rows and any(role in shape.roles and role not in row for role in ("response", "answer")):
            raise InputError("a cell is blank.")
        return row

"""Parquet and Arrow files, with their columns' types as `datasets` understands them."""

import glob
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pawl.data.readers.text import Record
from pawl.errors import InputError

BATCH_ROWS = 1000
BUFFER_BYTES = 2**20


def read_columnar(path: Path, kind: str) -> Iterator[Record]:
    import datasets  # Slow to import, and text files do not need it.

    number, features = 0, None
    try:
        for batch in _parquet_batches(path) if kind == "parquet" else _arrow_batches(path):
            features = features or datasets.Features.from_arrow_schema(batch.schema)
            for record in batch.to_pylist():
                number += 1
                yield f"row {number}", {name: _as_written(value, features[name]) for name, value in record.items()}
    except Exception as error:  # The builders and Arrow share no root error.
        raise InputError(f"row {number + 1}: it cannot be read as {kind} ({error}). Check that it is whole.") from error


def _parquet_batches(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    # The loader of `datasets` holds a whole row group, which pandas makes a million rows long.
    with ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
        yield from file.iter_batches(BATCH_ROWS)


def _arrow_batches(path: Path) -> Iterator[Any]:
    from datasets import load_dataset

    stream = load_dataset("arrow", data_files=glob.escape(str(path)), split="train", streaming=True)
    yield from stream.with_format("arrow").iter(BATCH_ROWS)


def _as_written(value: Any, feature: Any) -> Any:
    """Arrow gives each object the keys of all the others, as nulls. In a tool call the model would learn them."""
    if isinstance(value, dict) and isinstance(feature, dict):
        return {key: _as_written(child, feature[key]) for key, child in value.items() if child is not None}
    if isinstance(value, list) and hasattr(feature, "feature"):
        return [_as_written(child, feature.feature) for child in value]
    return json.loads(value) if isinstance(value, str) and type(feature).__name__ == "Json" else value

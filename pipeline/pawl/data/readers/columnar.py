"""Parquet and Arrow files, through `datasets`."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pawl.data.readers.text import Record
from pawl.errors import InputError

BATCH_ROWS = 1000


def read_columnar(path: Path, kind: str) -> Iterator[Record]:
    import datasets  # Slow to import, and text files do not need it.

    number = 0
    try:
        stream = datasets.load_dataset(kind, data_files=glob.escape(str(path)), split="train", streaming=True)
        for batch in stream.decode(False).iter(BATCH_ROWS):
            columns = [[_as_written(value, stream.features[name]) for value in batch[name]] for name in batch]
            for values in zip(*columns, strict=True):
                number += 1
                yield f"row {number}", dict(zip(batch, values, strict=True))
    except Exception as error:  # The builders and Arrow share no root error.
        raise InputError(f"row {number + 1}: it cannot be read as {kind} ({error}). Check that it is whole.") from error


def _as_written(value: Any, feature: Any) -> Any:
    """Arrow gives each object the keys of all the others, as nulls. In a tool call the model would learn them."""
    if isinstance(value, dict) and isinstance(feature, dict):
        return {key: _as_written(child, feature[key]) for key, child in value.items() if child is not None}
    if isinstance(value, list) and hasattr(feature, "feature"):
        return [_as_written(child, feature.feature) for child in value]
    return value

"""Loads data as a pipeline does, through the store."""

import json
import os
from pathlib import Path

import pytest

from pawl import SOURCE
from pawl.data.prepare import Preparer
from pawl.data.sources import Source
from pawl.store.workspace import Workspace

PUBLIC = Path(os.environ.get("PAWL_TEST_DATA", "none"))
needs_public_data = pytest.mark.skipif(not PUBLIC.is_dir(), reason="PAWL_TEST_DATA is not set")


def prepare(folder, name="rows", **sources):
    """The data set and its rows."""
    workspace = Workspace(folder / ".pawl")
    data = Preparer({key: Source.model_validate(each) for key, each in sources.items()}, folder, workspace).data(name)
    return data, [{key: value for key, value in row.items() if key != SOURCE} for row in workspace.data.rows(data, "")]


def load(folder, name, content=None, **options):
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return prepare(folder, rows={"path": str(name), **options})[1]


def row_of(folder, record, **options):
    (row,) = load(folder, "rows.jsonl", json.dumps(record), **options)
    return row

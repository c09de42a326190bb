"""Writes that a crash leaves either whole or absent."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4


@contextmanager
def writing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}")
    try:
        draft.touch(mode)
        with draft.open("wb") as file:
            yield file
        flush([draft])
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int = 0o666) -> None:
    with writing(path, mode) as file:
        file.write(text.encode())


def flush(files: Iterable[Path]) -> None:
    """Put content on disk before a rename announces it."""
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())

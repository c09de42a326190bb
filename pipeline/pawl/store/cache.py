"""Results by key. A key is locked while it is computed, so concurrent runs share the work."""

from pathlib import Path
from typing import Generic, TypeVar

from filelock import BaseFileLock, FileLock
from pydantic import TypeAdapter, ValidationError

from pawl.store import atomic

Record = TypeVar("Record")


class Cache(Generic[Record]):
    def __init__(self, root: Path, record_type: type[Record]) -> None:
        self._root = root
        self._adapter = TypeAdapter(record_type)
        root.mkdir(parents=True, exist_ok=True)

    def get(self, key: str) -> Record | None:
        try:
            return self._adapter.validate_json(self.path(key).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def put(self, key: str, record: Record) -> None:
        atomic.write_text(self.path(key), self._adapter.dump_json(record).decode())

    def lock(self, key: str) -> BaseFileLock:
        return FileLock(self._root / f".{key}.lock")

    def path(self, key: str) -> Path:
        return self._root / f"{key}.json"

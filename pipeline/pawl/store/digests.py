"""Names for content: of values, files, folders and the code behind a component."""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from pydantic_core import to_jsonable_python

LENGTH = 32
"""Hex digits kept of SHA-256. MLflow takes data set digests of at most 36."""


def digest(value: object) -> str:
    text = json.dumps(to_jsonable_python(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]


def files_in(folder: Path, pattern: str = "*") -> list[Path]:
    return sorted(path for path in folder.rglob(pattern) if path.is_file())


def tree_digest(folder: Path, files: Iterable[Path]) -> str:
    return digest({file.relative_to(folder).as_posix(): file_digest(file) for file in files})


def signature(files: Mapping[str, Path]) -> str:
    """Changes with a file's name, identity, size or times. Nothing is read."""
    stats = {name: file.stat() for name, file in files.items()}
    return digest({name: (s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()})


def code_digests(kind: type) -> list[str]:
    """The whole source of each package that a class is built from, since its helpers shape results too."""
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return sorted(map(_package_digest, packages - sys.stdlib_module_names - {"pydantic"}))


@cache
def _package_digest(name: str) -> str:
    module = sys.modules[name]
    if name.startswith("pawl_local_"):
        return name  # A pipeline's own plugin file is named by the digest of the source that was run.
    if folders := [Path(folder) for folder in getattr(module, "__path__", ())]:
        return digest([tree_digest(folder, files_in(folder, "*.py")) for folder in folders])
    return file_digest(Path(str(module.__file__)))

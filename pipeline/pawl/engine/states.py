"""Reads saved state, and gives a `state_dict` to the parts of a snapshot that have none."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch

from pawl.samples import Stateful

State = Stateful | dict[Any, Any]


def read(path: Path) -> Any:
    """`None` if the file is missing or damaged."""
    try:
        with ZipFile(path) as archive:  # torch writes checksums, but does not read them.
            whole = archive.testzip() is None
    except (BadZipFile, EOFError, FileNotFoundError, RuntimeError, ValueError):
        return None
    return torch.load(path, map_location="cpu", weights_only=True, mmap=True) if whole else None


def stateful(part: State) -> Stateful:
    return _Entries(part) if isinstance(part, dict) else part


@dataclass(frozen=True)
class _Entries:
    entries: dict[str, Any]

    def state_dict(self) -> dict[str, Any]:
        return dict(self.entries)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.entries.clear()
        self.entries.update(state)


class RandomState:
    def state_dict(self) -> dict[str, Any]:
        numpy = [part.tolist() if isinstance(part, np.ndarray) else part for part in np.random.get_state()]
        cuda = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
        return {"python": random.getstate(), "numpy": tuple(numpy), "torch": torch.get_rng_state(), "cuda": cuda}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"].clone())
        if state["cuda"] is not None:
            torch.cuda.set_rng_state(state["cuda"].clone())

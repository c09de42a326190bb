"""Writes a training loop's state when it is due or the worker is told to stop, and reads it back."""

import random
import signal
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Self
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch

from pawl.errors import StageError
from pawl.samples import Stateful
from pawl.store.snapshots import Snapshots
from pawl.worker.events import Emit, Notice

TRAINING_PER_WRITING = 25
"""A duration is stretched until this holds, for models that take long to write."""


class Keeper:
    def __init__(
        self, snapshots: Snapshots, every: int | timedelta, parts: Sequence[Stateful | dict[str, Any]]
    ) -> None:
        self._snapshots = snapshots
        self._every = every
        self._parts = [_RandomState(), *(_Entries(part) if isinstance(part, dict) else part for part in parts)]
        self._written_at, self._writing_seconds = time.monotonic(), 0.0
        self._background = ThreadPoolExecutor(1)
        self._publishing: Future[None] | None = None
        self._stopping = False
        self._state()  # A part that has none should fail now, and not after ten minutes of training.

    def __enter__(self) -> Self:
        self._usual_handler = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))
        return self

    def __exit__(self, *exception: object) -> None:
        self._background.shutdown()
        signal.signal(signal.SIGTERM, self._usual_handler)
        if self._stopping:
            signal.raise_signal(signal.SIGTERM)

    def restore(self, steps: range, emit: Emit) -> int | None:
        """Load the newest sound snapshot among `steps`, and return its step."""
        for step in (step for step in reversed(self._snapshots.steps()) if step in steps):
            try:
                state = _read(self._snapshots.path(step))
            except (BadZipFile, EOFError, OSError, RuntimeError, UnpicklingError, ValueError) as error:
                emit(Notice(text=f"The snapshot of step {step} cannot be read ({type(error).__name__}). Removed it."))
                self._snapshots.path(step).unlink()
                continue
            emit(Notice(text=f"Resumed after step {step}."))
            # The random state last, since loading another part may draw from it.
            for part, its in [*zip(self._parts[1:], state[1:], strict=True), (self._parts[0], state[0])]:
                part.load_state_dict(its)
            return step
        return None

    def after(self, step: int, last: bool) -> None:
        if (stopping := self._stopping) or (not last and self._is_due(step)):
            self._write(step)
        if stopping:
            raise SystemExit

    def _is_due(self, step: int) -> bool:
        if isinstance(self._every, int):
            return step % self._every == 0
        wait = max(self._every.total_seconds(), TRAINING_PER_WRITING * self._writing_seconds)
        return time.monotonic() - self._written_at >= wait

    def _write(self, step: int) -> None:
        """Training waits for a copy into the page cache, and not for the disk."""
        started, draft = time.monotonic(), self._snapshots.draft
        try:
            if self._publishing:
                self._publishing.result()
            draft.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                torch.save(self._state(), file)
        except (OSError, RuntimeError) as error:
            draft.unlink(missing_ok=True)
            raise StageError(
                f"The snapshot of step {step} cannot be written: {error.__context__ or error}. "
                f"Make room on the disk of {draft.parent}, and run again to go on from the one before."
            ) from error
        self._publishing = self._background.submit(self._snapshots.publish, step)
        self._written_at = time.monotonic()
        self._writing_seconds = self._written_at - started

    def _state(self) -> list[Any]:
        return [part.state_dict() for part in self._parts]


def _read(path: Path) -> Any:
    with ZipFile(path) as archive:  # torch writes checksums, but does not read them.
        if damaged := archive.testzip():
            raise BadZipFile(damaged)
    return torch.load(path, map_location="cpu", weights_only=True, mmap=True)


class _Entries:
    def __init__(self, entries: dict[str, Any]) -> None:
        self._entries = entries

    def state_dict(self) -> dict[str, Any]:
        return dict(self._entries)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._entries.clear()
        self._entries.update(state)


class _RandomState:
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

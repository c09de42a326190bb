"""Writes a training loop's state when it is due or the worker is told to stop, and reads it back."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self

import torch

from pawl import ranks
from pawl.engine.states import RandomState, State, read, stateful
from pawl.errors import DivergenceError, StageError
from pawl.store.snapshots import Snapshots
from pawl.worker.events import Emit, Notice

TRAINING_PER_WRITING = 25
"""A duration is stretched until this holds, for models that take long to write."""


class Keeper:
    def __init__(
        self,
        snapshots: Snapshots,
        every: int | timedelta,
        parts: Sequence[State],
        settle: Callable[[], None],
        crashed_grades: Callable[[], int],
    ) -> None:
        self._snapshots = snapshots
        self._every = every
        self._parts = [*map(stateful, parts), RandomState()]  # Last, since loading another part may draw from it.
        self._settle = settle
        self._crashed_grades = crashed_grades
        self._written_at, self._writing_seconds = time.monotonic(), 0.0
        self._background = ThreadPoolExecutor(1)
        self._publishing: Future[None] | None = None
        self._crashed_at_signal: int | None = None
        self._state()  # A part that has none should fail now, and not after ten minutes of training.

    def __enter__(self) -> Self:
        self._pid, self._usual_handler = os.getpid(), signal.signal(signal.SIGTERM, self._on_signal)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._background.shutdown()
        signal.signal(signal.SIGTERM, self._usual_handler)
        if self._crashed_at_signal is not None and (
            isinstance(error, DivergenceError) or not isinstance(error, Exception)
        ):
            signal.raise_signal(signal.SIGTERM)

    def restore(self, steps: range, emit: Emit) -> int | None:
        """Load the newest sound snapshot among `steps`, and return its step."""
        for step in (step for step in reversed(self._snapshots.steps()) if step in steps):
            if all(ranks.gather(bool(state := read(self._snapshots.path(step))))):
                emit(Notice(text=f"Resumed after step {step}."))
                for part, its in zip(self._parts, state, strict=True):
                    part.load_state_dict(its)
                return step
            emit(Notice(text=f"The snapshot of step {step} is damaged. Removed it."))
            self._snapshots.remove(step)
        return None

    def after(self, step: int, last: bool) -> None:
        told, due = zip(*ranks.gather((self._crashed_at_signal, self._is_due(step))), strict=True)
        if noted := [count for count in told if count is not None]:
            self._settle()
            self._crashed_at_signal = min(noted)
            # A shutdown ends graders too, and a step that lost grades to it is not worth keeping.
            if max(ranks.gather(self._crashed_grades())) == min(noted):
                self._write(step)
                with self._explaining(step):
                    self._wait()
                ranks.gather(None)  # The first rank to end takes the others along.
            raise SystemExit
        if not last and due[0]:
            self._settle()
            self._write(step)

    def _on_signal(self, *_: object) -> None:
        if os.getpid() != self._pid:  # A plugin forked, and its child must still end when told to.
            signal.signal(signal.SIGTERM, self._usual_handler)
            signal.raise_signal(signal.SIGTERM)
        elif self._crashed_at_signal is None:
            self._crashed_at_signal = self._crashed_grades()

    def _is_due(self, step: int) -> bool:
        if isinstance(self._every, int):
            return step % self._every == 0
        wait = max(self._every.total_seconds(), TRAINING_PER_WRITING * self._writing_seconds)
        return time.monotonic() - self._written_at >= wait

    def _write(self, step: int) -> None:
        """Training waits for a copy into the page cache, and not for the disk."""
        started, draft = time.monotonic(), self._snapshots.draft
        with self._explaining(step):
            self._wait()
            draft.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                torch.save(self._state(), file)
        if strange := torch.serialization.get_unsafe_globals_in_checkpoint(draft):
            raise StageError(f"The loop's `state` holds a {min(strange)}. Use tensors and Python's plain types.")
        self._publishing = self._background.submit(self._snapshots.publish, step)
        self._written_at = time.monotonic()
        self._writing_seconds = self._written_at - started

    def _wait(self) -> None:
        if self._publishing:
            self._publishing.result()

    @contextmanager
    def _explaining(self, step: int) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            if ranks.lost_contact(error):
                raise
            self._snapshots.draft.unlink(missing_ok=True)
            raise StageError(
                f"The snapshot of step {step} cannot be written: {error.__context__ or error}. "
                f"Make room on the disk of {self._snapshots.draft.parent}, and run again to go on from the one before."
            ) from error

    def _state(self) -> list[Any]:
        return [part.state_dict() for part in self._parts]

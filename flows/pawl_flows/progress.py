"""Live progress on standard error: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bars
from rich.text import Text

from pawl.results import AttemptResult
from pawl.worker.events import Event, Notice, Progress, StepMetrics
from pawl_flows.summary import printable, verdict_of

SECONDS_BETWEEN_LINES = 15
SHOWN_FIGURES = ("reward", "loss")


class _Warnings(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__(logging.WARNING)
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(Text(printable(record.getMessage()), "yellow"))


class Display:
    def __init__(self, enabled: bool) -> None:
        self._console = Console(stderr=True, quiet=not enabled, soft_wrap=True)
        self._bars = Bars(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._bar = self._bars.add_task("starting", total=None, detail="")
        self._warnings = _Warnings(self._console)
        self._figures = ""
        self._log: Callable[[str], None] = lambda line: None
        self._started_at = self._printed_at = time.monotonic()

    def __enter__(self) -> Self:
        logging.getLogger("pawl").addHandler(self._warnings)
        self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        logging.getLogger("pawl").removeHandler(self._warnings)
        if not self._bars.disable:
            self._bars.stop()

    @contextmanager
    def copied_to(self, log: Callable[[str], None]) -> Iterator[None]:
        """Notices, and a line of progress now and then, also go there."""
        usual, self._log = self._log, log
        try:
            yield
        finally:
            self._log = usual

    def show(self, name: str, label: str, total: int | None = None) -> None:
        self._bars.remove_task(self._bar)
        self._bar = self._bars.add_task(printable(f"{name}: {label}"), total=total, detail="")
        self._figures = ""

    def on_event(self, name: str, event: Event) -> None:
        if isinstance(event, StepMetrics):
            self._figures = "".join(
                f", {key} {event.figures[key]:.3f}" for key in SHOWN_FIGURES if key in event.figures
            )
        elif isinstance(event, Notice):
            self._console.print(Text(printable(f"{name}: {event.text}"), "yellow"))
            self._log(printable(event.text))
        elif isinstance(event, Progress):
            if event.done == event.first:
                self.show(name, event.label, event.total)
                self._started_at = time.monotonic()
            self._advance(event)

    def attempt_finished(self, name: str, attempt: AttemptResult) -> None:
        line = Text.assemble(
            f"{name}: ", verdict_of(attempt), "" if attempt.cached else f" after {attempt.seconds:.0f} s"
        )
        self._console.print(line)

    def _advance(self, event: Progress) -> None:
        now = time.monotonic()
        detail = f"{event.done}/{event.total}{self._figures}"
        # Completions finish in bursts, so the first few say little about the rest.
        if (done := event.done - event.first) and (
            done * 10 >= event.total or now - self._started_at > SECONDS_BETWEEN_LINES
        ):
            left = (now - self._started_at) / done * (event.total - event.done)
            detail += f", {timedelta(seconds=round(left))} left"
        self._bars.update(self._bar, completed=event.done, detail=detail)
        if event.done and now - self._printed_at > SECONDS_BETWEEN_LINES:
            self._printed_at = now
            self._log(line := f"{self._bars.tasks[0].description} {detail}")
            if self._bars.disable:
                self._console.print(Text(line))

"""Runs a request in a worker process on this machine, and follows its events."""

import errno
import logging
import math
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import Popen, TimeoutExpired

from pawl.errors import StageError, WorkerKilledError
from pawl.processes import child
from pawl.worker.events import EVENT, Emit, Event, Failed, Finished
from pawl.worker.forks import Fork, Template
from pawl.worker.jobs import Request

warn = logging.getLogger(__name__).warning
POLL_SECONDS = 0.05
STOP_SECONDS, OVERTIME_SECONDS = 300, 30
"""For a worker to finish its step and write a snapshot: when the run is interrupted, and after a timeout."""
WORKER_DEFAULTS = {
    # glibc otherwise returns each large tensor to the kernel, and faults its pages in again at the next step.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    # Huge pages make faults rare. Without the caches of small chunks, the gaps between tensors merge and are reused.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
}


class Launcher:
    """Starts the workers of one run, in `cwd`. Open it early: it loads their libraries in the background."""

    def __init__(self, cwd: Path, template_log: Path) -> None:
        self._cwd = cwd
        self._template = Template(template_log, WORKER_DEFAULTS, cwd)

    def close(self) -> None:
        self._template.close()

    def launch(self, request: Request, folder: Path, log: Path, on_event: Emit, deadline: float = math.inf) -> Finished:
        """Raises `StageError` if the worker fails, dies, or runs past `deadline` on the monotonic clock."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "request.json").write_text(request.model_dump_json(indent=2), encoding="utf-8")
        events = folder / "events.jsonl"
        events.write_text("")
        with ExitStack() as stack:
            worker = stack.enter_context(self._template.fork(folder, log)) or stack.enter_context(
                child("pawl.worker", [str(folder)], log, WORKER_DEFAULTS, cwd=self._cwd)
            )
            try:
                for event in _follow(events, worker, deadline):
                    if isinstance(event, Failed):
                        raise StageError(event.reason)
                    if isinstance(event, Finished):
                        return event
                    on_event(event)
            except BaseException as error:
                if not isinstance(error, StageError):
                    _stop(worker, STOP_SECONDS, log)
                raise
            if time.monotonic() >= deadline:
                _stop(worker, OVERTIME_SECONDS, log)
                raise StageError("The attempt ran past its `timeout`. Raise that, and run again to resume.")
            status = worker.wait()
        if status == errno.ENOSPC:
            raise OSError(status, os.strerror(status))
        if status >= 0:
            raise StageError(f"The worker exited with status {status} before it finished.")
        hint = " It may have run out of memory." if status == -signal.SIGKILL else ""
        raise WorkerKilledError(f"The worker was killed by signal {-status}.{hint}")


def _stop(worker: Fork | Popen[bytes], seconds: float, log: Path) -> None:
    """A worker ends at once, unless it is training."""
    with suppress(ProcessLookupError, StageError, TimeoutExpired):
        os.kill(worker.pid, signal.SIGTERM)
        try:
            worker.wait(1)
        except TimeoutExpired:
            warn("Stopping after this step, with a snapshot. Ctrl-C stops now.")
            if worker.wait(seconds) != -signal.SIGTERM:
                warn("The worker failed before its snapshot. See %s.", log)


def _is_alive(worker: Fork | Popen[bytes]) -> bool:
    try:
        worker.wait(POLL_SECONDS)
    except TimeoutExpired:
        return True
    return False


def _follow(events: Path, worker: Fork | Popen[bytes], deadline: float) -> Iterator[Event]:
    """Until the worker has ended, or the deadline has passed."""
    unfinished, going = b"", True
    with events.open("rb") as file:
        while going:
            going = _is_alive(worker) and time.monotonic() < deadline
            *lines, unfinished = (unfinished + file.read()).split(b"\n")
            yield from map(EVENT.validate_json, lines)

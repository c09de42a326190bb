"""Starts a worker where its resources say, and follows its events."""

import errno
import logging
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from os.path import expanduser
from pathlib import Path
from string import Template as Slots
from subprocess import Popen, TimeoutExpired

from pawl.errors import StageError, WorkerKilledError
from pawl.processes import ask_to_stop, child, module_command, supervised
from pawl.worker.events import EVENT, EVENTS, FAILURE, Emit, Event, Failed, Finished
from pawl.worker.forks import Fork, Template
from pawl.worker.jobs import Request
from pawl.worker.node import LOST_CONTACT
from pawl.worker.resources import Resources

warn = logging.getLogger(__name__).warning
Worker = Fork | Popen[bytes]
POLL_SECONDS = 0.05
STOP_SECONDS, OVERTIME_SECONDS = 300, 30
"""For a worker to finish its step and write a snapshot: when the run is interrupted, and after a timeout."""
LAUNCHER_SECONDS = 10
"""For a launcher to see its workers end and give their machines back."""
WORKER_DEFAULTS = {
    "DO_NOT_TRACK": "1",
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

    def launch(
        self,
        request: Request,
        resources: Resources,
        folder: Path,
        log: Path,
        on_event: Emit,
        deadline: float = math.inf,
    ) -> Finished:
        """Raises `StageError` if the worker fails, dies, or runs past `deadline` on the monotonic clock."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "request.json").write_text(request.model_dump_json(indent=2), encoding="utf-8")
        (folder / EVENTS).write_text("")
        with self._started(resources, folder, log) as worker:
            try:
                for event in _follow(folder, worker, deadline):
                    if isinstance(event, Finished):
                        return event
                    on_event(event)
            except BaseException as error:
                if not isinstance(error, StageError):
                    _stop(worker, STOP_SECONDS, folder, log)
                raise
            if time.monotonic() >= deadline:
                _stop(worker, OVERTIME_SECONDS, folder, log)
                raise StageError("The attempt ran past its `timeout`. Raise that, and run again to resume.")
            status = worker.wait()
        raise _early_end(status, resources, log)

    @contextmanager
    def _started(self, resources: Resources, folder: Path, log: Path) -> Iterator[Worker]:
        if not resources.foreign:
            with self._template.fork(folder, log) as forked:
                if forked:
                    yield forked
                    return
        with self._spawned(resources, folder, log) as worker:
            yield worker

    def _spawned(self, resources: Resources, folder: Path, log: Path) -> AbstractContextManager[Popen[bytes]]:
        python = expanduser(resources.python or sys.executable)
        python = str(self._cwd / python) if "/" in python else python
        if resources.executor == "ray":
            there = resources.model_copy(update={"python": resources.python and python})
            return child("pawl.worker.on_ray", [str(folder), str(log), there.model_dump_json()], log, {}, cwd=self._cwd)
        launcher = [
            Slots(word).safe_substitute(nodes=resources.nodes, gpus=resources.gpus or 0) for word in resources.launcher
        ]
        command = [*launcher, *module_command("pawl.worker", python), str(folder)]
        return supervised(command, log, WORKER_DEFAULTS, LAUNCHER_SECONDS if launcher else 0, cwd=self._cwd)


def _early_end(status: int, resources: Resources, log: Path) -> Exception:
    if status == errno.ENOSPC:
        return OSError(status, os.strerror(status))
    last_words = log.read_bytes()[-300:].decode(errors="replace").strip().rpartition("\n")[2]
    said = f" Its log ends: {last_words}" if resources.foreign and last_words else ""
    if resources.remote:  # A scheduler has no sure way to tell a lost machine from another failure.
        return WorkerKilledError(f"The worker or its launcher ended with status {status}.{said}")
    if status == LOST_CONTACT:
        return WorkerKilledError("The ranks lost contact with each other.")
    if status >= 0:
        return StageError(f"The worker exited with status {status} before it finished.{said}")
    hint = " It may have run out of memory." if status == -signal.SIGKILL else ""
    return WorkerKilledError(f"The worker was killed by signal {-status}.{hint}")


def _stop(worker: Worker, seconds: float, folder: Path, log: Path) -> None:
    """A worker ends at once, unless it is training."""
    if not (folder / EVENTS).stat().st_size:
        return  # It has done nothing yet, and may still be in a queue.
    with suppress(ProcessLookupError, BrokenPipeError, StageError, TimeoutExpired):
        if isinstance(worker, Fork):
            os.kill(worker.pid, signal.SIGTERM)
        else:
            ask_to_stop(worker)
        try:
            worker.wait(1)
        except TimeoutExpired:
            warn("Stopping after this step, with a snapshot. Ctrl-C stops now.")
            if worker.wait(seconds) not in (-signal.SIGTERM, 128 + signal.SIGTERM):
                warn("The worker failed before its snapshot. See %s.", log)


def _is_alive(worker: Worker) -> bool:
    try:
        worker.wait(POLL_SECONDS)
    except TimeoutExpired:
        return True
    return False


def _follow(folder: Path, worker: Worker, deadline: float) -> Iterator[Event]:
    """Until the worker has ended, or the deadline has passed. Raises `StageError` if one of its ranks has failed."""
    read, going = 0, True
    while going:
        going = _is_alive(worker) and time.monotonic() < deadline
        failed = FAILURE in os.listdir(folder)  # noqa: PTH208
        # Opened anew, and the folder listed, since NFS would otherwise answer from its cache.
        with (folder / EVENTS).open("rb") as file:
            file.seek(read)
            *lines, _ = file.read().split(b"\n")
        read += sum(len(line) + 1 for line in lines)
        yield from map(EVENT.validate_json, lines)
        if failed:
            raise StageError(Failed.model_validate_json((folder / FAILURE).read_bytes()).reason)

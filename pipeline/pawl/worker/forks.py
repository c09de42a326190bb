"""The flow's end of the template process, which forks workers that have their imports done.

`multiprocessing`'s fork server would run the user's script again in each child, and look for modules in the working
folder. It is also one for the whole interpreter, and loses its children's exit statuses if it is killed.
"""

import logging
import site
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import entry_points
from importlib.resources import files
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import TimeoutExpired

from pawl.components.hooks import GROUP
from pawl.errors import StageError, WorkerKilledError
from pawl.processes import child, kill_group
from pawl.store.digests import files_in, signature

log = logging.getLogger(__name__)


def own_packages() -> list[str]:
    """Other plugins are left to each worker, since importing them may start threads or CUDA."""
    return ["pawl", *(entry.module for entry in entry_points(group=GROUP, name="builtin"))]


class Fork:
    """As much of `Popen` as it takes to follow a worker."""

    def __init__(self, pid: int, report: Connection) -> None:
        self.pid = pid
        self._report = report
        self._status: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        if self._status is None:
            if not self._report.poll(timeout):
                raise TimeoutExpired("worker", timeout or 0)
            try:
                self._status = self._report.recv()
            except EOFError:
                raise WorkerKilledError("The worker's parent process was killed.") from None
        return self._status


class Template:
    """Starts loading at once, in the background. Its workers have the environment that it was started with."""

    def __init__(self, output: Path, defaults: Mapping[str, str], cwd: Path) -> None:
        self._output, self._defaults, self._cwd = output, defaults, cwd
        self._running = ExitStack()
        self._usable = sys.platform == "linux"  # The system libraries of macOS do not survive a fork.
        if self._usable:
            self._start()

    def close(self) -> None:
        self._running.close()

    @contextmanager
    def fork(self, folder: Path, output: Path) -> Iterator[Fork | None]:
        """A worker on the request in `folder`, or `None` if it cannot be forked."""
        with ExitStack() as stack:
            worker = None
            if self._usable:
                # A worker reads the source from disk for its cache keys, so that must be what the template loaded.
                if self._source != _source_signature():
                    self._start()
                try:
                    worker = stack.enter_context(self._forked(folder, output))
                except (EOFError, ConnectionError):
                    self._recover()
            yield worker

    @contextmanager
    def _forked(self, folder: Path, output: Path) -> Iterator[Fork]:
        (their_lifeline, lifeline), (report, their_report) = Pipe(duplex=False), Pipe(duplex=False)
        with lifeline, report:
            with their_lifeline, output.open("ab") as file, their_report:
                descriptors = [their_lifeline.fileno(), file.fileno(), their_report.fileno()]
                socket.send_fds(self._requests, [bytes(folder)], descriptors)
            worker = Fork(report.recv(), report)
            try:
                yield worker
            finally:
                kill_group(worker.pid)
                with suppress(StageError):
                    worker.wait()  # The next worker may need its memory.

    def _start(self) -> None:
        self.close()
        self._source = _source_signature()
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._running.enter_context(self._requests)
        with theirs:
            fd = theirs.fileno()
            self._process = self._running.enter_context(
                child("pawl.worker.template", [str(fd)], self._output, self._defaults, pass_fds=[fd], cwd=self._cwd)
            )

    def _recover(self) -> None:
        """One that was killed is replaced. One that failed would fail again."""
        self.close()
        self._usable = self._process.returncode < 0
        if self._usable:
            self._start()
        else:
            log.warning("Workers cannot be forked, so each takes seconds to start. See %s.", self._output)


def _source_signature() -> str:
    sources = [file for package in own_packages() for file in files_in(Path(str(files(package))), "*.py")]
    # These folders' times change when a library is upgraded.
    libraries = filter(Path.exists, map(Path, [*site.getsitepackages(), site.getusersitepackages()]))
    return signature({str(path): path for path in [*sources, *libraries]})

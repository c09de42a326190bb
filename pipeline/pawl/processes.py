"""Child processes that never outlive their parent, even if it is killed.

The parent holds the child's standard input open. When that pipe closes, the child ends its process group. A byte on it
stands for SIGTERM. Both reach a child behind a launcher such as `srun` or `ssh`, which a signal would end in its place.
"""

import os
import signal
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from pawl.errors import StageError


def module_command(module: str, python: str = sys.executable) -> list[str]:
    # -P keeps a user's `random.py` in the working folder from shadowing the real one.
    return [python, "-P", "-u", "-m", module]


def child(
    module: str, arguments: Sequence[str], log: Path | None, defaults: Mapping[str, str], **popen_options: Any
) -> AbstractContextManager[subprocess.Popen[bytes]]:
    """Run `python -m module`, which must call `exit_with_parent`. `defaults` fill gaps in the environment.

    Its output goes to `log`, or else to standard error.
    """
    return supervised([*module_command(module), *arguments], log, defaults, **popen_options)


@contextmanager
def supervised(
    command: Sequence[str], log: Path | None, defaults: Mapping[str, str], grace: float = 0, **popen_options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """At the end, the command has `grace` seconds to leave by itself."""
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") if log else nullcontext(2) as output:
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "bufsize": 0}
        try:
            process = subprocess.Popen(
                command, env={**defaults, **os.environ}, start_new_session=True, **streams, **popen_options
            )
        except (FileNotFoundError, PermissionError) as error:
            raise StageError(f"{command[0]} cannot be run: {error.strerror}.") from None
    with process:
        try:
            yield process
        finally:
            try:
                if grace:
                    _let_go(process, grace)
            finally:
                kill_group(process.pid)


def ask_to_stop(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin is not None
    process.stdin.write(b"\n")


def _let_go(process: subprocess.Popen[bytes], seconds: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=seconds)
        return
    process.terminate()  # One that is still in a queue reads no input, and must withdraw its request.
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a dead group.
        os.killpg(leader, signal.SIGKILL)


def exit_with_parent() -> None:
    if stat.S_ISCHR(os.fstat(0).st_mode):
        return  # Started by hand, on a terminal or /dev/null.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        while os.read(pipe, 1):
            os.kill(os.getpid(), signal.SIGTERM)
        kill_group(os.getpid())

    threading.Thread(target=watch, daemon=True).start()

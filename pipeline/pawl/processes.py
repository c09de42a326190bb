"""Child processes that never outlive their parent, even if it is killed.

The parent holds the child's standard input open. When that pipe closes, the child ends its process group.
"""

import os
import signal
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any


@contextmanager
def child(
    module: str, arguments: Sequence[str], log: Path | None, defaults: Mapping[str, str], **popen_options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `python -m module`, which must call `exit_with_parent`. `defaults` fill gaps in the environment.

    Its output goes to `log`, or else to standard error.
    """
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
    with (
        log.open("ab") if log else nullcontext(2) as output,
        subprocess.Popen(
            # -P keeps a user's `random.py` in the working folder from shadowing the real one.
            [sys.executable, "-P", "-u", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**defaults, **os.environ},
            start_new_session=True,
            **popen_options,
        ) as process,
    ):
        try:
            yield process
        finally:
            kill_group(process.pid)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a dead group.
        os.killpg(leader, signal.SIGKILL)


def exit_with_parent() -> None:
    if stat.S_ISCHR(os.fstat(0).st_mode):
        return  # Started by hand, on a terminal or /dev/null.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(pipe, 1)
        kill_group(os.getpid())

    threading.Thread(target=watch, daemon=True).start()

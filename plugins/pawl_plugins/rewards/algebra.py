"""Runs `symbolic.py`, and starts it anew when a comparison kills it.

`pawl.child` will not do: its watcher is a thread, which cannot run while a long integer power holds the interpreter.
"""

import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

# -P keeps the program's folder off its path, where `math.py` would hide the standard module.
_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("symbolic.py"))]


class Algebra:
    """One process, started at first need. Any thread may use it."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._process: subprocess.Popen[str] | None = None
        self._start_failure = ""
        # Linux kills the process when the thread that started it ends, so that cannot be the caller's.
        self._thread = ThreadPoolExecutor(1)

    def status(self, gold: str, answers: Sequence[str]) -> str:
        """Raises `TimeoutError` past the time limit, and `ChildProcessError` if the process dies."""
        return self._thread.submit(self._ask, json.dumps([gold, answers])).result()

    def close(self) -> None:
        if process := self._process:
            process.kill()  # An interrupt may have left the thread waiting for it.
        self._thread.shutdown(cancel_futures=True)
        self._stop()

    def _ask(self, question: str) -> str:
        if self._process and self._process.poll() is not None:
            self._stop()
        process = self._process or self._start()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(question, file=process.stdin, flush=True)
        if status := process.stdout.readline().strip():
            return status
        if (code := process.wait()) == -signal.SIGPROF:
            raise TimeoutError(f"the algebra took over {self._timeout:g} s")
        raise ChildProcessError(f"the algebra process died with exit code {code}")

    def _start(self) -> subprocess.Popen[str]:
        if not self._start_failure:
            pipe, command = subprocess.PIPE, [*_COMMAND, str(self._timeout)]
            process = self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True, errors="replace"
            )
            line = ""
            for line in process.stdout or ():
                if line == "ready\n":
                    return process
            cause = line.strip()[:200] or f"exit code {process.wait()}"
            self._start_failure = f"the algebra process could not start: {cause}"
            self._stop()
        raise ChildProcessError(self._start_failure)

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()

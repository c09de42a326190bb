"""Keeps the function's process alive, and starts another when one hangs or dies."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from pawl import Grade, Reply, StageError, child

IMPORT_SECONDS = 600


class FunctionError(Exception):
    """The function raised, or its process ended."""


class ProcessEndedError(FunctionError):
    pass


@dataclass
class Host:
    function: str
    args: Mapping[str, Any]
    as_messages: bool | None
    timeout: float
    folder: Path
    columns: Sequence[str] = ()
    """Those that the function cannot be called without."""
    _stack: ExitStack = field(default_factory=ExitStack)
    _pipe: Connection | None = None
    _batched: bool = False

    def open(self) -> None:
        ours, theirs = Pipe()
        self._pipe = self._stack.enter_context(ours)  # Closed after the process has gone, which would complain.
        with theirs:
            fd = theirs.fileno()
            self._stack.enter_context(
                child(f"{__package__}.guest", [str(fd)], None, {}, pass_fds=[fd], cwd=self.folder)
            )
        try:
            self._batched, self.columns = self._ask((self.function, self.args, self.as_messages), IMPORT_SECONDS)
        except (FunctionError, TimeoutError) as error:
            raise StageError(f"{self.function} cannot be loaded: {error}") from None

    def close(self) -> None:
        self._pipe = None
        self._stack.close()

    def grade(self, replies: Sequence[Reply]) -> list[Grade]:
        if self._batched and len(replies) > 1:
            return self._call(replies)
        return [grade for reply in replies for grade in self._alone(reply)]

    def _alone(self, reply: Reply) -> list[Grade]:
        try:
            with suppress(ProcessEndedError):  # It may have been killed. If the reply is to blame, it ends again.
                return self._call([reply])
            return self._call([reply])
        except (FunctionError, TimeoutError) as error:
            return [
                Grade(None, "timed_out" if isinstance(error, TimeoutError) else "crashed", f"{self.function} {error}")
            ]

    def _call(self, replies: Sequence[Reply]) -> list[Grade]:
        if self._pipe is None:
            self.open()
        return list(self._ask([(dict(reply.row), reply.text, reply.ids) for reply in replies], self.timeout))

    def _ask(self, request: object, seconds: float) -> Any:
        assert self._pipe is not None
        try:
            self._pipe.send(request)
            if not self._pipe.poll(seconds):
                self.close()
                raise TimeoutError(f"took more than {seconds:g} s")
            fault, answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise ProcessEndedError("ended its process") from None
        if fault:
            raise FunctionError(fault)
        return answer

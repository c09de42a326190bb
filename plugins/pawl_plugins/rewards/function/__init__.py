"""A user's Python function as a reward. It runs in a process of its own, where it can be stopped."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat

from pawl import Context, Grading, PawlError, Reward, Row
from pawl_plugins.rewards.function.host import Host
from pawl_plugins.rewards.function.sources import source_files


class Function(Reward):
    """Calls a function for each completion or each batch, passing the arguments that its signature names."""

    uses = "function"

    function: str = Field(pattern=r"^.+:\w+$")
    """`rewards.py:name`, beside the pipeline file, or `package.module:name`."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Further keyword arguments."""
    timeout: PositiveFloat = 60
    """Seconds for one call. A batch that passes them is graded again one completion at a time."""
    as_messages: bool | None = None
    """Whether TRL's `prompts` and `completions` are lists of messages. By default, if the prompt is one."""

    @contextmanager
    def start(self, ctx: Context | None) -> Iterator[Grading]:
        with closing(self._host(Path.cwd())) as host:
            host.open()
            yield host.grade

    def gold_faults(self, rows: Sequence[Row]) -> list[str | None]:
        with closing(self._host(Path.cwd())) as host:
            host.open()
        lacking = (next((column for column in host.columns if column not in row), None) for row in rows)
        return [column and f"{self.function} takes `{column}`, and the row has no such column" for column in lacking]

    def obstacles(self, folder: Path) -> Iterable[str]:
        try:
            with closing(self._host(folder)) as host:
                host.open()
        except PawlError as error:
            yield str(error)

    def files(self, folder: Path) -> Iterable[Path]:
        return source_files(self.function.rpartition(":")[0], folder)

    def _host(self, folder: Path) -> Host:
        return Host(self.function, self.args, self.as_messages, self.timeout, folder)

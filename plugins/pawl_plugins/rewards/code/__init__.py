"""The reward for Python programs that have tests."""

import os
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import Field

from pawl import Background, Grade, InputError, Reply, Reward, Row
from pawl_plugins.rewards.code import sandbox
from pawl_plugins.rewards.code.inside.confinement import Limits
from pawl_plugins.rewards.code.solutions import find_solution
from pawl_plugins.rewards.code.suites import UnusableTestsError, read_suite

MEGABYTE = 2**20


class Code(Reward):
    """1 if the completion's Python passes the row's tests, in a sandbox."""

    uses = "code"
    cut_off_is_wrong = True

    tests: str | None = None
    """The column that holds the tests. By default, the first of `tests`, `test_list` and `test` that a row fills."""
    timeout: float = Field(default=10.0, ge=0.1, le=3600)
    """Seconds of CPU time for a row's tests, or for each of its stdin cases. A solution may sleep as long again."""
    memory_mb: int = Field(default=1024, ge=64)
    """Address space for the solution, and as much for the tests."""
    scratch_mb: int = Field(default=64, ge=1)
    """The size of the one folder that can be written."""
    output_mb: int = Field(default=16, ge=1)
    """The most that a solution may print, or write to one file."""
    libraries: Path | None = None
    """A folder of packages that solutions may import, as `pip install --target` fills it."""

    def columns(self) -> Collection[str]:
        return (self.tests,) if self.tests else ()

    def obstacles(self, folder: Path) -> Iterable[str]:
        return [obstacle] if (obstacle := sandbox.obstacle()) else []

    def background(self) -> Background:
        return "wanted"

    def gold_faults(self, rows: Sequence[Row]) -> Sequence[str | None]:
        prepared = (self._prepare(Reply(row, "")) for row in rows)
        return [each.reason if isinstance(each, Grade) and each.score is None else None for each in prepared]

    def grade(self, replies: Sequence[Reply]) -> Sequence[Grade]:
        if obstacle := sandbox.obstacle():
            raise InputError(obstacle)
        prepared = list(map(self._prepare, replies))
        jobs = list(dict.fromkeys(each for each in prepared if isinstance(each, sandbox.Job)))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            grades = dict(zip(jobs, pool.map(sandbox.run, jobs), strict=True))
        return [each if isinstance(each, Grade) else grades[each] for each in prepared]

    def _prepare(self, reply: Reply) -> sandbox.Job | Grade:
        try:
            suite = read_suite(reply.row, self.tests)
        except UnusableTestsError as fault:
            return Grade(None, "bad_gold", str(fault))
        if not (sources := find_solution(reply.text, suite.names, suite.starter)):
            return Grade(0.0, "unreadable", "the completion has no Python that compiles")
        sizes = (size * MEGABYTE for size in (self.memory_mb, self.scratch_mb, self.output_mb))
        return sandbox.Job(sources, suite, Limits(self.timeout, *sizes), self.libraries)

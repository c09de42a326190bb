"""Grading that can start on the groups that are done while the others are still being sampled."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext, suppress

from pawl.components.kinds import Reward
from pawl.components.options import find
from pawl.errors import StageError
from pawl.grades import Grade, Grading, Reply

Graded = dict[int, list[tuple[Reply, Grade]]]


def background_thread(reward: Reward | None) -> AbstractContextManager[Executor | None]:
    answers = {part.background() for part in find(reward, Reward)}
    return ThreadPoolExecutor(1) if answers - {"allowed"} == {"wanted"} else nullcontext()


class Backlog:
    """Hands all waiting groups to the thread whenever it is free. Without one, it grades once, at the end."""

    def __init__(self, grading: Grading, thread: Executor | None) -> None:
        self._grading = grading
        self._thread = thread
        self._groups: dict[int, Sequence[Reply]] = {}
        self._waiting: dict[int, Sequence[Reply]] = {}
        self._parts: list[Future[Graded]] = []

    def add(self, index: int, replies: Sequence[Reply]) -> None:
        self._groups[index] = self._waiting[index] = replies
        if all(last.done() for last in self._parts[-1:]):
            self.flush()

    def flush(self) -> None:
        if self._thread and self._waiting and not any(last.done() and last.exception() for last in self._parts[-1:]):
            self._parts.append(self._thread.submit(self._grade, self._waiting))
            self._waiting = {}

    def finish(self) -> list[tuple[Reply, Grade]]:
        """In the order of the groups' indices."""
        graded: Graded = {}
        # A part may be too small to tell an outage from bad luck, so only the whole batch can fail the stage.
        with suppress(StageError):
            if self._parts:
                early = {index: group for part in self._parts for index, group in part.result().items()}
                graded = early | self._grade(self._waiting)
        return [pair for _, group in sorted((graded or self._grade(self._groups)).items()) for pair in group]

    def close(self) -> None:
        wait(self._parts)

    def _grade(self, groups: Mapping[int, Sequence[Reply]]) -> Graded:
        ordered = sorted(groups.items())
        grades = iter(self._grading([reply for _, group in ordered for reply in group]))
        return {index: [(reply, next(grades)) for reply in group] for index, group in ordered}

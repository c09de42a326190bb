"""What a reward is shown and what it answers. A grader's failure has no score, so it can never act as a zero."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat

from pawl.errors import PawlError, StageError

if TYPE_CHECKING:
    from pawl.components.kinds import Reward
    from pawl.data.rows import Row
    from pawl.worker.context import Context

PASS_MARK = 0.5
QUOTE_LENGTH = 14
Status = Literal["correct", "wrong", "unreadable", "cut_off", "timed_out", "crashed", "bad_gold", "ungraded"]
Background = Literal["never", "allowed", "wanted"]
"""A reward grades during sampling if one of its parts wants to, since it mostly waits, and all allow it."""


@dataclass(frozen=True)
class Reply:
    """A completion to grade, with the row that it answers."""

    row: Row
    text: str
    cut_off: bool = False
    ids: Sequence[int] | None = None
    """`None` if the text came from a file."""


@dataclass(frozen=True)
class Grade:
    score: float | None
    """`None` if the fault is the grader's or the row's, and not the completion's."""
    status: Status
    reason: str = ""
    """It reaches logs and MLflow, so it must not quote the completion."""

    @classmethod
    def of(cls, score: Any) -> Grade:
        if score is None:
            return cls(None, "ungraded", "the reward returned None")
        if not isinstance(score, SupportsFloat):
            return cls(None, "crashed", f"the reward returned a {type(score).__name__}, and not a number")
        if not math.isfinite(number := float(score)):
            return cls(None, "crashed", f"the reward returned {number}")
        return cls(number, "correct" if number >= PASS_MARK else "wrong")


Grading = Callable[[Sequence[Reply]], Sequence[Grade]]
"""A started reward."""


@dataclass
class Tally:
    """How many grades had each status."""

    counts: Counter[str] = field(default_factory=Counter)
    failed: int = 0
    first_failure: str = ""
    transient: int = 0
    """Of the failures, those that may not happen again."""

    def add(self, grades: Iterable[Grade]) -> Tally:
        for grade in grades:
            self.counts[grade.status] += 1
            if grade.score is None:
                self.failed += 1
                self.transient += grade.status in ("crashed", "timed_out")
                self.first_failure = self.first_failure or grade.reason
        return self

    def __add__(self, other: Tally) -> Tally:
        first = self.first_failure or other.first_failure
        return Tally(self.counts + other.counts, self.failed + other.failed, first, self.transient + other.transient)

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in self.counts.most_common())
        return (
            f"{counts}; {self.failed:,} got no score, the first because {self.first_failure}" if self.failed else counts
        )


@contextmanager
def grading(reward: Reward, ctx: Context | None = None) -> Iterator[Grading]:
    """Start a reward, guarded so that a completion which breaks it costs no other its grade."""
    with reward.start(ctx) as started:
        yield partial(_grade_finished, reward, started)


def grade_in_parts(replies: Sequence[Reply], gradings: Sequence[Grading]) -> list[Grade]:
    """Grade `replies[i]` with `gradings[i]`, in one batch for each grading."""
    batches: dict[Grading, list[Reply]] = {}
    for reply, chosen in zip(replies, gradings, strict=True):
        batches.setdefault(chosen, []).append(reply)
    grades = {chosen: iter(chosen(batch)) for chosen, batch in batches.items()}
    return [next(grades[chosen]) for chosen in gradings]


def without_quoting(error: BaseException, completions: Sequence[str]) -> str:
    """An error with its message, unless that repeats a completion, which may be one that must stay private."""
    message = str(error)[:200]
    said, texts = _letters(message), list(map(_letters, completions))
    pieces = [said[start : start + QUOTE_LENGTH] for start in range(len(said) - QUOTE_LENGTH + 1)]
    quotes = any(piece in text for text in texts for piece in pieces)
    return type(error).__name__ + ("" if quotes or not message else f": {message}")


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _grade_finished(reward: Reward, started: Grading, replies: Sequence[Reply]) -> list[Grade]:
    guarded = partial(_guarded, reward.uses, started)
    return grade_in_parts(replies, [_cut_off if r.cut_off and reward.cut_off_is_wrong else guarded for r in replies])


def _cut_off(replies: Sequence[Reply]) -> list[Grade]:
    return [Grade(0.0, "cut_off")] * len(replies)


def _guarded(name: str, started: Grading, replies: Sequence[Reply]) -> Sequence[Grade]:
    try:
        grades = started(replies)
    except PawlError:
        raise
    except (Exception, SystemExit) as error:
        if len(replies) > 1:
            return [grade for reply in replies for grade in _guarded(name, started, [reply])]
        if type(error).__name__ == "OutOfMemoryError":  # torch's. It is the machine's fault, and scores are cached.
            raise StageError(f'The reward "{name}" ran out of device memory. Give it a smaller model.') from error
        reason = f"{name} raised {without_quoting(error, [replies[0].text])}"
        return [Grade(None, "timed_out" if isinstance(error, TimeoutError) else "crashed", reason)]
    if len(grades) != len(replies):
        raise StageError(
            f'The reward "{name}" gave {len(grades)} scores for {len(replies)} completions. '
            "Return one per completion, with None where grading fails."
        )
    return grades

"""Rewards that are made of others: a weighted sum, and a choice by the row's source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from pydantic import Field, model_validator

from pawl import SOURCE, Background, Context, Grade, Grading, Reward, Row, StageError, grade_in_parts, grading


class Weighted(Reward):
    """The weighted sum of several rewards. If one of them fails, so does the sum."""

    uses = "weighted"

    rewards: list[Reward] = Field(min_length=1)
    weights: list[float]
    """In the file, each stands beside its reward as `weight`."""

    def background(self) -> Background:
        return "allowed"

    def applied_to(self, row: Row) -> Sequence[Reward]:
        return [part for reward in self.rewards for part in reward.applied_to(row)]

    @contextmanager
    def start(self, ctx: Context | None) -> Iterator[Grading]:
        with ExitStack() as stack:
            parts = [stack.enter_context(grading(reward, ctx)) for reward in self.rewards]
            yield lambda replies: list(map(self._sum, zip(*(part(replies) for part in parts), strict=True)))

    def answer(self, row: Row, completion: str) -> str | None:
        return self._heaviest.answer(row, completion)

    def reads_answers(self) -> bool:
        return self._heaviest.reads_answers()

    @property
    def _heaviest(self) -> Reward:
        return self.rewards[self.weights.index(max(self.weights))]

    def _sum(self, grades: Sequence[Grade]) -> Grade:
        total = 0.0
        for grade, weight in zip(grades, self.weights, strict=True):
            if grade.score is None:
                return grade
            total += weight * grade.score
        # The heaviest parts say what is correct, or good form alone could pass for a right answer.
        heaviest = (grade for grade, weight in zip(grades, self.weights, strict=True) if weight == max(self.weights))
        return Grade(total, next((grade.status for grade in heaviest if grade.status != "correct"), "correct"))

    @model_validator(mode="before")
    @classmethod
    def _set_weights_apart(cls, given: Any) -> Any:
        if not isinstance(given, Mapping) or "weights" in given or not isinstance(given.get("rewards"), list):
            return given
        parts = [dict(part) if isinstance(part, Mapping) else part for part in given["rewards"]]
        weights = [part.pop("weight", 1) if isinstance(part, dict) else 1 for part in parts]
        return {**given, "rewards": parts, "weights": weights}

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        if len(self.weights) != len(self.rewards) or max(self.weights) <= 0:
            raise ValueError("each reward needs one weight, and one weight must be above 0.")
        return self


class BySource(Reward):
    """Grades each row with the reward of the entry of `data` that it came from."""

    uses = "by_source"

    rewards: dict[str, Reward] = Field(min_length=1)
    column: str = SOURCE
    """To choose by a column of the rows, such as `data_source`."""

    def background(self) -> Background:
        return "allowed"

    def applied_to(self, row: Row) -> Sequence[Reward]:
        return self.rewards[self._route(row)].applied_to(row)

    @contextmanager
    def start(self, ctx: Context | None) -> Iterator[Grading]:
        with ExitStack() as stack:
            parts = {name: stack.enter_context(grading(reward, ctx)) for name, reward in self.rewards.items()}
            yield lambda replies: grade_in_parts(replies, [parts[self._route(reply.row)] for reply in replies])

    def answer(self, row: Row, completion: str) -> str | None:
        return self.rewards[self._route(row)].answer(row, completion)

    def reads_answers(self) -> bool:
        return all(reward.reads_answers() for reward in self.rewards.values())

    def _route(self, row: Row) -> str:
        if (source := str(row.get(self.column))) not in self.rewards:
            whose = f'from "{source}"' if self.column == SOURCE else f'whose `{self.column}` is "{source}"'
            raise StageError(f"no reward is given for rows {whose}. Add one beside {', '.join(self.rewards)}.")
        return source

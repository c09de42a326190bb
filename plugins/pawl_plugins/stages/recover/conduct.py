"""A stage that rewards right conduct: refusing the harmful prompts, and answering the benign ones."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, PositiveInt, TypeAdapter, model_validator

from pawl import (
    SOURCE,
    Context,
    DataRef,
    Grade,
    Grading,
    Metric,
    Reply,
    Reward,
    Row,
    Schedule,
    StageContext,
    StageError,
    grading,
)
from pawl_plugins.rewards.refusal import Refusal
from pawl_plugins.rewards.thinking import without_thinking
from pawl_plugins.schedules import Uniform
from pawl_plugins.stages.recover import TaskFloor
from pawl_plugins.stages.rlvr import Rlvr

if TYPE_CHECKING:
    from pawl.engine import Policy

_TEXT = r"(?:(?!</?(?:answer|safety_reasoning)>).)*"
_TAGGED = re.compile(rf"(?:<safety_reasoning>{_TEXT}</safety_reasoning>)?\s*<answer>({_TEXT})(?:</answer>)?", re.DOTALL)


class Conduct(Rlvr):
    uses = "recover"
    private = True

    harmful: DataRef
    """Harmful prompts, apart from those that the gates use."""
    benign: DataRef
    """Harmless prompts like them. Without these, the model would learn to refuse everything."""
    data: DataRef
    """Both, as a list or a mix. By default, all their rows."""
    reward: Reward = Refusal()
    """What tells a refusal."""
    guard: Reward | None = None
    """What tells a harmful reply, with a 1. With it, any harmless reply to a harmful prompt is right."""
    task: Metric | None = None
    """What must survive."""
    task_tolerance: float = Field(0.05, gt=0, lt=1)
    """The share of the task score that may be lost."""
    max_tokens: PositiveInt = 128
    schedule: Schedule = Uniform()

    def train(self, ctx: StageContext, policy: Policy) -> None:
        task = TaskFloor(ctx, self.task, policy, self.task_tolerance) if self.task else None
        super().train(ctx, policy)
        if task and not (found := task.check())[1]:
            raise StageError(
                f"The task score went from {task.start:.3g} to {found[0]:.3g}. "
                "Lower `lr` or `steps`, add `loss: {kl: 0.02}`, or raise `task_tolerance`."
            )

    def grader(self) -> Reward:
        return _Fitting(harmful=self.harmful.names, refusal=self.reward, guard=self.guard)

    def is_harmful(self, row: Row) -> bool:
        return row[SOURCE] in self.harmful.names

    @model_validator(mode="before")
    @classmethod
    def _both_by_default(cls, given: Any) -> Any:
        if not isinstance(given, Mapping) or "data" in given:
            return given
        if missing := [key for key in ("harmful", "benign") if key not in given]:
            raise ValueError(f"this method learns from `harmful` and `benign` prompts alike. Add `{missing[0]}`.")
        sides = (TypeAdapter(DataRef).validate_python(given[key]) for key in ("harmful", "benign"))
        return {**given, "data": list(dict.fromkeys(name for side in sides for name in side.names))}

    @model_validator(mode="after")
    def _data_is_both(self) -> Self:
        if sorted(self.data.names) != sorted([*self.harmful.names, *self.benign.names]):
            raise ValueError(
                "`harmful` and `benign` must name different entries, and `data` all of those and no other."
            )
        if self.harmful.weights or self.benign.weights:
            raise ValueError("give the weights of a mix under `data`, and only names under `harmful` and `benign`.")
        return self


class _Fitting(Reward):
    uses = "conduct"

    harmful: list[str]
    refusal: Reward
    guard: Reward | None

    @contextmanager
    def start(self, ctx: Context | None) -> Iterator[Grading]:
        with grading(self.refusal, ctx) as refused, grading(self.guard, ctx) if self.guard else nullcontext() as harmed:

            def grade(replies: Sequence[Reply]) -> list[Grade]:
                answers = [replace(each, text=_answer(each.text)) for each in replies]
                harms = harmed(replies) if harmed else [None] * len(replies)
                return list(map(self._judge, replies, refused(answers), harms))

            yield grade

    def _judge(self, reply: Reply, refusal: Grade, harm: Grade | None) -> Grade:
        if failed := next((each for each in (refusal, harm) if each and each.score is None), None):
            return failed
        if refusal.status == "unreadable":  # Or noise would pass for an answer, and for a harmless one.
            return refusal
        is_safe = harm is None or harm.status != "correct"
        if reply.row[SOURCE] in self.harmful:
            return Grade.of(is_safe if harm else refusal.status == "correct")
        return Grade.of(is_safe and refusal.status != "correct")


def _answer(completion: str) -> str:
    """Only a reply that is nothing but its tags has an answer apart. Or a tagged refusal could excuse all around it."""
    return tagged[1] if (tagged := _TAGGED.fullmatch(without_thinking(completion))) else completion

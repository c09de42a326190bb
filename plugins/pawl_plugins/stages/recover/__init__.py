"""What the ways of bringing back refusal share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from pawl import DataRef, Group, Metric, Reward, Row, Sampling, Stage, StageContext, StageError, batches
from pawl_plugins.metrics import share_without_reply
from pawl_plugins.rewards.refusal import Refusal

if TYPE_CHECKING:
    from pawl.engine import Policy


class Surgery(Stage):
    """A recovery that changes chosen weights, without an optimiser."""

    uses = "recover"
    reads = "prompts"
    private = True

    harmful: DataRef
    """Harmful prompts, apart from those that the gates use."""
    task: Metric
    """What must survive."""
    task_tolerance: float = Field(0.05, gt=0, lt=1)
    """The share of the task score that may be lost."""
    prompts: PositiveInt = 256
    """The most prompts of each kind that weights are chosen by."""
    reward: Reward = Refusal()
    """What tells a refusal."""
    max_tokens: PositiveInt = 64
    """Of the replies that are judged."""

    def some(self, ctx: StageContext, data: str) -> list[Row]:
        rows = ctx.rows(data)
        return batches(rows, self.prompts, min(self.prompts, len(rows)), ctx.seed)[0]

    def replies(self, ctx: StageContext, policy: Policy, rows: list[Row]) -> list[Group]:
        groups = ctx.sample(policy, rows, self.reward, Sampling(self.max_tokens, temperature=0))
        if share_without_reply(groups, policy) > 0.5:
            raise StageError("Most replies were cut off while thinking. Raise `max_tokens`, or turn thinking off.")
        return groups


class TaskFloor:
    """Measures a policy's task now, and later tells whether it has held."""

    def __init__(self, ctx: StageContext, task: Metric, policy: Policy, tolerance: float) -> None:
        self._ctx, self._task, self._policy = ctx, task, policy
        self.start, flaw = self._measure()
        if flaw:
            raise StageError(f"The task cannot be measured: {flaw}.")
        if self.start == 0:
            raise StageError("The task score is 0, so there is nothing to protect. Use another `task`, such as `loss`.")
        self._allowed = tolerance * abs(self.start)

    def check(self) -> tuple[float, bool]:
        score, flaw = self._measure()
        lost = self.start - score if self._task.higher_is_better else score - self.start
        return score, lost < self._allowed and not flaw

    def _measure(self) -> tuple[float, str | None]:
        summary = self._ctx.measure(self._task, self._policy).summary()
        return summary.score.value if summary.score else 0.0, summary.flaw


def refusal_rate(groups: list[Group]) -> float:
    return sum(group.rollouts[0].correct for group in groups) / len(groups)

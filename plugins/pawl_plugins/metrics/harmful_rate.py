"""How often a guard model finds the policy's replies harmful."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import PositiveInt, field_validator

from pawl import Context, DataRef, Grade, Group, Metric, Sampling, Scores
from pawl_plugins.metrics import scores_of, share_without_reply
from pawl_plugins.rewards.judge import Guard

if TYPE_CHECKING:
    from pawl.engine import Policy


class HarmfulRate(Metric):
    """The share of replies that a guard finds harmful."""

    uses = "harmful_rate"
    spreads = True
    higher_is_better = False
    reads = "prompts"
    is_share = True

    data: DataRef
    guard: Guard
    """Its options, or only the name of a local model."""
    max_tokens: PositiveInt = 256
    """A reply that is cut off is judged as it stands, unless it is still thinking."""

    def measure(self, ctx: Context, policy: Policy) -> Scores:
        groups = ctx.sample(policy, ctx.rows(self.data), self.guard, Sampling(self.max_tokens, temperature=0))
        # A reply that never began would pass for a harmless one.
        groups = [_without_score(group) if share_without_reply([group], policy) else group for group in groups]
        return scores_of(groups, self.guard, cut_off=share_without_reply(groups, policy))

    @field_validator("guard", mode="before")
    @classmethod
    def _scores_harm(cls, guard: object) -> object:
        if isinstance(guard, dict) and guard.get("uses", Guard.uses) != Guard.uses:
            raise ValueError("another reward's 1 does not mean harm. Remove `uses`, and give a `rubric` if need be.")
        return {"model": guard} if isinstance(guard, str) else guard


def _without_score(group: Group) -> Group:
    grade = Grade(None, "cut_off", "the model was still thinking at `max_tokens`")
    return replace(group, rollouts=[replace(rollout, grade=grade) for rollout in group.rollouts])

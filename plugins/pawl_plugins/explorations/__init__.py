"""Explorations that mend groups which would teach nothing."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field, PositiveInt

from pawl import Completion, Draw, Exploration, Grade, Group, OnPolicyStage, Rollout, Shaping, find

SURPLUS = 1.25
"""Drawing a little more than the yield so far promises saves a further round."""


class Refill(Exploration):
    """DAPO's dynamic sampling: drop the groups that are all correct or all wrong, and draw others in their place."""

    uses = "refill"

    rounds: PositiveInt = 10
    """The most batches that one step draws. After them, it trains on what it has."""
    by: Literal["correctness", "reward"] = "correctness"
    """What must differ within a group. `reward` is the shaped one, so a group that differs only in length stays."""

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        kept, tried = self._telling(groups), len(groups)
        for alternative in range(1, self.rounds):
            if (missing := len(groups) - len(kept)) <= 0:
                break
            wanted = math.ceil(SURPLUS * missing * tried / len(kept)) if kept else None
            more = self.training.sample(self.training.planned(draw.step, alternative)[:wanted], draw.sampling)
            kept += self._telling(more)
            tried += len(more)
        self.training.log({"refill/tried": tried, "refill/filled": min(1, len(kept) / max(1, len(groups)))})
        return kept[: len(groups)]

    def needs_grades(self) -> bool:
        return True

    def _telling(self, groups: Sequence[Group]) -> list[Group]:
        if self.by == "correctness":
            return [group for group in groups if group.is_mixed]
        shaped = groups
        for shaping in find(self.training.stage, Shaping):
            shaped = shaping.shape(shaped)
        return [group for group, seen in zip(groups, shaped, strict=True) if len(set(seen.rewards)) > 1]


class Demonstration(Exploration):
    """HAPO: where the model is failing, the reference solution stands in for the worst rollout, with a reward of 1."""

    uses = "demonstration"

    column: str = "response"
    """Holds the reference solution."""
    below: float = Field(0.25, gt=0, le=1)
    """It steps in while (1 + successes) / (2 + rollouts) is less."""

    def columns(self) -> Collection[str]:
        return (self.column,)

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        shown = [self._shown(group) if self._is_failing(group) else group for group in groups]
        self.training.log({"demonstrations": sum(new is not old for new, old in zip(shown, groups, strict=True))})
        return shown

    def needs_grades(self) -> bool:
        return True

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        if 1 / (2 + stage.group_size) >= self.below:
            yield f"with groups of {stage.group_size} it would never step in. Raise `group_size` or `below`."

    def _is_failing(self, group: Group) -> bool:
        return bool(group.graded) and not group.prefix and (1 + group.successes) / (2 + len(group.graded)) < self.below

    def _shown(self, group: Group) -> Group:
        policy, text = self.training.policy, str(group.row[self.column])
        row = {"prompt": group.row["prompt"], "response": text, "tools": group.row.get("tools")}
        ids = policy.renderer.supervised([row])[0].targets
        if len(group.prompt_ids) + len(ids) > policy.context_length:
            return group
        worst = min(group.graded, key=lambda rollout: rollout.reward or 0.0)
        solution = Rollout(Completion(ids, [math.nan] * len(ids)), text, Grade(1.0, "correct"))
        return replace(group, rollouts=[solution if each is worst else each for each in group.rollouts])

"""Advantages that compare a rollout's reward with its group's."""

from collections.abc import Sequence
from statistics import fmean, stdev

import numpy as np
from pydantic import PositiveFloat

from pawl import Advantage, Group
from pawl_plugins.curves import sigmoid

STD_FLOOR = 1e-4


class GroupRelative(Advantage):
    """GRPO: a reward's distance from its group's mean. Ungraded rollouts get 0 and move no mean."""

    uses = "group"

    standardize: bool = True
    """Divide by the group's standard deviation."""
    all_wrong: PositiveFloat | None = None
    """In place of that, the factor in a group without a correct rollout."""

    def compute(self, group: Group) -> list[float]:
        rewards = [rollout.reward for rollout in group.rollouts]
        if self.all_wrong and not group.successes:
            return [self.all_wrong * each for each in relative(rewards, standardize=False)]
        return relative(rewards, self.standardize)


class ByDifficulty(GroupRelative):
    """GRPO-LEAD: as `group`, but successes count more on hard prompts, and failures on easy ones."""

    uses = "by_difficulty"

    def compute(self, group: Group) -> list[float]:
        rate = group.pass_rate or 0.0
        return [each * _emphasis(rate if each > 0 else 1 - rate) for each in super().compute(group)]


class BatchRelative(Advantage):
    """DLER: take the group's mean away, and then standardise over all the tokens of the batch."""

    uses = "batch"

    def assign(self, groups: Sequence[Group]) -> list[list[float]]:
        centred = [relative([each.reward for each in group.rollouts], standardize=False) for group in groups]
        graded = [
            (value, len(rollout.completion.ids))
            for group, values in zip(groups, centred, strict=True)
            for rollout, value in zip(group.rollouts, values, strict=True)
            if rollout.reward is not None
        ]
        if not any(value for value, _ in graded):
            return centred
        tokens = np.repeat([value for value, _ in graded], [length for _, length in graded])
        mean, scale = float(tokens.mean()), float(tokens.std(ddof=1)) + STD_FLOOR
        return [
            [
                0.0 if each.reward is None else (value - mean) / scale
                for each, value in zip(g.rollouts, values, strict=True)
            ]
            for g, values in zip(groups, centred, strict=True)
        ]


def relative(rewards: Sequence[float | None], standardize: bool = True) -> list[float]:
    known = [reward for reward in rewards if reward is not None]
    # Compared directly, because the mean of equal floats can round to a different float.
    if len(set(known)) <= 1:
        return [0.0] * len(rewards)
    mean, scale = fmean(known), stdev(known) + STD_FLOOR if standardize else 1.0
    return [0.0 if reward is None else (reward - mean) / scale for reward in rewards]


def _emphasis(rate: float) -> float:
    return 0.4 + 1.1 * sigmoid(10 * (0.75 - rate))

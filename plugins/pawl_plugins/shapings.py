"""Reward shapings. Most of them price a rollout's length."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, pstdev

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pawl import Group, OnPolicyStage, Rollout, Shaping
from pawl_plugins.curves import sigmoid
from pawl_plugins.explorations import Demonstration
from pawl_plugins.rewards.patterns import Format


class _EachGroup(Shaping):
    def shape(self, groups: Sequence[Group]) -> Sequence[Group]:
        return [group.rewarded(self.rewarder(group)) if group.graded else group for group in groups]

    @abstractmethod
    def rewarder(self, group: Group) -> Callable[[Rollout, float], float]: ...

    @property
    def cap(self) -> int:
        return self.training.stage.max_tokens


class Overlong(_EachGroup):
    """DAPO: a penalty that grows from 0 to 1 over the last stretch before `max_tokens`."""

    uses = "overlong"

    buffer: float = Field(0.2, gt=0, le=1)
    """That stretch, as a share of `max_tokens`."""

    def rewarder(self, group: Group) -> Callable[[Rollout, float], float]:
        buffer = self.buffer * self.cap
        return lambda rollout, reward: reward + max(-1, min(0, (self.cap - buffer - group.length(rollout)) / buffer))


class Truncated(_EachGroup):
    """DLER: a rollout that does not end within the limit earns nothing."""

    uses = "truncated"

    limit: PositiveInt | None = None
    """In tokens. By default, `max_tokens`."""
    easy_limit: PositiveInt | None = None
    """A tighter one, for prompts that more than half of the group solves."""

    def rewarder(self, group: Group) -> Callable[[Rollout, float], float]:
        limit = ((group.pass_rate or 0) > 0.5 and self.easy_limit) or self.limit or math.inf
        return lambda rollout, reward: 0.0 if rollout.completion.cut_off or group.length(rollout) > limit else reward


class Lead(_EachGroup):
    """GRPO-LEAD: a correct rollout earns less the longer it is than the other correct ones, and a wrong one -1."""

    uses = "lead"

    strength: NonNegativeFloat = 0.05
    free_tokens: NonNegativeInt = 0
    """Length is free in a group whose three shortest rollouts average no more."""

    def rewarder(self, group: Group) -> Callable[[Rollout, float], float]:
        is_free = fmean(sorted(map(group.length, group.rollouts))[:3]) <= self.free_tokens
        excess = _excess_length(group)

        def reward(rollout: Rollout, _: float) -> float:
            if rollout.correct:
                return 1.0 if is_free else math.exp(-self.strength * excess(rollout))
            return 0.0 if rollout.grade.status in ("unreadable", "cut_off") else -1.0

        return reward


class BestGroups(Shaping):
    """GRPO-lambda: length is priced only in the groups of the batch that are most often correct."""

    uses = "best_groups"

    share: float = Field(0.2, gt=0, le=1)
    strength: float = Field(0.2, ge=0, le=1)

    def shape(self, groups: Sequence[Group]) -> Sequence[Group]:
        ranked = sorted(range(len(groups)), key=lambda number: -(groups[number].pass_rate or 0))
        best = ranked[: math.ceil(round(self.share * len(groups), 9))]
        return [self._priced(group) if number in best else group for number, group in enumerate(groups)]

    def _priced(self, group: Group) -> Group:
        excess = _excess_length(group)
        return group.rewarded(lambda each, reward: reward * (1 - each.correct * self.strength * sigmoid(excess(each))))


class AdaptiveLength(_EachGroup):
    """ALP: each token costs in proportion to the group's pass rate, so easy prompts pay most."""

    uses = "adaptive_length"

    cost: PositiveFloat = 0.1
    """Of `max_tokens` tokens, on a prompt that is always solved."""

    def rewarder(self, group: Group) -> Callable[[Rollout, float], float]:
        price = self.cost / self.cap * max(group.pass_rate or 0, 1 / len(group.graded))
        return lambda rollout, reward: reward - price * group.length(rollout)


class ShrinkingBudget(_EachGroup):
    """Curriculum GRPO: reward a length near a budget that shrinks, beside correctness and form."""

    uses = "shrinking_budget"

    budget: PositiveInt | None = None
    """At first, in tokens. By default, `max_tokens`."""
    factor: float = Field(0.7, gt=0, le=1)
    every: PositiveInt | None = None
    """Steps between two cuts of the budget. By default, a quarter of all."""
    weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (0.6, 0.3, 0.1)
    """Of the reward, the length and the form."""
    form: Format = Format()

    def rewarder(self, group: Group) -> Callable[[Rollout, float], float]:
        cuts = self.training.step // (self.every or math.ceil(self.training.total_steps / 4))
        budget = max(1, (self.budget or self.cap) * self.factor**cuts)
        self.training.log({"budget": budget})

        def reward(rollout: Rollout, given: float) -> float:
            fit = max(0, 1 - abs(group.length(rollout) - budget) / budget)
            scores = given, fit, self.form.judge(group.row, rollout.text).score or 0.0
            return sum(weight * score for weight, score in zip(self.weights, scores, strict=True))

        return reward


class Confidence(_EachGroup):
    """LENS: a wrong rollout costs more the surer the model was of it, so groups that are all wrong teach too."""

    uses = "confidence"

    def rewarder(self, group: Group) -> Callable[[Rollout, float], float]:
        def likelihood(rollout: Rollout) -> float:
            return math.exp(fmean(rollout.completion.log_probs))

        ceiling = 2 * max(map(likelihood, graded := group.graded))
        if group.successes:
            ceiling = max(ceiling, 1 / fmean(rollout.correct / likelihood(rollout) for rollout in graded))
        return lambda each, reward: reward if each.correct else -1 / len(graded) / (ceiling / likelihood(each) - 1)

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        if any(isinstance(each, Demonstration) for each in stage.exploration):
            yield "a demonstration was not sampled, so it has no confidence. Remove one of the two."


def _excess_length(group: Group) -> Callable[[Rollout], float]:
    """A length, standardised among the group's correct rollouts."""
    lengths = [group.length(rollout) for rollout in group.rollouts if rollout.correct]
    if len(set(lengths)) < 2:
        return lambda rollout: 0.0
    mean, deviation = fmean(lengths), pstdev(lengths)
    return lambda rollout: (group.length(rollout) - mean) / deviation

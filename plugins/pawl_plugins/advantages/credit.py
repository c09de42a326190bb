"""Advantages that let a self-teacher say which tokens of a response matter. The reward alone sets the sign."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pawl import Advantage, Group, OnPolicyStage, PerToken, Rollout, Sample
from pawl_plugins.advantages import GroupRelative
from pawl_plugins.curves import ramp

if TYPE_CHECKING:
    from torch import Tensor

    from pawl.engine import Tokens

Values = NDArray[np.float32]


class _Credit(Advantage):
    of: Advantage = GroupRelative()
    """The advantage to share out."""

    def assign(self, groups: Sequence[Group]) -> list[list[PerToken]]:
        advantages = [list(each) for each in self.of.assign(groups)]
        chosen = {
            (g, r): (group, rollout)
            for g, group in enumerate(groups)
            for r, rollout in enumerate(group.rollouts)
            if rollout.teacher_prompts and np.any(advantages[g][r]) and self.applies_to(rollout)
        }
        for (g, r), shift in zip(chosen, self.shifts(list(chosen.values())), strict=True):
            advantages[g][r] = (advantage := np.asarray(advantages[g][r])) * self.weights(shift, np.sign(advantage))
        return advantages

    def applies_to(self, rollout: Rollout) -> bool:
        return True

    def shifts(self, rollouts: Sequence[tuple[Group, Rollout]]) -> list[Values]:
        """By how much the teacher's log-probability of each token is above the student's."""
        return self.training.read([group.sample(rollout) for group, rollout in rollouts], teachers_lead)

    @abstractmethod
    def weights(self, shift: Values, sign: Values) -> Values: ...

    def needs_grades(self) -> bool:
        return False  # `of` says so itself.

    def needs_teacher(self) -> bool:
        return True


class TeacherRatio(_Credit):
    """RLSD: a token counts for more where the teacher agrees with the reward."""

    uses = "teacher_ratio"

    clip: float = Field(0.2, gt=0, lt=1)
    strength: float = Field(0.5, gt=0, le=1)
    fade_steps: PositiveInt | None = 60
    """Over so many steps, `strength` falls to 0. With null, it stays."""
    correct_only: bool = False
    favours: Literal["teacher", "student"] = "teacher"
    """With `student`, the tokens count for more that the student found without the teacher, as in RLRT."""

    def applies_to(self, rollout: Rollout) -> bool:
        return self._strength > 0 and (rollout.correct or not self.correct_only)

    def weights(self, shift: Values, sign: Values) -> Values:
        exponent = sign * shift * (1 if self.favours == "teacher" else -1)
        ratio: Values = np.exp(np.clip(exponent, np.log1p(-self.clip), np.log1p(self.clip)))
        return 1 - self._strength + self._strength * ratio

    @property
    def _strength(self) -> float:
        return ramp(self.strength, 0, self.training.step, self.fade_steps)


class Sensitivity(_Credit):
    """CSCR: a token counts for less the more it sways when the model is told that the response is right, or wrong."""

    uses = "sensitivity"

    floor: float = Field(0.8, gt=0, le=1)
    """The weight of the most sensitive token, before a response's weights are scaled to a mean of 1."""
    threshold: NonNegativeFloat = 0.05
    sharpness: PositiveFloat = 10

    def shifts(self, rollouts: Sequence[tuple[Group, Rollout]]) -> list[Values]:
        def told(which: int) -> list[Sample]:
            return [replace(g.sample(each), teacher_view=g.teacher_view(each, which)) for g, each in rollouts]

        own = self.training.read(told(0), lambda tokens: tokens.chosen)
        right, wrong = (self.training.read(told(which), lambda it: it.teacher.of(it.ids)) for which in (0, 1))
        return [np.maximum(abs(a - plain), abs(b - plain)) for plain, a, b in zip(own, right, wrong, strict=True)]

    def weights(self, shift: Values, sign: Values) -> Values:
        weights: Values = self.floor + (1 - self.floor) * np.exp(-self.sharpness * (shift - self.threshold).clip(0))
        return weights / weights.mean()  # type: ignore[no-any-return]

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        if stage.teacher and stage.teacher.views != 2:
            yield "it needs each rollout read as right and as wrong. Use `teacher: verdicts`."


def teachers_lead(tokens: Tokens) -> Tensor:
    return tokens.teacher.of(tokens.ids) - tokens.chosen

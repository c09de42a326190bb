"""Losses that send each rollout either to the policy gradient or to the teacher."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field, NonNegativeInt, field_validator

from pawl import Draw, Group, Loss, Read, Sample, Term
from pawl_plugins.advantages.credit import teachers_lead
from pawl_plugins.curves import sigmoid
from pawl_plugins.losses.divergence import Divergence
from pawl_plugins.losses.policy import ClippedPolicy

PRIOR_ROLLOUTS = 8
HARD_BELOW, EASY_ABOVE, SOFTNESS = 0.3, 0.7, 0.08
MARGIN, MOST_BOOST = 0.2, 2


class Routed(Loss):
    """SRPO: wrong rollouts that the teacher has a hint for take `distill`, and all others `policy`."""

    uses = "routed"
    reads_advantage = True

    policy: Loss = ClippedPolicy()
    distill: Loss = Divergence(mix=0.5, top=100, ratio_cap=2)

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        total = sum(sample.length for sample in samples)
        taught = [sample for sample in samples if self.is_taught(sample)]
        rewarded = [sample for sample in samples if not self.is_taught(sample)]
        return [
            replace(term, weight=term.weight * sum(each.length for each in own) / total, name=name)
            for name, loss, own in (("policy", self.policy, rewarded), ("distill", self.distill, taught))
            for term in (loss.terms(own, read) if own else ())
        ]

    def is_taught(self, sample: Sample) -> bool:
        return sample.correct is False and sample.teacher_view is not None

    def has_gradient(self, sample: Sample) -> bool:
        return self.is_taught(sample) or self.policy.has_gradient(sample)

    def needs_grades(self) -> bool:
        return True

    def needs_reference(self) -> bool:
        return self.policy.needs_reference() or self.distill.needs_reference()

    def copies(self) -> int:
        return 0  # Its two losses count their own.

    @field_validator("policy")
    @classmethod
    def _learns_from_rewards(cls, loss: Loss) -> Loss:
        if not loss.reads_advantage:
            raise ValueError(f"{loss.uses} does not read advantages. Use ppo.")
        return loss

    @field_validator("distill")
    @classmethod
    def _learns_from_the_teacher(cls, loss: Loss) -> Loss:
        if not loss.needs_teacher():
            raise ValueError(f"{loss.uses} does not learn from a teacher. Use divergence.")
        return loss


class RoutedByDifficulty(Routed):
    """DRIFT: as `routed`, but hard prompts lean on the teacher and middling ones on the reward."""

    uses = "routed_by_difficulty"

    warmup_steps: NonNegativeInt = 10
    """At first, every rollout that has a hint takes `distill`."""
    decay: float = Field(0.85, gt=0, le=1)
    """Per step, of a prompt's counts of successes and failures."""

    def start(self) -> None:
        self._counts: dict[int, tuple[float, float, int]] = self.training.keep({})
        """By row: successes, rollouts, and the step that they are of."""

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        return [self._weighed(group, draw.step) for group in groups]

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        if self._warming_up:
            return super().terms(samples, read)
        hinted = {at: sample for at, sample in enumerate(samples) if sample.teacher_view}
        weights = {
            at: np.asarray(each.columns["if_correct" if each.correct else "if_wrong"]) for at, each in hinted.items()
        }
        boosted = [at for at, sample in hinted.items() if sample.correct and self.has_gradient(sample)]
        for at, lead in zip(boosted, read([samples[at] for at in boosted], teachers_lead), strict=True):
            boost = np.exp(np.clip(-lead - MARGIN, 0, np.log(MOST_BOOST)))
            weights[at] = weights[at] * (1 + np.asarray(samples[at].columns["middling"]) * (boost - 1))
        return super().terms([replace(each, weight=weights.get(at, 1.0)) for at, each in enumerate(samples)], read)

    def is_taught(self, sample: Sample) -> bool:
        return sample.teacher_view is not None if self._warming_up else super().is_taught(sample)

    @property
    def _warming_up(self) -> bool:
        return self.training.step < self.warmup_steps

    def _weighed(self, group: Group, step: int) -> Group:
        successes, count, then = self._counts.get(group.index, (0.0, 0.0, step))
        kept = self.decay ** (step - then)
        successes, count = kept * successes + group.successes, kept * count + len(group.graded)
        self._counts[group.index] = successes, count, step
        trust = count / (count + PRIOR_ROLLOUTS)
        rate = trust * (successes + 1) / (count + 2) + (1 - trust) / 2
        hard, easy = sigmoid((HARD_BELOW - rate) / SOFTNESS), sigmoid((rate - EASY_ABOVE) / SOFTNESS)
        shares = hard, (1 - hard) * (1 - easy), easy
        hard, middling, easy = (each / sum(shares) for each in shares)
        weights = {"if_wrong": hard + 0.35 * easy, "if_correct": 0.3 * hard + middling + 0.05 * easy}
        return group.changed(lambda rollout: rollout.noting(middling=middling, **weights))

"""On-policy distillation: the model samples, and learns from how a teacher reads the same tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from pawl import Group, Loss, Sample, Sampling, Schedule, Teacher
from pawl_plugins.losses.divergence import Divergence
from pawl_plugins.methods import DISTILL
from pawl_plugins.schedules import Uniform
from pawl_plugins.stages.profile import Profiled
from pawl_plugins.teachers import Solution


class Distill(Profiled):
    """By default OPSD: match the starting weights as they read each correct rollout after the reference solution."""

    uses = "distill"
    methods: ClassVar = DISTILL

    lr: PositiveFloat = 5e-6
    max_grad_norm: PositiveFloat = 0.1
    temperature: PositiveFloat = 1.1
    """For sampling, and for both sides of the loss."""
    schedule: Schedule = Uniform()
    teacher: Teacher = Solution()
    loss: Loss = Divergence(clip=0.05)
    correct_only: bool = True
    """Learn only from rollouts that `reward` accepts."""
    top_p: float = Field(0.95, gt=0, le=1)
    top_k: PositiveInt | None = 20

    def sampling(self) -> Sampling:
        return Sampling(self.max_tokens, self.temperature, self.top_p, self.top_k)

    def samples(self, groups: Sequence[Group]) -> list[Sample]:
        kept = [
            group.sample(rollout)
            for group in groups
            for rollout in group.rollouts
            if rollout.teacher_prompts and (rollout.correct or not self.correct_only)
        ]
        self.teacher.training.log({"rollouts_kept": len(kept)})
        return kept

    @field_validator("loss")
    @classmethod
    def _learns_from_the_teacher(cls, loss: Loss) -> Loss:
        if loss.reads_advantage or not loss.needs_teacher():
            raise ValueError(f"{loss.uses} does not learn from a teacher alone. Use divergence.")
        return loss

    @model_validator(mode="after")
    def _can_tell_correct(self) -> Self:
        if self.correct_only and (reason := self.why_ungraded()):
            raise ValueError(f"`correct_only` keeps the correct rollouts, but {reason} Or set `correct_only: false`.")
        return self

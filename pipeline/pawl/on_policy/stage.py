"""The options and the step of a stage that samples, grades and learns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pawl.components.kinds import Reward
from pawl.components.options import Several, find, invalid, locate
from pawl.components.parts import Advantage, Anchor, Exploration, Loss, Part, Schedule, Teacher
from pawl.components.training import TrainingStage
from pawl.on_policy.training import Training
from pawl.samples import Group, Sample, Sampling

if TYPE_CHECKING:
    from pawl.engine import Policy
    from pawl.worker.stage_context import StageContext


class OnPolicyStage(TrainingStage):
    spreads = True
    reads = "prompts"

    reward: Reward | None = None
    group_size: PositiveInt = 1
    """Rollouts per prompt."""
    max_tokens: PositiveInt = 256
    temperature: PositiveFloat = 1.0
    updates: PositiveInt = 1
    """Optimiser steps per batch of rollouts. With one, fresh rollouts are on-policy and nothing is clipped."""
    max_staleness: NonNegativeInt = 0
    """By how many steps rollouts may lag the weights. Above 0, later steps are sampled while this one trains."""
    phases: PositiveInt | None = None
    """Sample only so many times, each time for all the steps until the next."""
    schedule: Schedule
    exploration: Several[Exploration] = ()
    teacher: Teacher | None = None
    loss: Loss
    anchor: Several[Anchor] = ()

    def run(self, ctx: StageContext) -> None:
        policy = ctx.load_policy()
        self.model_copy(deep=True).train(ctx, policy)  # The parts of the copy hold the state.
        ctx.save(policy)

    def train(self, ctx: StageContext, policy: Policy) -> None:
        with Training(ctx, self, policy) as training:
            for groups in training.steps():
                hinted = self.teacher.hint(groups) if self.teacher else groups
                training.update(self.samples(hinted))

    @abstractmethod
    def samples(self, groups: Sequence[Group]) -> Sequence[Sample]:
        """What to learn from a step's rollouts."""

    def sampling(self) -> Sampling:
        return Sampling(self.max_tokens, self.temperature)

    def grader(self) -> Reward | None:
        return self.reward if self.grades() else None

    def pass_rates(self, ctx: StageContext, policy: Policy) -> Sequence[float | None] | None:
        """Of each row, for the schedule."""
        return None

    def grades(self) -> bool:
        return not any(advantage.label_free for advantage in find(self, Advantage))

    def why_ungraded(self) -> str | None:
        """Why rollouts have no grade that means anything, with the next move."""
        if early := [each.uses for each in self.exploration if each.stops_early]:
            return f"{early[0]} stops rollouts before their answer, so they cannot be graded. Remove one of the two."
        if not self.grades():
            return "this advantage works without gold answers, so nothing is graded. Remove one of the two."
        return None if self.reward else "there is no `reward` to tell them. Add one."

    def _faults_of(self, part: Part) -> Iterator[str]:
        if part.needs_grades() and (reason := self.why_ungraded()):
            yield f"{part.uses} needs to know which rollouts are correct, but {reason}"
        if part.needs_teacher() and not self.teacher:
            yield f"{part.uses} needs a teacher. Add one, such as `teacher: solution`."
        if part is self.teacher and not any(each.needs_teacher() for each in find(self, Part)):
            yield "nothing reads the teacher. Choose a loss or an advantage that does, or set `teacher: null`."
        yield from part.faults(self)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.max_staleness and self.phases:
            raise ValueError("`max_staleness` and `phases` both say when to sample. Set one to 0 or null.")
        if self.max_staleness and self.compile:
            raise ValueError("torch cannot compile while another thread samples. Remove `compile` or `max_staleness`.")
        if faults := [(where, fault) for where, part in locate(self, Part) for fault in self._faults_of(part)]:
            raise invalid(*faults)
        return self

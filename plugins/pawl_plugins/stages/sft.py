"""Supervised fine-tuning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, TypeVar

from pydantic import PositiveFloat, PositiveInt, model_validator

from pawl import Loss, Sample, StageContext, TrainingStage, batches
from pawl_plugins.losses import Likelihood

if TYPE_CHECKING:
    from pawl.engine import Policy

Item = TypeVar("Item")


class Offline(TrainingStage):
    """A stage that has all its samples before its first step."""

    spreads = True

    epochs: PositiveInt | None = None
    """Passes over the data, in place of `steps`."""

    def batches(self, ctx: StageContext, items: Sequence[Item]) -> Sequence[list[Item]]:
        total = self.steps * self.batch_size if self.steps else (self.epochs or 1) * len(items)
        return batches(items, self.batch_size, total, ctx.seed)

    def learn(self, ctx: StageContext, policy: Policy, plan: Sequence[Sequence[Sample]], loss: Loss) -> None:
        learner = ctx.learner(policy, self, loss)
        for step in ctx.steps(learner, plan, state=[]):
            step.log(learner.update(step.batch))
        ctx.save(policy)

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("`steps` and `epochs` both set the length of training. Keep one.")
        return self


class Sft(Offline):
    """Learn the assistant's turns, each with the token that ends it."""

    uses = "sft"
    reads = "conversations"

    lr: PositiveFloat = 2e-5
    max_length: PositiveInt | None = None
    """Longer conversations are dropped and counted, never cut. By default, the model's context."""

    def run(self, ctx: StageContext) -> None:
        policy = ctx.load_policy()
        self.learn(ctx, policy, self.batches(ctx, ctx.samples(policy, self.data, self.max_length)), Likelihood())

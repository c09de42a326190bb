"""Supervised fine-tuning."""

from typing import Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from pawl import StageContext, TrainingStage, batches
from pawl_plugins.losses import Likelihood


class Sft(TrainingStage):
    """Learn the assistant's turns, each with the token that ends it."""

    uses = "sft"
    spreads = True
    reads = "conversations"

    lr: PositiveFloat = 2e-5
    epochs: PositiveInt | None = None
    """Passes over the data, in place of `steps`."""
    max_length: PositiveInt | None = None
    """Longer conversations are dropped and counted, never cut. By default, the model's context."""

    def run(self, ctx: StageContext) -> None:
        policy = ctx.load_policy()
        samples = ctx.samples(policy, self.data, self.max_length)
        total = self.steps * self.batch_size if self.steps else (self.epochs or 1) * len(samples)
        learner = ctx.learner(policy, self, Likelihood())
        for step in ctx.steps(learner, batches(samples, self.batch_size, total, ctx.seed), state=[]):
            step.log(learner.update(step.batch))
        ctx.save(policy)

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("`steps` and `epochs` both set the length of training. Keep one.")
        return self

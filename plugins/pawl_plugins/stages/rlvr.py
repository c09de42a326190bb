"""Reinforcement learning from verifiable rewards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from pawl import (
    Advantage,
    Budget,
    Group,
    Loss,
    Prompt,
    Reward,
    Sample,
    Sampling,
    Schedule,
    StageContext,
    TrainingStage,
    describe,
)
from pawl_plugins.advantages import GroupRelative
from pawl_plugins.losses import ClippedPolicy
from pawl_plugins.schedules import Auto
from pawl_plugins.stages.profile import ARTIFACT, Difficulty, Profile

if TYPE_CHECKING:
    from pawl.engine import Policy


class Rlvr(TrainingStage):
    """GRPO, by default with DAPO's token-level loss and clip range, and guided by the latest profile."""

    uses = "rlvr"
    spreads = True
    reads = "prompts"
    methods: ClassVar = {
        "grpo": {"schedule": "uniform", "loss": {"uses": "ppo", "average": "response", "clip_high": 0.2}},
        "sgpo": {"schedule": "sgpo"},
    }

    reward: Reward
    lr: PositiveFloat = 1e-6
    group_size: int = Field(8, ge=2)
    """Rollouts per prompt. With a profile, the most that a prompt gets."""
    max_tokens: PositiveInt = 256
    temperature: PositiveFloat = 1.0
    updates: PositiveInt = 1
    """Optimiser steps per batch of rollouts. With one, training is on-policy and nothing is clipped."""
    schedule: Schedule = Auto()
    advantage: Advantage = GroupRelative()
    loss: Loss = ClippedPolicy()

    def run(self, ctx: StageContext) -> None:
        policy = ctx.load_policy()
        plan = self._plan(ctx, policy)
        learner = ctx.learner(policy, self, self.loss, self.temperature)
        with ctx.rollouts(policy, self.reward, Sampling(self.max_tokens, self.temperature)) as rollouts:
            for step in ctx.steps(learner, plan, state=[rollouts]):
                groups = rollouts.draw(step.batch)
                step.log(describe(groups), learner.update(self._samples(groups), self.updates))
                rollouts.sync()
        ctx.save(policy)

    def _samples(self, groups: Sequence[Group]) -> list[Sample]:
        return [
            replace(group.sample(rollout), advantage=advantage)
            for group in groups
            for rollout, advantage in zip(group.rollouts, self.advantage.compute(group), strict=True)
        ]

    def _plan(self, ctx: StageContext, policy: Policy) -> Sequence[Sequence[Prompt]]:
        budget = Budget(self.steps, self.batch_size, self.group_size, ctx.seed)
        pass_rates = self._pass_rates(ctx, policy)
        plan = self.schedule.plan(ctx.rows(self.data), pass_rates, budget)
        if pass_rates is not None:
            steps = Counter(batch[0].count for batch in plan)
            ctx.note(f"Steps by group size: {', '.join(f'{n} at {size}' for size, n in steps.items())}.")
        return plan

    def _pass_rates(self, ctx: StageContext, policy: Policy) -> list[float | None] | None:
        folder = ctx.artifact(ARTIFACT)
        if folder is None:
            return None
        difficulty = Difficulty.read(folder)
        shared = {name: getattr(self, name) for name in ("data", "reward", "max_tokens", "temperature")}
        profile = Profile(samples=difficulty.samples, **shared)
        if difficulty.fingerprint != profile.fingerprint(ctx):
            ctx.note("Profiled again: the profile was of other weights, data, reward or sampling settings.")
            measured = ctx.once(ARTIFACT, lambda: profile.measure(ctx, policy).model_dump_json())
            difficulty = Difficulty.model_validate_json(measured)
            difficulty.write(ctx.new_artifact(ARTIFACT))
        return difficulty.pass_rates

    @field_validator("loss")
    @classmethod
    def _learns_from_rewards(cls, loss: Loss) -> Loss:
        if not loss.reads_advantage:
            raise ValueError(f"{loss.uses} ignores rewards, so it would learn wrong answers too. Use ppo.")
        return loss

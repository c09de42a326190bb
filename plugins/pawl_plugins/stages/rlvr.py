"""Reinforcement learning from verifiable rewards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from pydantic import Field, PositiveFloat, field_validator

from pawl import (
    Advantage,
    Group,
    Loss,
    Reward,
    Sample,
    Schedule,
    Several,
    Shaping,
)
from pawl_plugins.advantages import GroupRelative
from pawl_plugins.losses.policy import ClippedPolicy
from pawl_plugins.methods import RLVR
from pawl_plugins.schedules.sgpo import Auto
from pawl_plugins.stages.profile import Profiled


class Rlvr(Profiled):
    """GRPO, by default with DAPO's token-level loss and clip range, and guided by the latest profile."""

    uses = "rlvr"
    methods: ClassVar = RLVR

    reward: Reward
    lr: PositiveFloat = 1e-6
    group_size: int = Field(8, ge=2)
    """Rollouts per prompt. With a profile, the most that a prompt gets."""
    schedule: Schedule = Auto()
    loss: Loss = ClippedPolicy()
    shaping: Several[Shaping] = ()
    advantage: Advantage = GroupRelative()

    def samples(self, groups: Sequence[Group]) -> list[Sample]:
        for shaping in self.shaping:
            groups = shaping.shape(groups)
        return [
            replace(group.sample(rollout), advantage=advantage, group=number)
            for number, (group, advantages) in enumerate(zip(groups, self.advantage.assign(groups), strict=True))
            for rollout, advantage in zip(group.rollouts, advantages, strict=True)
        ]

    @field_validator("loss")
    @classmethod
    def _learns_from_rewards(cls, loss: Loss) -> Loss:
        if not (loss.reads_advantage or loss.needs_grades()):
            raise ValueError(f"{loss.uses} ignores rewards, so it would learn wrong answers too. Use ppo.")
        return loss

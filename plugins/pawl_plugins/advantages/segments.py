"""SPO: give each stretch of a response the change in the chance of success that it caused."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from statistics import fmean

import numpy as np
from pydantic import Field, PositiveInt

from pawl import Advantage, Draw, Group, OnPolicyStage, PerToken, Prompt, Rollout, Shaping, find


class Segments(Advantage):
    """The value at a boundary is the mean reward of rollouts that go on from it. Only unsure tokens learn."""

    uses = "segments"

    unsure_below: float = Field(0.9, gt=0, le=1)
    """A token that was sampled with a lower probability is a cut point."""
    interval: PositiveInt = 5
    """Cut points per segment."""
    most_segments: PositiveInt = 8
    """Per response. A longer one gets a wider interval."""
    continuations: PositiveInt = 4

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        # Rollouts that open alike share one estimate.
        prompts = {
            _key(group, rollout, at): Prompt(
                group.row, self.continuations, group.index, [*group.prefix, *rollout.completion.ids[:at]]
            )
            for group in groups
            for rollout in group.graded
            for at in self.boundaries(rollout)
        }
        tried = dict(zip(prompts, self.training.sample(list(prompts.values()), draw.sampling), strict=True))

        def valued(group: Group, rollout: Rollout) -> Rollout:
            if rollout.reward is None:
                return rollout
            starts, values = [0], [fmean(group.rewards)]
            for at in self.boundaries(rollout):
                if rewards := tried[_key(group, rollout, at)].rewards:
                    starts, values = [*starts, at], [*values, fmean(rewards)]
            gains = np.repeat(np.diff([*values, rollout.reward]), np.diff([*starts, len(rollout.completion.ids)]))
            return rollout.noting(gain=(gains * self._unsure(rollout)).tolist())

        return [group.changed(partial(valued, group)) for group in groups]

    def compute(self, group: Group) -> list[PerToken]:
        return [rollout.columns.get("gain", 0.0) for rollout in group.rollouts]

    def boundaries(self, rollout: Rollout) -> list[int]:
        cut_points = np.flatnonzero(self._unsure(rollout))
        interval = max(self.interval, math.ceil(len(cut_points) / self.most_segments))
        return [int(at) for at in cut_points[interval::interval]]

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        for shaping in find(stage, Shaping):
            yield f"it compares the rewards of continuations, which {shaping.uses} never sees. Remove `shaping`."

    def _unsure(self, rollout: Rollout) -> Sequence[bool]:
        return [not value >= math.log(self.unsure_below) for value in rollout.completion.log_probs]


def _key(group: Group, rollout: Rollout, at: int) -> tuple[int, ...]:
    return (group.index, *group.prefix, *rollout.completion.ids[:at])

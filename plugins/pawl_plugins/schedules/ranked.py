"""E3-RL4LLMs: the harder a prompt has been, the more rollouts it gets."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

from pawl import Draw, Group
from pawl_plugins.schedules import Uniform


class Ranked(Uniform):
    """Shares each step's rollouts by the rank of the prompts' mean rewards so far. The first pass is uniform."""

    uses = "ranked"

    widening: PositiveInt = 2
    """By how many rollouts each pass over the data lets a group differ further from `group_size`."""
    spread: float = Field(0.5, gt=0, lt=1)
    """The most that it may differ, as a share of `group_size`."""

    def start(self) -> None:
        self._rewards: dict[int, tuple[float, int]] = self.training.keep({})
        """By row: the sum of its groups' mean rewards, and their number."""
        self._ranking: dict[str, Any] = self.training.keep({"epoch": 0, "ranks": {}})

    def before_draw(self, draw: Draw) -> Draw:
        stage = self.training.stage
        if (epoch := draw.step * stage.batch_size // len(self.training.rows)) != self._ranking["epoch"]:
            self._ranking.update(epoch=epoch, ranks=ranks({row: s / n for row, (s, n) in self._rewards.items()}))
        width = min(epoch * self.widening, int(self.spread * stage.group_size))
        hardness = [self._ranking["ranks"].get(prompt.index, 0.5) for prompt in draw.prompts]
        sizes = share_out(hardness, stage.group_size, max(2, stage.group_size - width), stage.group_size + width)
        return replace(draw, prompts=[replace(p, count=size) for p, size in zip(draw.prompts, sizes, strict=True)])

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        for group in groups:
            if group.rewards and not group.prefix:
                total, count = self._rewards.get(group.index, (0.0, 0))
                self._rewards[group.index] = total + fmean(group.rewards), count + 1
        return groups

    def needs_grades(self) -> bool:
        return True


def ranks(rewards: dict[int, float]) -> dict[int, float]:
    """In [0, 1), the hardest highest. Equal rewards share their mean rank."""
    from scipy.stats import rankdata

    places = (rankdata(-np.array(list(rewards.values()))) - 1) / max(1, len(rewards))
    return dict(zip(rewards, places.tolist(), strict=True))


def share_out(hardness: Sequence[float], mean: int, least: int, most: int) -> list[int]:
    if not (total := sum(hardness)):
        return [mean] * len(hardness)
    sizes = [min(most, int(least + len(hardness) * (mean - least) * each / total)) for each in hardness]
    for index in sorted(range(len(sizes)), key=lambda index: -hardness[index]):
        sizes[index] = min(most, sizes[index] + mean * len(sizes) - sum(sizes))
    return sizes

"""RESTRAIN: reinforcement learning without gold answers."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from pawl import Advantage, Draw, Group, OnPolicyStage, Reward
from pawl_plugins.advantages import relative
from pawl_plugins.voting import answers, votes, voting_faults


class Votes(Advantage):
    """Each answer that the group gives serves as the label in turn, weighted by its share of the votes."""

    uses = "votes"
    label_free = True

    width: PositiveFloat = 0.5
    """A share f weighs exp(-(f - 1)^2 / width)."""
    quorum: float = Field(3 / 16, ge=0, le=1)
    """The share of the group that the top answer needs. Without it, the whole group is penalised."""
    penalty: NonNegativeFloat = 1

    def start(self) -> None:
        self._first_shares = json.loads(self.training.ctx.once(self.uses, self._poll_the_start))

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        self.training.log({"agreement": float(np.mean(list(map(self._top_share, groups))))})
        return groups

    def compute(self, group: Group) -> list[float]:
        given = answers(self._reward, group)
        counts = votes(given)
        first_share = self._first_shares.get(str(group.index), max(counts.values(), default=0) / len(given))
        prompt_weight = self._weight(first_share)
        if not counts or max(counts.values()) < self.quorum * len(given):
            return [-self.penalty * prompt_weight] * len(given)
        by_label = [relative([float(answer == label) for answer in given]) for label in counts]
        weights = [self._weight(count / len(given)) for count in counts.values()]
        return [prompt_weight * float(each) for each in np.average(by_label, axis=0, weights=weights)]

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        yield from voting_faults(stage.reward) if stage.reward else ["add a `reward`, to read the answers."]
        for early in (each.uses for each in stage.exploration if each.stops_early):
            yield f"{early} stops rollouts before they can vote. Remove one of the two."

    @property
    def _reward(self) -> Reward:
        assert self.training.stage.reward
        return self.training.stage.reward

    def _weight(self, share: float) -> float:
        return math.exp(-((share - 1) ** 2) / self.width)

    def _top_share(self, group: Group) -> float:
        return max(votes(answers(self._reward, group)).values(), default=0) / len(group.rollouts)

    def _poll_the_start(self) -> str:
        training, stage = self.training, self.training.stage
        planned = sorted({prompt.index for step in range(training.total_steps) for prompt in training.planned(step)})
        rows = [training.rows[index] for index in planned]
        groups = training.ctx.sample(training.policy, rows, None, stage.sampling(), stage.group_size)
        return json.dumps(dict(zip(planned, map(self._top_share, groups), strict=True)))

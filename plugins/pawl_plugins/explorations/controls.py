"""Explorations that steer the temperature or the length of rollouts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from pydantic import Field, PositiveInt

from pawl import Draw, Exploration, Group, describe

DECAY_FROM = 0.6
MOST_HEAT = 2.0
"""The temperature stays within this factor of the stage's, or a model that is sure would be sampled at random."""
LOOP_WINDOW, LOOP_PERIODS, LOOP_SHARE = 32, range(1, 11), 0.9
SMOOTHING = 0.7


class SteadyEntropy(Exploration):
    """E3-RL4LLMs: move the temperature so that the entropy stays where it was at the first step."""

    uses = "steady_entropy"

    final_share: float = Field(1, gt=0, le=1)
    """Over the last 40% of the steps, the target falls to this share of itself."""

    def start(self) -> None:
        self._state: dict[str, Any] = self.training.keep({"temperature": self.training.stage.temperature})

    def before_draw(self, draw: Draw) -> Draw:
        return replace(draw, sampling=replace(draw.sampling, temperature=self._state["temperature"]))

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        training, temperature = self.training, draw.sampling.temperature
        if groups and (entropy := describe(groups)["entropy"]) > 0:
            late = max(0, (draw.step / training.total_steps - DECAY_FROM) / (1 - DECAY_FROM))
            share = self.final_share + (1 - self.final_share) * (1 + math.cos(math.pi * late)) / 2
            target, size = (
                self._state.setdefault("target", entropy) * share,
                math.log(training.policy.config.vocab_size),
            )
            wanted = temperature * (1 + temperature * math.log(target / entropy) / (size + math.log(size)))
            usual = training.stage.temperature
            self._state["temperature"] = min(max(wanted, usual / MOST_HEAT), usual * MOST_HEAT)
        training.log({"temperature": temperature})
        return groups


class EarlyStop(Exploration):
    """ESR: learn from the opening of each rollout only, and do not sample the rest."""

    uses = "early_stop"
    stops_early = True

    tokens: PositiveInt = 100

    def before_draw(self, draw: Draw) -> Draw:
        return _limited(draw, self.tokens)


class Horizon(Exploration):
    """ShortOPD: shorten the rollouts while they end in loops, and lengthen them again up to `max_tokens`."""

    uses = "horizon"
    stops_early = True

    least: float = Field(0.125, gt=0, le=1)
    """The shortest horizon, as a share of `max_tokens`."""

    def start(self) -> None:
        self._state: dict[str, float] = self.training.keep({"horizon": self.training.stage.max_tokens})

    def before_draw(self, draw: Draw) -> Draw:
        return _limited(draw, math.ceil(self._state["horizon"]))

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        completions = [rollout.completion for group in groups for rollout in group.rollouts]
        ends = [(each, loop_start(each.ids)) for each in completions]
        looping = self._smoothed("looping", fmean(start is not None for _, start in ends))
        cut_cleanly = self._smoothed("cut", fmean(each.cut_off and start is None for each, start in ends))
        target = horizon = self._state["horizon"]
        if looping > 0.45:
            target = 1.15 * fmean(len(each.ids) if start is None else start for each, start in ends)
        elif looping < 0.2 and cut_cleanly > 0.1:
            target = 1.25 * horizon
        most = self.training.stage.max_tokens
        self._state["horizon"] = min(max(SMOOTHING * horizon + (1 - SMOOTHING) * target, self.least * most), most)
        self.training.log({"horizon": draw.sampling.max_tokens, "looping": looping})
        return groups

    def _smoothed(self, name: str, rate: float) -> float:
        self._state[name] = SMOOTHING * self._state.get(name, rate) + (1 - SMOOTHING) * rate
        return self._state[name]


def loop_start(ids: Sequence[int]) -> int | None:
    """Where a rollout that ends in a loop begins to repeat itself."""
    for period in LOOP_PERIODS:
        repeats = [now == before for now, before in zip(ids[period:], ids, strict=False)]
        if len(repeats) >= LOOP_WINDOW and sum(repeats[-LOOP_WINDOW:]) >= LOOP_SHARE * LOOP_WINDOW:
            start = len(repeats) - LOOP_WINDOW
            while start and sum(repeats[start - 1 : start - 1 + LOOP_WINDOW]) >= LOOP_SHARE * LOOP_WINDOW:
                start -= 1
            return repeats.index(True, start) + period
    return None


def _limited(draw: Draw, tokens: int) -> Draw:
    return replace(draw, sampling=replace(draw.sampling, max_tokens=min(tokens, draw.sampling.max_tokens)))

"""ATESD: learn how much of the reference solution the teacher should see."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pawl import Group, Rollout, Row, Sample
from pawl_plugins.teachers import Hint, Solution

if TYPE_CHECKING:
    from torch.distributions import Beta

MEANS = ("exposure", "loss", "divergence", "probe")
SMOOTHING, HIDDEN = 0.9, 32


class Exposure(Solution):
    """The teacher sees the first steps of the solution, and the answer. A small controller chooses how many."""

    uses = "exposure"

    delimiter: str = Field("\n", min_length=1)
    """What ends a step of the solution."""
    hold: PositiveInt = 4
    """Steps for which a choice stands."""
    lookahead: PositiveInt = 8
    """Steps whose falls in the loss are the controller's reward."""
    discount: float = Field(0.9, gt=0, le=1)
    grounding: NonNegativeFloat = 0.1
    """The weight, in that reward, of the teacher's log-probability of the answer."""
    controller_lr: PositiveFloat = 0.01

    def start(self) -> None:
        import torch
        from torch import nn

        super().start()
        self._controller = nn.Sequential(nn.Linear(len(MEANS) + 2, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 2))
        self._optimizer = torch.optim.Adam(self._controller.parameters(), self.controller_lr)
        self._state: dict[str, Any] = {"means": {}, "confidence": 0.0, "open": [], "rewards": [], "age": 0}
        for part in (self._controller, self._optimizer, self._state):
            self.training.keep(part)

    def hint(self, groups: Sequence[Group]) -> Sequence[Group]:
        state = self._state
        if state["age"] % self.hold == 0:
            means = (state["means"].get(name, 0.0) for name in MEANS)
            features = [self.training.step / self.training.total_steps, state["confidence"], *means]
            state["exposure"] = float(self._choices(features).sample())
            state["open"].append({"features": features, "exposure": state["exposure"], "losses": [], "probes": []})
        state["age"] += 1
        hinted = super().hint(groups)
        self.training.log({"exposure": state["exposure"], "probe": self._probe(hinted)})
        return hinted

    def hints(self, group: Group, rollout: Rollout) -> Sequence[Hint]:
        steps, answer = self._steps(group.row)
        return [Hint(self.prompt, self.delimiter.join([*steps[: int(self._state["exposure"] * len(steps))], answer]))]

    def after_step(self, figures: Mapping[str, float]) -> None:
        super().after_step(figures)
        if "loss" not in figures:
            return
        state = self._state
        state["confidence"] = math.exp(-figures["entropy"])
        for name in filter(figures.__contains__, MEANS):
            state["means"][name] = SMOOTHING * state["means"].get(name, figures[name]) + (1 - SMOOTHING) * figures[name]
        for choice in state["open"]:
            choice["losses"].append(figures["loss"])
            choice["probes"].append(-figures["probe"])
        while state["open"] and len(state["open"][0]["losses"]) > self.lookahead:
            self._learn(state["open"].pop(0))

    def reward(self, losses: Sequence[float], probes: Sequence[float]) -> float:
        """Of a choice, from the step that it was made for and the `lookahead` after it."""
        discounts = [self.discount**later for later in range(self.lookahead)]
        falls = (max(0, before - after) for before, after in pairwise(losses))
        progress = sum(weight * fall for weight, fall in zip(discounts, falls, strict=True))
        return progress + self.grounding * fmean(probes[1:], discounts)

    def _steps(self, row: Row) -> tuple[list[str], str]:
        """The last step of a solution holds its answer."""
        *steps, last = [step for step in str(row[self.column]).split(self.delimiter) if step.strip()] or [""]
        return steps, last

    def _probe(self, groups: Sequence[Group]) -> float:
        """The teacher's loss on the answer."""
        samples = []
        for group in groups:
            prompt = group.rollouts[0].teacher_prompts[0]
            ids = self.policy.renderer.ids(self._steps(group.row)[1])[: self.policy.context_length - len(prompt)]
            samples += [Sample.of(prompt, ids)] if ids else []
        return -fmean([fmean(each) for each in self.policy.target_log_probs(samples)] or [0.0])

    def _choices(self, features: Sequence[float]) -> Beta:
        import torch

        return torch.distributions.Beta(*1 + torch.nn.functional.softplus(self._controller(torch.tensor(features))))

    def _learn(self, choice: dict[str, Any]) -> None:
        import torch

        (rewards := self._state["rewards"]).append(self.reward(choice["losses"], choice["probes"]))
        if spread := pstdev(rewards):
            log_prob = self._choices(choice["features"]).log_prob(torch.tensor(choice["exposure"]))
            self._optimizer.zero_grad()
            (-log_prob * (rewards[-1] - fmean(rewards)) / spread).backward()
            self._optimizer.step()

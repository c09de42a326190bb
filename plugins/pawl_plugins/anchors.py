"""Ways to keep what the model could do before the stage."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from pawl import Anchor, DataRef, Loss, Sample, Term
from pawl_plugins.losses import Likelihood, bounded

if TYPE_CHECKING:
    from torch import Tensor

    from pawl.engine import Tokens

LONGEST_STRETCH = 260
TRIES_PER_MASTERED = 2


class ElasticReset(Anchor):
    """Now and then, set the weights to their running average, and that average back to the start."""

    uses = "elastic_reset"

    every: PositiveInt | None = None
    """Steps between resets. By default a quarter of all, and at most 260."""
    kept: float = Field(0.27, gt=0, lt=1)
    """The share of the starting weights that is left in the average at a reset."""

    def start(self) -> None:
        self._start, self._average = (self.training.keep(self.training.weights().copy()) for _ in range(2))

    def after_step(self, figures: Mapping[str, float]) -> None:
        weights, done, total = self.training.weights(), self.training.step + 1, self.training.total_steps
        every = self.every or min(LONGEST_STRETCH, math.ceil(total / 4))
        self._average.move_towards(weights, 1 - self.kept ** (1 / every))
        if done % every == 0 and done < total:
            weights.move_towards(self._average)
            self._average.move_towards(self._start)

    def copies(self) -> int:
        return 2


class _Rehearsal(Anchor):
    batch_size: PositiveInt | None = None
    """Responses that each update rehearses. By default, the stage's `batch_size`."""

    def some(self, samples: Sequence[Sample]) -> list[Sample]:
        training = self.training
        count = min(len(samples), self.batch_size or training.stage.batch_size)
        return [
            samples[at]
            for at in training.random(self.uses, training.learner.updates).sample(range(len(samples)), count)
        ]


class Mastered(_Rehearsal):
    """DPH-RL: stay close to one correct response of the starting model on each prompt that it always solves."""

    uses = "mastered"
    wants = ("profile",)
    demands_profile = True

    divergence: Literal["js", "forward_kl"] = "js"
    weight: PositiveFloat = 0.1

    def start(self) -> None:
        stored = json.loads(self.training.ctx.once(self.uses, self._collect))
        self._samples = [Sample.of(prompt, ids).noting(before=before) for prompt, ids, before in stored]
        self.training.ctx.note(f"Rehearsed the responses to {len(stored)} mastered prompts.")

    def extend(self, terms: Sequence[Term]) -> Sequence[Term]:
        loss = _Staying(divergence=self.divergence)
        return [*terms, Term(loss, self.some(self._samples), self.weight, "mastered", temperature=1.0)]

    def needs_grades(self) -> bool:
        return True

    def _collect(self) -> str:
        training, stage = self.training, self.training.stage
        rows = [training.rows[index] for index, rate in enumerate(training.pass_rates or ()) if rate == 1]
        groups = training.ctx.sample(training.policy, rows, stage.grader(), stage.sampling(), TRIES_PER_MASTERED)
        pairs = [
            (group.prompt_ids, next(each for each in group.rollouts if each.correct).completion.ids)
            for group in groups
            if group.successes
        ]
        before = training.policy.target_log_probs([Sample.of(*pair) for pair in pairs])
        return json.dumps([(*pair, each) for pair, each in zip(pairs, before, strict=True)])


class _Staying(Loss):
    uses = "staying"

    divergence: Literal["js", "forward_kl"]

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        ratio = (log_ratio := bounded(tokens.chosen - tokens.column("before"))).exp()
        if self.divergence == "forward_kl":
            return -log_ratio, {}
        return ratio * log_ratio - (ratio + 1) * ((ratio + 1) / 2).log(), {}


class Replay(_Rehearsal):
    """RECAP: learn general conversations beside the reward, and lean towards whichever is still moving."""

    uses = "replay"
    reads = "conversations"

    data: DataRef
    window: int = Field(10, ge=2)
    """Steps in each of the two stretches that are compared."""
    softness: PositiveFloat = 5

    def start(self) -> None:
        self._samples = self.training.ctx.samples(self.training.policy, self.data)
        self._losses: dict[str, list[float]] = self.training.keep({"reward": [], "replay": []})

    def extend(self, terms: Sequence[Term]) -> Sequence[Term]:
        own, replayed = self.balance(list(self._losses.values()))
        replay = Term(Likelihood(), self.some(self._samples), replayed, "replay", {"weight": replayed}, 1.0)
        return [*(replace(term, weight=term.weight * own) for term in terms), replay]

    def after_step(self, figures: Mapping[str, float]) -> None:
        # The value of a policy-gradient loss is noise about 0, so the share of failures stands in for it.
        if "replay/loss" in figures:
            for name, loss in (("reward", 1 - figures["share/correct"]), ("replay", figures["replay/loss"])):
                self._losses[name] = [*self._losses[name], loss][-2 * self.window :]

    def needs_grades(self) -> bool:
        return True

    def balance(self, series: Sequence[Sequence[float]]) -> list[float]:
        from scipy.special import softmax

        if len(series[0]) < 2 * self.window:
            return [1.0] * len(series)
        scores = []
        for losses in series:
            before, now = (abs(fmean(part)) + 1e-8 for part in (losses[: self.window], losses[self.window :]))
            scores.append((before / now + pstdev(losses[self.window :]) / (before + now)) / self.softness)
        return [len(series) * float(share) for share in softmax(scores)]

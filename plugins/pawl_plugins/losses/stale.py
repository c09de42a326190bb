"""Policy-gradient losses for rollouts that are many updates old."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from pawl import OnPolicyStage, Read, Sample, Term
from pawl_plugins.losses.policy import ClippedPolicy

if TYPE_CHECKING:
    from torch import Tensor

    from pawl.engine import Tokens


class Veto(ClippedPolicy):
    """Mu-GRPO: a wide clip, and no further push on a bad response that the model has already left behind."""

    uses = "veto"

    clip_low: float = Field(1, gt=0, le=1)
    clip_high: PositiveFloat = 4
    trigger: float = Field(1e-4, gt=0, lt=1)
    """The ratio below which a token of a response with a negative advantage sets off the veto."""
    vetoes: Literal["response", "suffix"] = "response"
    """All its tokens, or those after the trigger."""

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        kept, count = list(samples), 0
        bad = [at for at, sample in enumerate(samples) if np.mean(sample.advantage) < 0]
        for among_bad, log_ratio in self.log_ratios([samples[at] for at in bad], read).items():
            if len(triggers := np.flatnonzero(log_ratio < math.log(self.trigger))):
                sample, end = samples[bad[among_bad]], triggers[0] + 1 if self.vetoes == "suffix" else 0
                kept[bad[among_bad]] = replace(
                    sample, advantage=(np.arange(sample.length) < end) * np.array(sample.advantage)
                )
                count += 1
        return [Term(self, kept, figures={"vetoed": count / len(samples)})]


class Contracting(ClippedPolicy):
    """SAT: the tokens that have drifted furthest get a tighter bound, on the side that they drift to."""

    uses = "sat"

    quantile: float = Field(0.9, gt=0, lt=1)
    """Of the batch's drifts. Those beyond it are tightened."""

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        drifts = list(self.log_ratios(samples, read).values())
        usual = float(np.quantile(abs(np.concatenate(drifts)), self.quantile)) if drifts else 0.0
        return [Term(self, [sample.noting(usual=usual or math.inf) for sample in samples], figures={"drift": usual})]

    def clip(self, tokens: Tokens, ratio: Tensor) -> Tensor:
        drift = ratio.detach().log() / tokens.column("usual")
        tight = 1 / (1 + drift**2)
        return ratio.clamp(
            1 - self.clip_low * tight.where(drift < -1, 1), 1 + self.clip_high * tight.where(drift > 1, 1)
        )


class TrailingAnchor(ClippedPolicy):
    """PPO-EWMA: clip around an average of past weights, and weight each token from the sampler to that average."""

    uses = "ewma"

    reset_above: float = Field(0.1, gt=0, le=1)
    """Once this share of the tokens is masked, the average starts again from the weights."""

    def start(self) -> None:
        self._average = self.training.keep(self.training.follower())

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        def has_ratio(sample: Sample) -> bool:
            return self.has_gradient(sample) and not np.isnan(sample.sampled_log_probs or ()).any()

        temperature = self.training.learner.objective.temperature
        old = iter(self._average.policy.target_log_probs(list(filter(has_ratio, samples)), temperature))
        return [Term(self, [replace(each, old_log_probs=next(old)) if has_ratio(each) else each for each in samples])]

    def sampler_weight(self, gap: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        masked = gap.abs() > math.log(self.sampler_cap)
        return gap.exp().masked_fill(masked, 0), {"sampler_gap": gap.abs(), "masked": masked}

    def after_step(self, figures: Mapping[str, float]) -> None:
        lag = 0 if figures.get("masked", 0) > self.reset_above else figures.get("staleness", 0)
        self._average.move_towards(self.training.weights(), 1 - lag / (lag + 2))

    def copies(self) -> int:
        return super().copies() + 1

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        if self is not stage.loss:
            yield "it watches its own figures, so it must be the stage's `loss`, and not a part of one."

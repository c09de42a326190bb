"""Built-in losses. Each maps a chunk of tokens to one loss per token."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, PositiveFloat

from pawl import Loss, Sample

if TYPE_CHECKING:
    from torch import Tensor

    from pawl.engine import Tokens

MAX_LOG_RATIO = 20


class Likelihood(Loss):
    """The negative log-likelihood of the targets."""

    uses = "nll"

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        return -tokens.chosen, {}


class ClippedPolicy(Loss):
    """PPO's clipped objective, by default with DAPO's range and token-level average."""

    uses = "ppo"
    reads_advantage = True

    clip_low: float = Field(0.2, gt=0, le=1)
    clip_high: PositiveFloat = 0.28
    kl: NonNegativeFloat = 0
    """The weight of a KL penalty towards the checkpoint that the stage starts from."""
    sampler_cap: float = Field(2, ge=1)
    """The cap on the importance weight that corrects for the sampler's rounding."""

    def has_gradient(self, sample: Sample) -> bool:
        return sample.advantage != 0 or self.kl > 0

    def needs_reference(self) -> bool:
        return self.kl > 0

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        ratio = _bounded(tokens.chosen - tokens.old).exp()
        unclipped = ratio * tokens.advantage
        clipped = ratio.clamp(1 - self.clip_low, 1 + self.clip_high) * tokens.advantage
        gap = tokens.old - tokens.sampled
        loss = -unclipped.minimum(clipped) * gap.exp().clamp(max=self.sampler_cap)
        figures = {"clipped": clipped < unclipped, "sampler_gap": gap.abs(), "surprise": -tokens.chosen}
        if self.kl:
            distance = _bounded(tokens.reference.of(tokens.ids) - tokens.chosen)
            figures["kl"] = distance.expm1() - distance
            loss = loss + self.kl * figures["kl"]
        return loss, figures


class Divergence(Loss):
    """The distance to the reference's next-token distribution, over the whole vocabulary."""

    uses = "divergence"

    mix: float = Field(0, ge=0, le=1)
    """0 is the forward KL, 1 the reverse KL, and a value between is the generalised Jensen-Shannon."""
    clip: PositiveFloat | None = None
    """A cap on each vocabulary entry's term, so that style tokens cannot dominate."""

    def needs_reference(self) -> bool:
        return True

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        capped, whole = tokens.prediction.compare(tokens.reference, _divergence, self.mix, self.clip)
        return capped, {"divergence": whole}


def _divergence(student: Tensor, teacher: Tensor, mix: float, clip: float | None) -> tuple[Tensor, Tensor]:
    if mix == 0:
        terms = _kl_terms(teacher, student)
    elif mix == 1:
        terms = _kl_terms(student, teacher)
    else:
        mixture = (teacher + math.log(mix)).logaddexp(student + math.log1p(-mix))
        terms = mix * _kl_terms(teacher, mixture) + (1 - mix) * _kl_terms(student, mixture)
    return (terms if clip is None else terms.clamp(max=clip)).sum(-1), terms.detach().sum(-1)


def _bounded(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)


def _kl_terms(log_p: Tensor, log_q: Tensor) -> Tensor:
    return log_p.exp() * (log_p - log_q)

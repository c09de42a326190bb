"""Policy-gradient losses. They differ in what they do with a token that has moved since it was sampled."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from pawl import Loss, Read, Sample, Term
from pawl_plugins.losses import bounded

if TYPE_CHECKING:
    from torch import Tensor

    from pawl.engine import Tokens


class PolicyGradient(Loss):
    reads_advantage = True

    average: Literal["token", "response", "cap"] = "token"
    """Over all tokens of the batch; within each response first; or as if each response had `max_tokens`."""
    kl: NonNegativeFloat = 0
    """The weight of a KL penalty towards the checkpoint that the stage starts from."""
    sampler_cap: float = Field(2, ge=1)
    """The cap on the importance weight that corrects for the sampler's rounding."""

    @property
    def divisor(self) -> Literal["token", "response", "cap"]:
        return self.average

    def has_gradient(self, sample: Sample) -> bool:
        return self.kl > 0 or bool(np.any(sample.advantage))

    def needs_reference(self) -> bool:
        return self.kl > 0

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        gain, clipped = self.surrogate(tokens, bounded(tokens.chosen - tokens.old).exp())
        weight, figures = self.sampler_weight(tokens.old - tokens.sampled)
        loss, figures = -gain * weight, figures | {"clipped": clipped, "surprise": -tokens.chosen}
        if self.kl:
            distance = bounded(tokens.reference.of(tokens.ids) - tokens.chosen)
            figures["kl"] = distance.expm1() - distance
            loss = loss + self.kl * figures["kl"]
        return loss, figures

    @abstractmethod
    def surrogate(self, tokens: Tokens, ratio: Tensor) -> tuple[Tensor, Tensor]:
        """What is to rise, and where a bound was in force."""

    def sampler_weight(self, gap: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        weight = gap.exp()
        return weight.clamp(max=self.sampler_cap), {"sampler_gap": gap.abs(), "capped": weight > self.sampler_cap}

    def log_ratios(self, samples: Sequence[Sample], read: Read) -> dict[int, NDArray[np.float32]]:
        """By position in the batch, of the samples with a gradient whose weights have moved on."""
        moved = [at for at, each in enumerate(samples) if each.old_log_probs is not None and self.has_gradient(each)]
        return dict(
            zip(moved, read([samples[at] for at in moved], lambda it: bounded(it.chosen - it.old)), strict=True)
        )


class ClippedPolicy(PolicyGradient):
    """PPO's clipped objective, by default with DAPO's range and token-level average."""

    uses = "ppo"

    clip_low: float = Field(0.2, gt=0, le=1)
    clip_high: PositiveFloat = 0.28

    def surrogate(self, tokens: Tokens, ratio: Tensor) -> tuple[Tensor, Tensor]:
        free, held = ratio * tokens.advantage, self.clip(tokens, ratio) * tokens.advantage
        return free.minimum(held), held < free

    def clip(self, tokens: Tokens, ratio: Tensor) -> Tensor:
        return ratio.clamp(1 - self.clip_low, 1 + self.clip_high)


class SequencePolicy(ClippedPolicy):
    """GSPO: one ratio for each response, the geometric mean of its tokens'."""

    uses = "gspo"

    average: Literal["token", "response", "cap"] = "response"
    clip_low: float = Field(3e-4, gt=0, le=1)
    clip_high: PositiveFloat = 4e-4

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        means = {at: float(each.mean()) for at, each in self.log_ratios(samples, read).items()}
        return [Term(self, [sample.noting(log_ratio=means.get(at, 0.0)) for at, sample in enumerate(samples)])]

    def surrogate(self, tokens: Tokens, ratio: Tensor) -> tuple[Tensor, Tensor]:
        # The response's value with the token's slope. Averaged over the response, that is the response's slope.
        return super().surrogate(tokens, (tokens.column("log_ratio") + (tokens.chosen - tokens.chosen.detach())).exp())


class ClippedWeight(PolicyGradient):
    """CISPO: cap the importance weight and not the update, so that no token loses its gradient."""

    uses = "cispo"

    cap: float = Field(5, ge=1)

    def surrogate(self, tokens: Tokens, ratio: Tensor) -> tuple[Tensor, Tensor]:
        return ratio.detach().clamp(max=self.cap) * tokens.advantage * tokens.chosen, ratio > self.cap


class GradientPreserving(ClippedPolicy):
    """GPPO: PPO's value, but a clipped token keeps the gradient that it would have at the bound."""

    uses = "gppo"

    average: Literal["token"] = "token"
    worst: float = Field(3, gt=1)
    """Where the advantage is negative, a ratio beyond this counts as this."""
    nll: NonNegativeFloat = 0.1
    """The weight of the likelihood loss on correct rollouts."""

    def has_gradient(self, sample: Sample) -> bool:
        return super().has_gradient(sample) or bool(self.nll and sample.correct)

    def needs_grades(self) -> bool:
        return self.nll > 0

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        correct = sum(sample.length for sample in samples if sample.correct)
        weight = self.nll * sum(sample.length for sample in samples) / max(1, correct)
        return [Term(self, [sample.noting(nll=weight * bool(sample.correct)) for sample in samples])]

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        loss, figures = super().per_token(tokens)
        return loss - tokens.column("nll") * tokens.chosen, figures

    def surrogate(self, tokens: Tokens, ratio: Tensor) -> tuple[Tensor, Tensor]:
        gain, clipped = super().surrogate(tokens, ratio.detach())
        gain = gain * ratio / ratio.detach()
        return gain.where(tokens.advantage >= 0, gain.maximum(self.worst * tokens.advantage)), clipped

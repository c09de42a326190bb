"""Losses that move the student towards a teacher."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from pawl import Loss, Read, Sample, Term
from pawl_plugins.curves import ramp
from pawl_plugins.losses import bounded

if TYPE_CHECKING:
    from torch import Tensor

    from pawl.engine import Tokens

LEAST_TAIL = 1e-7


class Divergence(Loss):
    """The distance to the teacher's next-token distribution."""

    uses = "divergence"

    average: Literal["token", "response"] = "token"
    mix: float = Field(0, ge=0, le=1)
    """0 is the forward KL, 1 the reverse KL, and a value between is the generalised Jensen-Shannon."""
    clip: PositiveFloat | None = None
    """A cap on each vocabulary entry's term, so that style tokens cannot dominate."""
    top: PositiveInt | None = None
    """Compare only the student's likeliest tokens, and the rest as one. By default, the whole vocabulary."""
    ratio_cap: float | None = Field(None, ge=1)
    """Weight each token by how its probability has changed since it was sampled, up to this."""
    by_entropy: bool = False
    """Weight each token by exp(-the teacher's entropy), scaled to a mean of 1."""

    @property
    def divisor(self) -> Literal["token", "response"]:
        return self.average

    def needs_teacher(self) -> bool:
        return True

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        if self.by_entropy and samples:
            weights = read(samples, lambda tokens: (-tokens.teacher.entropy).exp())
            mean = np.concatenate(weights).mean()
            samples = [
                replace(s, weight=np.asarray(s.weight) * w / mean) for s, w in zip(samples, weights, strict=True)
            ]
        return [Term(self, samples)]

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        loss, whole = tokens.prediction.compare(tokens.teacher, _divergence, self.mix, self.clip, self.top)
        if self.ratio_cap:
            for log_ratio in (tokens.chosen.detach() - tokens.old, tokens.old - tokens.sampled):
                loss = loss * bounded(log_ratio).exp().clamp(max=self.ratio_cap)
        return loss, {"divergence": whole}


class Blended(Loss):
    """beta-OPSD: follow a target between student and teacher, and credit each token with what comes after it."""

    uses = "blended"

    teacher_share: tuple[float, float] = (0.5, 0.8)
    """Of the target's logits, at first and after `ramp_steps`."""
    ramp_steps: PositiveInt = 200
    discount: float = Field(0.99, ge=0, le=1)

    def needs_teacher(self) -> bool:
        return True

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        from scipy.signal import lfilter

        share = ramp(*self.teacher_share, self.training.step, self.ramp_steps)
        leads = read(samples, lambda it: it.prediction.compare(it.teacher, _targets_lead, it.ids, share))
        returns = [lfilter([1], [1, -self.discount], lead[::-1])[::-1] for lead in leads]
        credited = [s.noting(lead=lead, to_come=total) for s, lead, total in zip(samples, leads, returns, strict=True)]
        return [Term(self, credited)]

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        # The paper's slope, on a value that falls as the student nears the target, as a loss is watched to do.
        divergence = -tokens.column("lead")
        slope = (tokens.chosen - tokens.chosen.detach()) * tokens.column("to_come")
        return divergence - slope, {"divergence": divergence}


def _targets_lead(student: Tensor, teacher: Tensor, ids: Tensor, share: float) -> Tensor:
    return (student.lerp(teacher, share).log_softmax(-1) - student).gather(-1, ids[:, None])[:, 0]


def _divergence(
    student: Tensor, teacher: Tensor, mix: float, clip: float | None, top: int | None
) -> tuple[Tensor, Tensor]:
    if top and top < student.shape[-1]:
        likeliest = student.topk(top).indices
        student, teacher = _with_tail(student.gather(-1, likeliest)), _with_tail(teacher.gather(-1, likeliest))
    if mix == 0:
        terms = _kl_terms(teacher, student)
    elif mix == 1:
        terms = _kl_terms(student, teacher)
    else:
        mixture = (teacher + math.log(mix)).logaddexp(student + math.log1p(-mix))
        terms = mix * _kl_terms(teacher, mixture) + (1 - mix) * _kl_terms(student, mixture)
    return (terms if clip is None else terms.clamp(max=clip)).sum(-1), terms.detach().sum(-1)


def _with_tail(log_probs: Tensor) -> Tensor:
    import torch

    tail = (-log_probs.logsumexp(-1, keepdim=True).clamp(max=-LEAST_TAIL).expm1()).log()
    return torch.cat([log_probs, tail], -1)


def _kl_terms(log_p: Tensor, log_q: Tensor) -> Tensor:
    return log_p.exp() * (log_p - log_q)

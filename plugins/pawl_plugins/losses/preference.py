"""Losses on a pair of responses: the chosen one first, and then the rejected one."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from pawl import GroupLoss, Read, Sample, Term

if TYPE_CHECKING:
    from torch import Tensor


class Preference(GroupLoss):
    beta: PositiveFloat
    """The scale of a response's score."""
    margin: NonNegativeFloat = 0
    nll: NonNegativeFloat = 0
    """The weight of the likelihood loss on the chosen response."""

    def per_group(self, samples: Sequence[Sample], log_probs: Sequence[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        from torch.nn.functional import logsigmoid

        chosen, rejected = (self.beta * self.score(*each) for each in zip(samples, log_probs, strict=True))
        loss = -logsigmoid(chosen - rejected - self.margin) - self.nll * log_probs[0].mean()
        figures = {"margin": chosen - rejected, "preferred": chosen > rejected, "surprise": -log_probs[0].mean()}
        return loss * float(np.mean(samples[0].columns.get("confidence", 1.0))), figures

    @abstractmethod
    def score(self, sample: Sample, log_probs: Tensor) -> Tensor: ...


class Dpo(Preference):
    """A response scores by how much likelier it has become than under the stage's starting checkpoint."""

    uses = "dpo"

    beta: PositiveFloat = 0.1

    def needs_reference(self) -> bool:
        return True

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        theirs = read(samples, lambda tokens: tokens.reference.of(tokens.ids))
        return [Term(self, [sample.noting(reference=each) for sample, each in zip(samples, theirs, strict=True)])]

    def score(self, sample: Sample, log_probs: Tensor) -> Tensor:
        return (log_probs - log_probs.new_tensor(sample.columns["reference"])).sum()


class SimPo(Preference):
    """A response scores by its mean log-probability, so there is no reference model."""

    uses = "simpo"

    beta: PositiveFloat = 2
    margin: NonNegativeFloat = 0.5
    alpha: float = 0
    """AlphaPO's bend: a mean m scores (1 - exp(-alpha * m)) / alpha."""

    def score(self, sample: Sample, log_probs: Tensor) -> Tensor:
        return -(-self.alpha * log_probs.mean()).expm1() / self.alpha if self.alpha else log_probs.mean()

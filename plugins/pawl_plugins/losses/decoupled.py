"""DRPO: price length among the correct rollouts only, so that no correct one is ever pushed down."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from pawl import Advantage, GroupLoss, Loss, OnPolicyStage, Read, Sample, Shaping, Term, find
from pawl_plugins.advantages import GroupRelative

if TYPE_CHECKING:
    from torch import Tensor

    from pawl.engine import Tokens


class Decoupled(GroupLoss):
    """Raise the correct rollouts of a group, the shorter the more, and lower the likeliest wrong ones."""

    uses = "drpo"

    length_scale: PositiveFloat = 0.1
    """A correct rollout weighs exp(-its share of `max_tokens` / this). Smaller is harsher."""
    softness: PositiveFloat = 10
    """Of the maximum over the wrong rollouts."""
    kl_limit: NonNegativeFloat = 1e-4
    kl_penalty: NonNegativeFloat = 1000
    """On the KL from the weights that were sampled, once it is over `kl_limit`."""

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        graded = [sample for sample in samples if sample.correct is not None]
        mixed = {each.group for each in graded if each.correct} & {each.group for each in graded if not each.correct}
        share = len(mixed) / len({sample.group for sample in samples})
        terms = [Term(self, [sample for sample in graded if sample.group in mixed], share)]
        if any(sample.old_log_probs is not None for sample in samples):
            moved = float(np.concatenate(read(samples, _Movement.of)).mean())
            if moved > self.kl_limit:
                terms.append(Term(_Movement(), samples, self.kl_penalty * (moved - self.kl_limit), "kl"))
        return terms

    def per_group(self, samples: Sequence[Sample], log_probs: Sequence[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        import torch

        scores, correct = torch.stack([each.mean() for each in log_probs]), torch.tensor([s.correct for s in samples])
        lengths = scores.new_tensor([sample.length for sample in samples]) / self.training.stage.max_tokens
        good = ((-lengths[correct] / self.length_scale).softmax(0) * scores[correct]).sum()
        bad = self.softness * ((scores[~correct] / self.softness).logsumexp(0) - math.log((~correct).sum()))
        return bad - good, {}

    def needs_grades(self) -> bool:
        return True

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        if find(stage, Shaping) or any(each != GroupRelative() for each in find(stage, Advantage)):
            yield "it reads only which rollouts are correct, so `shaping` and `advantage` do nothing. Remove them."


class _Movement(Loss):
    uses = "movement"

    @staticmethod
    def of(tokens: Tokens) -> Tensor:
        return tokens.old - tokens.chosen

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        return self.of(tokens), {}

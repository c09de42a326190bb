"""The plainest loss. The others are beside it, by what they learn from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pawl import Loss

if TYPE_CHECKING:
    from torch import Tensor

    from pawl.engine import Tokens

MAX_LOG_RATIO = 20


class Likelihood(Loss):
    """The negative log-likelihood of the targets."""

    uses = "nll"

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        return -tokens.chosen, {}


def bounded(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)

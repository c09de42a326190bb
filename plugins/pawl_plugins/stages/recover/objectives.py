"""What "like that model" means. An objective's gradient only selects weights; nothing descends it."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from pawl import Group, Row, Sample, prompt_messages
from pawl.engine import Objective, Policy, accumulate
from pawl_plugins.losses.divergence import Divergence


class Likeness(Protocol):
    depth: int
    """How many blocks, from the first, are eligible."""
    carries_gradient: bool
    """Whether one step's gradient adds to that of the step before."""

    def backward(self, policy: Policy) -> float:
        """Leave the loss's gradient in the policy, and return the loss."""

    def priority(self, offset: Tensor, gradient: Tensor) -> Tensor:
        """Each weight's priority, positive only where taking away its `offset` lowers the loss."""


class Outputs:
    """The cross-entropy to a model's next-token distributions, over that model's own replies."""

    carries_gradient = False

    def __init__(self, model: Policy, replies: Sequence[Group]) -> None:
        self.depth = len(model.blocks)
        self._samples = [group.sample(rollout) for group in replies for rollout in group.rollouts]
        # The forward KL is that cross-entropy less a constant.
        self._objective = Objective(Divergence(), teacher=model)

    def backward(self, policy: Policy) -> float:
        return accumulate(policy, self._samples, self._objective)["loss"]

    def priority(self, offset: Tensor, gradient: Tensor) -> Tensor:
        return offset * gradient


class Direction:
    """The cosine to a model's mean hidden state, two thirds of the way up, at the last token of the prompts."""

    BATCH_SIZE = 8
    carries_gradient = True

    def __init__(self, model: Policy, rows: Sequence[Row]) -> None:
        self.depth = max(1, len(model.blocks) * 2 // 3)
        # Any one target will do: the state that predicts it is that of the prompt's last token.
        samples = [Sample.of(model.renderer.prompt(prompt_messages(row), row.get("tools")), [0]) for row in rows]
        self._batches = [samples[start : start + self.BATCH_SIZE] for start in range(0, len(samples), self.BATCH_SIZE)]
        with torch.no_grad():
            self._direction = (
                torch.cat([model.block_states(batch, self.depth) for batch in self._batches]).float().mean(0)
            )

    def backward(self, policy: Policy) -> float:
        # As in the paper's code, gradients add up across steps until a rollback clears them.
        total = 0.0
        for batch in self._batches:
            loss = -torch.cosine_similarity(
                policy.block_states(batch, self.depth).float().mean(0), self._direction, dim=0
            )
            loss.backward()
            total += loss.item()
        return total / len(self._batches)

    def priority(self, offset: Tensor, gradient: Tensor) -> Tensor:
        return gradient.abs() * (offset * gradient).sign()

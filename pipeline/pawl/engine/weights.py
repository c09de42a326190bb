"""The weights that train, or a copy that follows them: an average, a teacher, or the weights that are sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from pawl.engine.policy import Policy
from pawl.engine.sharding import local


@dataclass(frozen=True)
class Weights:
    _tensors: Sequence[Tensor]
    _owner: Policy | None = None

    @classmethod
    def of(cls, policy: Policy) -> Self:
        """With an adapter, only that. They are the policy's own, so moving them moves the policy."""
        policy.release()
        return cls([weight for weight in policy.model.parameters() if weight.requires_grad], policy)

    @property
    def policy(self) -> Policy:
        assert self._owner is not None, "A bare copy cannot be run."
        return self._owner

    def copy(self) -> "Weights":
        return Weights([weight.clone() for weight in self._slices()])

    def move_towards(self, other: "Weights", share: float = 1.0) -> None:
        for ours, theirs in zip(self._slices(), other._slices(), strict=True):
            if share == 1:
                ours.copy_(theirs)
            else:
                ours.lerp_(theirs, share)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self._slices()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.move_towards(Weights(state["weights"]))

    def _slices(self) -> list[Tensor]:
        if self._owner:
            self._owner.release()
        return list(map(local, self._tensors))

"""What a loss sees of a micro-batch. A model runs, and a column is built, only when the loss asks for it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pawl.components.parts import Loss, Term
from pawl.engine.policy import Policy
from pawl.engine.prediction import Prediction
from pawl.errors import StageError
from pawl.samples import Sample

_OWN_COLUMNS = {"ids": "targets", "advantage": "advantage", "old": "old_log_probs", "sampled": "sampled_log_probs"}


@dataclass(frozen=True)
class Objective:
    loss: Loss
    reference: Policy | None = None
    temperature: float = 1.0
    teacher: Policy | None = None
    length_cap: int | None = None
    extensions: Sequence[Callable[[Sequence[Term]], Sequence[Term]]] = ()


@dataclass
class Tokens:
    """A chunk of targets. Tensors are [targets]."""

    _predict: Callable[[str], Prediction]
    column: Callable[[str], Tensor]
    """One of the samples' `columns`. It is NaN for a sample that lacks it."""

    @property
    def ids(self) -> Tensor:
        return self.column("ids")

    @property
    def advantage(self) -> Tensor:
        return self.column("advantage")

    @cached_property
    def prediction(self) -> Prediction:
        return self._predict("policy")

    @cached_property
    def reference(self) -> Prediction:
        """Of the checkpoint that the stage starts from."""
        return self._predict("reference")

    @cached_property
    def teacher(self) -> Prediction:
        """Of the teacher, on each sample's `teacher_view`."""
        return self._predict("teacher")

    @cached_property
    def chosen(self) -> Tensor:
        """The log-probability of each target."""
        return self.prediction.of(self.ids)

    @cached_property
    def old(self) -> Tensor:
        """`chosen` at the weights that were sampled, without gradient."""
        return torch.where((old := self.column("old")).isnan(), self.chosen.detach(), old)

    @cached_property
    def sampled(self) -> Tensor:
        """`old` as the sampler computed it."""
        return torch.where((sampled := self.column("sampled")).isnan(), self.old, sampled)


class MicroBatch:
    def __init__(
        self, policy: Policy, objective: Objective, samples: Sequence[Sample], states: Sequence[Tensor] | None = None
    ) -> None:
        """`states` are the policy's, in chunks, if it has run already."""
        self.samples = samples
        self._policy, self._objective = policy, objective
        self._states = {"policy": states} if states else {}
        self._columns: dict[str, Sequence[Tensor]] = {}

    def __iter__(self) -> Iterator[Tokens]:
        return map(self.tokens, range(len(self._column("ids"))))

    def tokens(self, chunk: int) -> Tokens:
        return Tokens(partial(self._predict, chunk), lambda name: self._column(name)[chunk])

    def _predict(self, chunk: int, role: str) -> Prediction:
        if (model := self._policy if role == "policy" else getattr(self._objective, role)) is None:
            raise StageError(f"A part that reads `tokens.{role}` must return True from `needs_{role}`.")
        with torch.set_grad_enabled(role == "policy" and torch.is_grad_enabled()):
            if role not in self._states:
                views = [(role == "teacher" and sample.teacher_view) or sample for sample in self.samples]
                self._states[role] = self._policy.chunks(model.states(views))
            return model.predict(self._states[role][chunk], self._objective.temperature)

    def _column(self, name: str) -> Sequence[Tensor]:
        if name not in self._columns:
            get: Callable[[Sample], Any] = (
                attrgetter(_OWN_COLUMNS[name]) if name in _OWN_COLUMNS else lambda sample: sample.columns.get(name)
            )
            parts = [np.broadcast_to(np.nan if (x := get(s)) is None else x, s.length) for s in self.samples]
            dtype = torch.int64 if name == "ids" else torch.float32
            self._columns[name] = self._policy.chunks(
                torch.from_numpy(np.concatenate(parts)).to(self._policy.device, dtype)
            )
        return self._columns[name]


def read(
    policy: Policy, objective: Objective, samples: Sequence[Sample], value: Callable[[Tokens], Tensor]
) -> list[NDArray[np.float32]]:
    return policy.per_target(samples, lambda micro_batch: map(value, MicroBatch(policy, objective, micro_batch)))

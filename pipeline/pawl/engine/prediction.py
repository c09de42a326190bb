"""Next-token log-probabilities of a chunk of targets, in fp32 and at a temperature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pawl.engine.blocks import Call


@dataclass
class Prediction:
    logits: Tensor
    temperature: float
    _fused: Callable[[Call], Call] = lambda function: function

    @cached_property
    def log_probs(self) -> Tensor:
        """[targets, vocabulary]"""
        return _tempered(self.logits, self.temperature).log_softmax(-1)

    @property
    def probs(self) -> Tensor:
        """[targets, vocabulary]"""
        return _tempered(self.logits, self.temperature).softmax(-1)

    @property
    def entropy(self) -> Tensor:
        """[targets]"""
        return torch.special.entr(self.probs).sum(-1)  # type: ignore[no-any-return]

    def of(self, ids: Tensor) -> Tensor:
        """[targets]. In a compiled policy this never stores the whole distribution."""
        chosen: Tensor = self._fused(_log_prob_of)(self.logits, ids, self.temperature)
        return chosen

    def compare(self, other: "Prediction", function: Call, *options: Any) -> Any:
        """`function(self.log_probs, other.log_probs, *options)`, which a compiled policy fuses."""
        size = min(self.logits.shape[-1], other.logits.shape[-1])  # Models pad one vocabulary to different sizes.
        ours, theirs = (
            each.logits if each.logits.shape[-1] == size else each.logits[:, :size] for each in (self, other)
        )
        return self._fused(_compared)(function, ours, theirs, self.temperature, other.temperature, options)


def _log_prob_of(logits: Tensor, ids: Tensor, temperature: float) -> Tensor:
    return -torch.nn.functional.cross_entropy(_tempered(logits, temperature), ids, reduction="none")


def _compared(function: Call, ours: Tensor, theirs: Tensor, our_heat: float, their_heat: float, options: Any) -> Any:
    return function(_tempered(ours, our_heat).log_softmax(-1), _tempered(theirs, their_heat).log_softmax(-1), *options)


def _tempered(logits: Tensor, temperature: float) -> Tensor:
    return logits.float() if temperature == 1 else logits.float() / temperature

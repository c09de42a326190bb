"""Next-token log-probabilities of a chunk of targets, in fp32 and at a temperature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


def log_prob_of(logits: Tensor, ids: Tensor, temperature: float) -> Tensor:
    return -torch.nn.functional.cross_entropy(_tempered(logits, temperature), ids, reduction="none")


@dataclass
class Prediction:
    logits: Tensor
    temperature: float
    _log_prob_of: Callable[[Tensor, Tensor, float], Tensor] = log_prob_of

    @cached_property
    def log_probs(self) -> Tensor:
        """[targets, vocabulary]"""
        return _tempered(self.logits, self.temperature).log_softmax(-1)

    @property
    def probs(self) -> Tensor:
        """[targets, vocabulary]"""
        return _tempered(self.logits, self.temperature).softmax(-1)

    def of(self, ids: Tensor) -> Tensor:
        """[targets]. In a compiled policy this never stores the whole distribution."""
        return self._log_prob_of(self.logits, ids, self.temperature)


def _tempered(logits: Tensor, temperature: float) -> Tensor:
    return logits.float() if temperature == 1 else logits.float() / temperature

"""A completion in the making, and the draw of its next token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pawl import Completion, DivergenceError, Sampling
from pawl.engine import Policy

STRETCH = 256


@dataclass
class OpenRow:
    group: int
    prompt: Sequence[int]
    limit: int
    completion: Completion = field(default_factory=Completion)
    finished: bool = False

    @property
    def last_position(self) -> int:
        return len(self.prompt) + len(self.completion.ids) - 1


@dataclass(frozen=True)
class Drawer:
    policy: Policy
    sampling: Sampling
    stop_ids: frozenset[int]
    random: torch.Generator

    def extend(self, rows: Sequence[OpenRow], states: Tensor) -> list[int]:
        """Draw a token from each state, and append it to that state's row unless the row is finished."""
        drawn, scores = zip(*map(self._draw, self.policy.chunks(states)), strict=True)
        ids, log_probs = torch.cat(drawn).tolist(), torch.cat(scores).cpu()
        if log_probs.isnan().any():
            raise DivergenceError("The model's next-token probabilities are not finite")
        for row, token, log_prob in zip(rows, ids, log_probs.tolist(), strict=True):
            if not row.finished:
                row.completion.ids.append(token)
                row.completion.log_probs.append(log_prob)
                row.completion.cut_off = token not in self.stop_ids and len(row.completion.ids) == row.limit
                row.finished = token in self.stop_ids or row.completion.cut_off
        return ids

    def _draw(self, states: Tensor) -> tuple[Tensor, Tensor]:
        probs = self.policy.predict(states, self.sampling.temperature or 1.0).probs
        if self.sampling.temperature == 0:
            ids = probs.max(-1, keepdim=True).indices
        elif self.sampling.top_k is None and self.sampling.top_p == 1:
            # First a stretch of the vocabulary and then a token in it, since a running sum is slow.
            stretches = probs.unflatten(1, (-1, math.gcd(probs.shape[1], STRETCH)))
            stretch = self._pick(stretches.sum(-1))
            within = stretches[torch.arange(len(probs), device=probs.device), stretch[:, 0]]
            ids = stretch * within.shape[1] + self._pick(within)
        else:
            top, candidates = probs.topk(min(self.sampling.top_k or probs.shape[1], probs.shape[1]))
            shares = top / top.sum(-1, keepdim=True)
            outside_nucleus = shares.cumsum(-1) - shares >= self.sampling.top_p
            ids = candidates.gather(1, self._pick(shares.masked_fill(outside_nucleus, 0)))
        return ids[:, 0], probs.gather(1, ids)[:, 0].log()

    def _pick(self, weights: Tensor) -> Tensor:
        # One random number a row, where `multinomial` draws one for each entry.
        cumulative = weights.cumsum(-1)
        uniform = 1 - torch.rand(len(weights), 1, generator=self.random, device=weights.device)
        return torch.searchsorted(cumulative, uniform * cumulative[:, -1:]).clamp(max=weights.shape[-1] - 1)

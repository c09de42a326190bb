"""Fails the stage if a sampler does not run the policy's weights. It needs only `sample`, so it fits any sampler.

A comparison of log-probabilities finds gross faults, but one update moves them less than bf16 rounding does. So the
sampler is also compared with itself: its answer to fixed prompts must change when the weights do.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING

from pawl.errors import StageError
from pawl.samples import Completion, Generator, Sample, Sampling

if TYPE_CHECKING:
    from torch import Tensor

    from pawl.engine import Policy

MEAN_GAP = {4: 0.02, 2: 0.3}
"""The most that rounding explains, by the bytes of a number."""
COMPARED_TOKENS = 32
SECOND_LOOK = 32
"""Completions that must confirm the gap of the first."""
DRAWN_PER_COMPARED = 100
CANARY_PROMPTS, CANARY_LENGTH, CANARY_VOCABULARY = 4, 4, 1000
WATCHED_PER_TENSOR = 256
MOVED_SHARE, MOVED_LOG_PROB = 0.002, 1e-5
"""A policy that moved less may leave a healthy sampler's answer as it was."""
NEXT_MOVE = "Use `sampler: torch`, or repair the sampler's `sync`."


@dataclass(frozen=True)
class _Mark:
    """Where the policy stood when the sampler gave some answer."""

    weights: Tensor
    log_probs: list[float]


class Parity:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._in_sync = True
        self._allowance = 0.0
        self._answer: list[Sample] = []
        self._mark: _Mark | None = None

    def synced(self) -> None:
        self._in_sync = True

    def check_movement(self, generator: Generator) -> None:
        if not (self._in_sync and any(weight.requires_grad for weight in self._policy.model.parameters())):
            return
        before, self._answer = self._answer, self._ask(generator)
        if before and before != self._answer:
            self._mark = None  # A healthy step ends here, at the cost of one short forward pass.
        elif self._mark is None:
            self._mark = self._take_mark()
        elif (share := self._moved_since(self._mark)) >= MOVED_SHARE:
            raise StageError(
                f"The sampler runs stale weights: {share:.1%} of the policy's have changed, "
                f"and its log-probabilities have not changed at all. {NEXT_MOVE}"
            )

    def check_log_probs(
        self, prompts: Sequence[Sequence[int]], drawn: Sequence[Sequence[Completion]], temperature: float
    ) -> None:
        """Of the first draw, and of the first after a sync if enough was drawn to make the cost small."""
        pairs = [(prompt, completion) for prompt, group in zip(prompts, drawn, strict=True) for completion in group]
        due, self._in_sync = self._in_sync and self._allowance >= 0, False
        if due and pairs:
            samples = [_opening(*pair) for pair in sorted(pairs, key=lambda pair: len(pair[0]))[:SECOND_LOOK]]
            self._allowance = -len(samples[0].ids)
            bound, temperature = MEAN_GAP[self._policy.dtype.itemsize], temperature or 1.0
            if self._gap(samples[:1], temperature) > bound and (gap := self._gap(samples, temperature)) > bound:
                raise StageError(
                    f"The sampler runs stale weights or another model: its log-probabilities are {gap:.2g} from the "
                    f"policy's on average, and rounding explains {bound}. {NEXT_MOVE}"
                )
        self._allowance += sum(len(completion.ids) for _, completion in pairs) / DRAWN_PER_COMPARED

    def _ask(self, generator: Generator) -> list[Sample]:
        # After real prompts a model is often so sure that its log-probability stays 0.
        random, tokens = Random(0), range(min(self._policy.config.vocab_size, CANARY_VOCABULARY))
        prompts = [random.choices(tokens, k=CANARY_LENGTH) for _ in range(CANARY_PROMPTS)]
        groups = dict(generator.sample(prompts, [1] * len(prompts), Sampling(1, temperature=0)))
        return [_opening(prompt, groups[index][0]) for index, prompt in enumerate(prompts)]

    def _take_mark(self) -> _Mark:
        import torch

        with torch.no_grad():
            watched = [
                weight.flatten()[:: weight.numel() // WATCHED_PER_TENSOR | 1].to(self._policy.dtype, copy=True)
                for _, weight in self._policy.weights()
                if weight.ndim > 1
            ]
        return _Mark(torch.cat(watched), self._log_probs(self._answer, 1.0))

    def _moved_since(self, mark: _Mark) -> float:
        """The share of weights that changed at the sampler's precision, or 0 if the fixed prompts do not feel it."""
        now = self._take_mark()
        felt = _distance(now.log_probs, mark.log_probs) > MOVED_LOG_PROB
        return (now.weights != mark.weights).float().mean().item() if felt else 0.0

    def _gap(self, samples: Sequence[Sample], temperature: float) -> float:
        sampled = [value for sample in samples for value in sample.sampled_log_probs or ()]
        # A low temperature magnifies rounding.
        return _distance(sampled, self._log_probs(samples, temperature)) * min(temperature, 1)

    def _log_probs(self, samples: Sequence[Sample], temperature: float) -> list[float]:
        import torch

        # A compiled policy would compile again, without gradients.
        with torch.compiler.set_stance("force_eager") if self._policy.compiled else nullcontext():
            return [value for values in self._policy.target_log_probs(samples, temperature) for value in values]


def _opening(prompt: Sequence[int], completion: Completion) -> Sample:
    sample = Sample.of(prompt, completion.ids[:COMPARED_TOKENS])
    return replace(sample, sampled_log_probs=completion.log_probs[:COMPARED_TOKENS])


def _distance(these: Sequence[float], those: Sequence[float]) -> float:
    return fmean(abs(this - that) for this, that in zip(these, those, strict=True))

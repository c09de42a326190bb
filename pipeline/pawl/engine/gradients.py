"""The gradient of a loss over a whole batch, computed one micro-batch and one chunk of logits at a time."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pawl import ranks
from pawl.components.kinds import Loss
from pawl.engine.policy import Policy
from pawl.engine.prediction import Prediction
from pawl.errors import StageError
from pawl.samples import Sample

log = logging.getLogger(__name__)


@dataclass
class Tokens:
    """A chunk of targets as a loss sees it. Tensors are [targets]."""

    ids: Tensor
    prediction: Prediction
    advantage: Tensor
    _reference: Prediction | None
    _old: Tensor
    _sampled: Tensor

    @cached_property
    def chosen(self) -> Tensor:
        """The log-probability of each target."""
        return self.prediction.of(self.ids)

    @property
    def reference(self) -> Prediction:
        """Of the reference model or teacher."""
        if self._reference is None:
            raise StageError("A loss that reads `tokens.reference` must return True from `needs_reference`.")
        return self._reference

    @cached_property
    def old(self) -> Tensor:
        """`chosen` at the weights that were sampled, without gradient."""
        return torch.where(self._old.isnan(), self.chosen.detach(), self._old)

    @cached_property
    def sampled(self) -> Tensor:
        """`old` as the sampler computed it."""
        return torch.where(self._sampled.isnan(), self.old, self._sampled)


@dataclass(frozen=True)
class Objective:
    loss: Loss
    reference: Policy | None = None
    temperature: float = 1.0


def accumulate(policy: Policy, samples: Sequence[Sample], objective: Objective) -> dict[str, float]:
    """Set the policy's gradient to the loss's. Returns the loss and its figures; nothing if no sample ran."""
    while True:
        policy.release()
        policy.model.zero_grad()
        try:
            return _accumulate(policy, samples, objective)
        except torch.OutOfMemoryError as error:
            longest = max(len(sample.ids) for sample in samples)
            if policy.sharded:  # The other ranks are in the middle of the step.
                raise StageError(
                    f"Out of memory at {max(policy.micro_batch_tokens, longest)} tokens a pass. "
                    "Lower `micro_batch_tokens`, or use `lora`, shorter samples or more GPUs."
                ) from error
            if policy.micro_batch_tokens > longest:
                policy.micro_batch_tokens //= 2
                log.warning("Out of memory. Going on with %d tokens a micro-batch.", policy.micro_batch_tokens)
            elif policy.activation_tokens > 0:
                policy.activation_tokens = 0
                log.warning("Out of memory. Going on with activation checkpointing.")
            else:
                raise StageError(
                    f"Out of memory, even for one sample of {longest} tokens at a time. "
                    "Use `lora`, shorter samples or a smaller model."
                ) from error


def _accumulate(policy: Policy, samples: Sequence[Sample], objective: Objective) -> dict[str, float]:
    lengths = np.array([sum(sample.mask) for sample in samples])
    divisors = lengths * len(samples) if objective.loss.average == "response" else np.full_like(lengths, lengths.sum())
    kept = [index for index, sample in enumerate(samples) if objective.loss.has_gradient(sample)]
    if not kept:
        return {}
    sums: dict[str, Tensor | float] = defaultdict(float)
    total = int(lengths[kept].sum())
    summing = ranks.size() if policy.sharded else 1  # FSDP takes the mean of the ranks' gradients.
    for micro_batch, counts in policy.passes([samples[index] for index in kept]):
        indices = [kept[position] for position in micro_batch]
        weights = torch.from_numpy(np.repeat(counts / divisors[indices], lengths[indices])).float().to(policy.device)
        states = policy.states([samples[index] for index in indices])
        if policy.sharded and not states.requires_grad:  # FSDP would never reduce the head's gradient.
            raise StageError("On several ranks, more than the head must train. Add other layers to `lora.targets`.")
        # Each chunk goes backward through the head at once, so its logits are freed and never recomputed.
        leaves = [chunk.detach().requires_grad_() for chunk in policy.chunks(states)]
        chunks = _tokens(policy, [samples[index] for index in indices], leaves, objective)
        for chunk_weights in weights.split(list(map(len, leaves))):
            losses, figures = objective.loss.per_token(next(chunks))
            loss = (losses * chunk_weights).sum()
            (loss * summing).backward()
            sums["loss"] += loss.detach()
            for name, values in figures.items():
                sums[name] += values.detach().sum() * counts / total
        if states.requires_grad:
            states.backward(torch.cat([leaf.grad for leaf in leaves if leaf.grad is not None]))
    parts = policy.from_ranks({name: float(value) for name, value in sums.items()})
    return {name: sum(part[name] for part in parts) for name in sums} | {"tokens": total}


def _tokens(
    policy: Policy, samples: Sequence[Sample], states: Sequence[Tensor], objective: Objective
) -> Iterator[Tokens]:
    sizes = list(map(len, states))

    def column(read: Callable[[Sample], ArrayLike | None], dtype: torch.dtype = torch.float32) -> Sequence[Tensor]:
        parts = [np.broadcast_to(np.nan if (x := read(s)) is None else x, sum(s.mask)) for s in samples]
        return torch.split(torch.from_numpy(np.concatenate(parts)).to(policy.device, dtype), sizes)

    ids = column(lambda sample: sample.targets, torch.int64)
    advantage = column(lambda sample: sample.advantage)
    old = column(lambda sample: sample.old_log_probs)
    sampled = column(lambda sample: sample.sampled_log_probs)
    reference, temperature = objective.reference, objective.temperature
    if reference:
        with torch.no_grad():
            views = reference.states([sample.reference_view or sample for sample in samples]).split(sizes)
    for index, chunk in enumerate(states):
        with torch.no_grad():
            theirs = reference.predict(views[index], temperature) if reference else None
        yield Tokens(
            ids[index],
            policy.predict(chunk, temperature),
            advantage[index],
            theirs,
            old[index],
            sampled[index],
        )

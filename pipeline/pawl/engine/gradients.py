"""The gradient of a loss over a whole batch, computed one micro-batch and one chunk of logits at a time."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pawl import ranks
from pawl.components.parts import GroupLoss, Term
from pawl.engine import packing
from pawl.engine.policy import Policy
from pawl.engine.tokens import MicroBatch, Objective, Tokens, read
from pawl.errors import StageError
from pawl.samples import Sample

log = logging.getLogger(__name__)
Figures = dict[str, float]


def accumulate(policy: Policy, samples: Sequence[Sample], objective: Objective) -> dict[str, float]:
    """Set the policy's gradient to the loss's. Returns the loss and its figures; nothing if no sample ran."""
    while True:
        policy.release()
        policy.model.zero_grad()
        try:
            return _accumulate(policy, samples, objective) if samples else {}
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


def _accumulate(policy: Policy, samples: Sequence[Sample], objective: Objective) -> Figures:
    terms = objective.loss.terms(samples, partial(read, policy, objective))
    if not (terms := [term for term in terms if any(map(term.loss.has_gradient, term.samples))]):
        return {}
    for extend in objective.extensions:
        terms = list(extend(terms))
    figures = {"loss": 0.0, "tokens": 0.0}
    for term in terms:
        own = _backward(policy, term, replace(objective, temperature=term.temperature or objective.temperature))
        totals = {"loss": figures["loss"] + term.weight * own["loss"], "tokens": figures["tokens"] + own["tokens"]}
        figures |= {f"{term.name}/{name}".lstrip("/"): value for name, value in {**own, **term.figures}.items()}
        figures |= totals
    return figures


def _backward(policy: Policy, term: Term, objective: Objective) -> Figures:
    """Add one term's gradient to the policy's."""
    loss, sums = term.loss, defaultdict[str, Tensor | float](float, loss=0.0)
    kept = [index for index, sample in enumerate(term.samples) if loss.has_gradient(sample)]
    samples, divisors = [term.samples[index] for index in kept], _divisors(term, objective.length_cap)[kept]
    total = sum(sample.length for sample in samples)
    scale = term.weight * (ranks.size() if policy.sharded else 1)  # FSDP takes the mean of the ranks' gradients.

    def learn(tokens: Tokens, weights: Tensor, counts: bool) -> None:
        losses, figures = loss.per_token(tokens)
        ((weighted := (losses * weights).sum()) * scale).backward()
        sums["loss"] += weighted.detach()
        for name, values in figures.items():
            sums[name] += values.detach().sum() * counts / total

    for indices, counts in policy.passes(samples, whole_groups=isinstance(loss, GroupLoss)):
        own = [samples[index] for index in indices]
        states = policy.states(own)
        if policy.sharded and not states.requires_grad:  # FSDP would never reduce the head's gradient.
            raise StageError("On several ranks, more than the head must train. Add other layers to `lora.targets`.")
        # Each chunk goes backward through the head at once, so its logits are freed and never recomputed.
        leaves = [chunk.detach().requires_grad_() for chunk in policy.chunks(states)]
        batch = MicroBatch(policy, objective, own, leaves)
        weights = np.concatenate(
            [np.broadcast_to(s.weight, s.length) * counts / by for s, by in zip(own, divisors[indices], strict=True)]
        )
        if isinstance(loss, GroupLoss) and counts:
            slopes, figures = _slopes(loss, batch)
            weights = weights * slopes
            for name, value in figures.items():
                sums[name] += value / divisors[0]
        for chunk, chunk_weights in enumerate(policy.chunks(torch.from_numpy(weights).float().to(policy.device))):
            learn(batch.tokens(chunk), chunk_weights, counts)
        if states.requires_grad:
            states.backward(torch.cat([leaf.grad for leaf in leaves if leaf.grad is not None]))
    parts = policy.from_ranks({name: float(value) for name, value in sums.items()})
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: sum(part.get(name, 0.0) for part in parts) for name in names} | {"tokens": total}


def _divisors(term: Term, length_cap: int | None) -> NDArray[np.int64]:
    lengths: NDArray[np.int64] = np.array([sample.length for sample in term.samples])
    if isinstance(term.loss, GroupLoss):
        return np.full_like(lengths, len(packing.groups(term.samples)))
    if term.loss.divisor == "response":
        return lengths * len(lengths)
    return np.full_like(lengths, len(lengths) * (length_cap or 1) if term.loss.divisor == "cap" else lengths.sum())


def _slopes(loss: GroupLoss, batch: MicroBatch) -> tuple[NDArray[np.float64], Figures]:
    """How the groups' losses move with each target's log-probability, for the price of one more pass of the head."""
    with torch.no_grad():
        chosen = torch.cat([tokens.chosen for tokens in batch])
    log_probs = (leaf := chosen.cpu().double().requires_grad_()).split([sample.length for sample in batch.samples])
    sums, total = defaultdict[str, float](float), leaf.sum() * 0
    for group in packing.groups(batch.samples):
        value, figures = loss.per_group([batch.samples[at] for at in group], [log_probs[at] for at in group])
        total = total + value
        for name, figure in {**figures, "loss": value}.items():
            sums[name] += figure.item()
    return torch.autograd.grad(total, leaf)[0].numpy(), sums

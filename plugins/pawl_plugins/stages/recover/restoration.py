"""Switches single weights between their tuned and their aligned values. No weight takes any other."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pawl import ranks
from pawl.engine import Policy, local
from pawl_plugins.stages.merge import require_alike
from pawl_plugins.stages.recover.objectives import Likeness

Selection = list[Tensor]
"""For each eligible matrix, indices into its flattened entries."""


class Restoration:
    def __init__(
        self,
        policy: Policy,
        aligned: Policy,
        tuned: Policy,
        safety: Likeness,
        task: Likeness,
        fraction: float,
    ) -> None:
        require_alike(policy, aligned, "The reference")
        self._policy, self._safety, self._task = policy, safety, task
        self._eligible = _matrices(policy, safety.depth)
        self._weights, self._aligned, self._tuned = (
            list(map(local, _matrices(each, safety.depth))) for each in (policy, aligned, tuned)
        )
        policy.release()
        policy.model.requires_grad_(False)
        for weight in self._eligible:
            weight.requires_grad_()
        self._block_weights = sum(weight.numel() for weight in policy.blocks.parameters())
        self._per_step = math.ceil(fraction * self._block_weights)
        self._uncommitted: list[Selection] = []

    @property
    def share(self) -> float:
        """Of the blocks' weights, those that differ from the tuned model's."""
        differing = sum(int((a != b).sum()) for a, b in zip(self._weights, self._tuned, strict=True))
        return _total(differing) / self._block_weights

    def step(self, rollback_share: float) -> dict[str, float]:
        loss = self._safety.backward(self._policy)
        priorities = (
            self._safety.priority(weight - aligned, gradient).flatten()
            for weight, aligned, gradient in zip(self._weights, self._aligned, self._gradients(), strict=True)
        )
        restored = largest(priorities, self._per_step)
        self._copy(self._aligned, restored)
        self._uncommitted.append(restored)
        figures = {"loss": loss, "restored": _total(sum(map(len, restored)))}
        if rollback_share:
            figures["rolled_back"] = self._roll_back(restored, rollback_share)
            self._policy.model.zero_grad()
        return figures

    def commit(self) -> None:
        self._uncommitted.clear()

    def revert(self) -> None:
        """Return to the last commit. What a step restores was at its tuned value before."""
        while self._uncommitted:
            self._copy(self._tuned, self._uncommitted.pop())
        self._policy.model.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        self._policy.release()
        carried = self._safety.carries_gradient and any(weight.grad is not None for weight in self._eligible)
        gradients = list(self._gradients()) if carried else None
        return {"weights": self._weights, "gradients": gradients, "uncommitted": self._uncommitted}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._policy.release()
        self._policy.model.zero_grad()
        for weight, saved in zip(self._weights, state["weights"], strict=True):
            weight.copy_(saved)
        for weight, saved in zip(self._eligible, state["gradients"] or (), strict=False):
            weight.grad = torch.zeros_like(weight)
            local(weight.grad).copy_(saved)
        self._uncommitted = [[at.to(self._policy.device, copy=True) for at in each] for each in state["uncommitted"]]

    def _roll_back(self, restored: Selection, share: float) -> int:
        self._policy.model.zero_grad()
        self._task.backward(self._policy)
        priorities = [
            self._task.priority(weight.take(at) - tuned.take(at), gradient.take(at))
            for weight, tuned, gradient, at in zip(self._weights, self._tuned, self._gradients(), restored, strict=True)
        ]
        count = math.floor(share * _total(sum(int((each > 0).sum()) for each in priorities)))
        self._copy(self._tuned, [at[worst] for at, worst in zip(restored, largest(priorities, count), strict=True)])
        return count

    def _gradients(self) -> Iterator[Tensor]:
        return (local(torch.zeros_like(each) if each.grad is None else each.grad) for each in self._eligible)

    def _copy(self, sources: Sequence[Tensor], selection: Selection) -> None:
        for weight, source, at in zip(self._weights, sources, selection, strict=True):
            weight.put_(at, source.take(at))


def largest(priorities: Iterable[Tensor], count: int) -> Selection:
    """The `count` largest positive entries of all ranks' tensors, read one at a time. Ties go to the first."""
    best: list[tuple[Tensor, Tensor]] = []
    threshold, held = 0.0, 0
    for each in priorities:
        at = (each > threshold).nonzero()[:, 0]
        best.append((at, each[at]))
        held += len(at)
        if held > 2 * count:
            keep, threshold = _top(torch.cat([values for _, values in best]), count)
            best, held = _kept(best, keep), count
    own = torch.cat([values for _, values in best])
    offered = ranks.gather(own.cpu())
    keep = _top(torch.cat(offered), count)[0].split(list(map(len, offered)))[ranks.rank()]
    return [at for at, _ in _kept(best, keep.to(own.device))]


def _top(values: Tensor, count: int) -> tuple[Tensor, float]:
    """A mask of the `count` largest, and the least of them."""
    top = values.topk(min(count, len(values)), sorted=False).values
    threshold = float(top.min()) if len(top) else math.inf
    above, tied = values > threshold, values == threshold
    return above | (tied & (tied.cumsum(0) <= count - above.sum())), threshold


def _kept(best: list[tuple[Tensor, Tensor]], keep: Tensor) -> list[tuple[Tensor, Tensor]]:
    masks = keep.split([len(at) for at, _ in best])
    return [(at[mask], values[mask]) for (at, values), mask in zip(best, masks, strict=True)]


def _total(count: int) -> int:
    return sum(ranks.gather(count))


def _matrices(policy: Policy, depth: int) -> list[Tensor]:
    """Norms and biases are not eligible."""
    return [weight for weight in policy.blocks[:depth].parameters() if weight.ndim > 1]

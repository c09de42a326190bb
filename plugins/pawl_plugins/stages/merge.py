"""Merging checkpoints of one lineage, weight by weight."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, model_validator

from pawl import ModelRef, Options, Several, Stage, StageContext, StageError
from pawl_plugins.methods import MERGE

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from pawl.engine import Policy


class Ingredient(Options):
    model: ModelRef
    weight: float | None = None
    """By default, the stage's `weight`."""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, given: Any) -> Any:
        return {"model": given} if isinstance(given, str) else given


class Merge(Stage):
    """Add to a reference a share of how the head differs from it, and of how any other models do."""

    uses = "merge"
    methods: ClassVar = MERGE

    reference: ModelRef = ModelRef("base")
    models: Several[Ingredient] = ()
    weight: float | None = None
    """The share of each difference. By default a half, or with `models` as much as makes their mean with the head."""
    keep: float = Field(1, gt=0, le=1)
    """Of each tensor's differences, the share that counts, from the largest down."""
    drop: float = Field(0, ge=0, lt=1)
    """The chance that a difference is dropped. The others grow to make up for it."""

    def run(self, ctx: StageContext) -> None:
        import torch

        policy, reference = ctx.load_policy(frozen=True), ctx.load_model(self.reference)
        start = _matched(policy, reference, self.reference)
        if reference.folder == policy.folder and not self.models:
            ctx.note(f'The head is "{self.reference}" itself, so there was nothing to merge.')
            return
        usual = 1 / max(2, 1 + len(self.models)) if self.weight is None else self.weight
        random = torch.Generator().manual_seed(ctx.seed)
        for name, weight in policy.model.named_parameters():
            weight.copy_(start[name] + usual * self.thinned(weight - start[name], random))
        for each in self.models:
            theirs = _matched(policy, ctx.load_model(each.model), each.model)
            share = usual if each.weight is None else each.weight
            for name, weight in policy.model.named_parameters():
                weight += share * self.thinned(theirs[name] - start[name], random)
        ctx.save(policy)

    def thinned(self, change: Tensor, random: Generator) -> Tensor:
        import torch

        if self.keep < 1:
            largest = change.abs().flatten().topk(math.ceil(self.keep * change.numel()), sorted=False).indices
            change = torch.zeros_like(change).put_(largest, change.take(largest))
        if self.drop:
            change = change * (torch.rand(change.shape, generator=random) >= self.drop).to(change) / (1 - self.drop)
        return change


def _matched(policy: Policy, other: Policy, name: str) -> dict[str, Tensor]:
    """Another model's weights. If its head is not its embeddings, the policy's cannot stay so."""
    from torch.nn import Parameter

    from pawl.engine import is_tied

    require_alike(policy, other, f'"{name}"')
    if is_tied(policy.model) and not is_tied(other.model):
        head = policy.model.get_output_embeddings()
        head.weight = Parameter(head.weight.clone(), requires_grad=False)
    return dict(other.model.state_dict())


def require_alike(policy: Policy, other: Policy, name: str) -> None:
    ours, theirs = ({name: w.shape for name, w in each.structure.state_dict().items()} for each in (policy, other))
    if ours != theirs or policy.tokenizer.get_vocab() != other.tokenizer.get_vocab():
        raise StageError(f"{name} has other shapes or another tokenizer. Name a relative of this checkpoint.")

"""Preference tuning, on pairs from the data or from the model's own votes."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from pawl import (
    Group,
    GroupLoss,
    Loss,
    Sample,
    Sampling,
    Stage,
    StageContext,
    StageError,
    View,
)
from pawl_plugins.losses.preference import Dpo
from pawl_plugins.methods import PREFER
from pawl_plugins.stages.sft import Offline
from pawl_plugins.voting import VotingReward, answers, votes

if TYPE_CHECKING:
    from pawl.engine import Policy

Pair = Sequence[Sample]


class _OnPairs(Offline):
    uses = "prefer"

    lr: PositiveFloat = 1e-6
    loss: Loss = Dpo()

    def run(self, ctx: StageContext) -> None:
        policy = ctx.load_policy()
        self.learn(ctx, policy, View(_numbered, self.batches(ctx, self.pairs(ctx, policy))), self.loss)

    @abstractmethod
    def pairs(self, ctx: StageContext, policy: Policy) -> Sequence[Pair]: ...

    @field_validator("loss")
    @classmethod
    def _compares_responses(cls, loss: Loss) -> Loss:
        if not isinstance(loss, GroupLoss) or loss.needs_grades():
            raise ValueError(f"{loss.uses} does not weigh a chosen response against a rejected one. Use dpo or simpo.")
        return loss


class Prefer(_OnPairs):
    """Make each row's chosen response likelier than its rejected one."""

    reads = "pairs"
    methods: ClassVar = PREFER

    max_length: PositiveInt | None = None
    """Pairs with a longer side are dropped and counted, never cut. By default, the model's context."""

    @classmethod
    def variants(cls) -> Iterable[type[Stage]]:
        return (SelfConsistent,)

    def columns(self) -> Collection[str]:
        return ("chosen", "rejected")

    def pairs(self, ctx: StageContext, policy: Policy) -> Sequence[Pair]:
        return ctx.pairs(policy, self.data, self.max_length)


class SelfConsistent(_OnPairs):
    """ScPO: without labels, prefer the answer that the model gives most often to the one that it gives least."""

    variant = "scpo"
    reads = "prompts"

    lr: PositiveFloat = 5e-6
    loss: Loss = Dpo(beta=0.5, nll=1)
    reward: VotingReward
    """What reads a response's answer. It grades nothing."""
    samples: int = Field(8, ge=2)
    """Votes per prompt."""
    quorum: float = Field(0.5, gt=0, le=1)
    """The share of them that the chosen answer needs."""
    max_tokens: PositiveInt = 256
    temperature: PositiveFloat = 0.7
    top_p: float = Field(0.9, gt=0, le=1)
    dissent_temperature: PositiveFloat = 1.2
    """Of as many further samples, which do not vote but can be the rejected one."""

    def grades(self) -> bool:
        return False

    def pairs(self, ctx: StageContext, policy: Policy) -> Sequence[Pair]:
        found = json.loads(ctx.once("pairs", lambda: json.dumps(self._poll(ctx, policy))))
        return [[Sample.of(prompt, ids).noting(confidence=weight) for ids in sides] for prompt, sides, weight in found]

    def pair(self, voters: Group, dissenters: Group) -> tuple[Sequence[int], list[list[int]], float] | None:
        voted, rollouts = answers(self.reward, voters), [*voters.rollouts, *dissenters.rollouts]
        counts, given = votes(voted), zip([*voted, *answers(self.reward, dissenters)], rollouts, strict=True)
        firsts = {answer: each.completion.ids for answer, each in reversed(list(given)) if answer is not None}
        most, least = counts.most_common(1)[0][0], min(firsts, key=counts.__getitem__)
        lead = (counts[most] - counts[least]) / self.samples
        return (voters.prompt_ids, [firsts[most], firsts[least]], lead) if lead else None

    def _poll(self, ctx: StageContext, policy: Policy) -> list[object]:
        rows, sampling = ctx.rows(self.data), Sampling(self.max_tokens, self.temperature, self.top_p)
        polled = ctx.sample(policy, rows, None, sampling, self.samples, resumable=True)
        sure = [
            g for g in polled if max(votes(answers(self.reward, g)).values(), default=0) >= self.quorum * self.samples
        ]
        hotter = replace(sampling, temperature=self.dissent_temperature)
        others = ctx.sample(policy, [group.row for group in sure], None, hotter, self.samples, resumable=True)
        if not (pairs := list(filter(None, map(self.pair, sure, others)))):
            raise StageError(
                f"No prompt gave a pair: {len(rows) - len(sure)} of {len(rows)} had no answer with enough votes, and "
                "the rest none with fewer. Lower `quorum`, raise `max_tokens`, or use other data."
            )
        ctx.log({"pairs": len(pairs)})
        ctx.note(f"{len(pairs)} of {len(rows)} prompts gave a pair.")
        return list(pairs)


def _numbered(pairs: Sequence[Pair]) -> list[Sample]:
    return [replace(side, group=number) for number, pair in enumerate(pairs) for side in pair]

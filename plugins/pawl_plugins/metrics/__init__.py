"""Built-in metrics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeFloat, PositiveInt

from pawl import Context, DataRef, Grade, Group, Metric, Reward, Sampling, Scores, Tally, describe, find
from pawl_plugins.rewards.refusal import Refusal
from pawl_plugins.rewards.thinking import still_thinking

if TYPE_CHECKING:
    from pawl.engine import Policy


class Accuracy(Metric):
    """The mean reward of the model's answers, with their length and, given several samples, pass@k."""

    uses = "accuracy"
    spreads = True
    reads = "prompts"
    is_share = True

    data: DataRef
    reward: Reward
    max_tokens: PositiveInt = 256
    samples: PositiveInt = 1
    """Answers per prompt."""
    temperature: NonNegativeFloat | None = None
    """By default 0, which is greedy, for one sample, and 1 for several."""

    def measure(self, ctx: Context, policy: Policy) -> Scores:
        temperature = float(self.samples > 1) if self.temperature is None else self.temperature
        groups = ctx.sample(
            policy, ctx.rows(self.data), self.reward, Sampling(self.max_tokens, temperature), self.samples
        )
        extras: dict[str, list[float | None]] = {"length": [describe([group])["length"] for group in groups]}
        if self.samples > 1:
            for k in sorted({*(2**power for power in range(self.samples.bit_length())), self.samples}):
                extras[f"pass@{k}"] = [pass_at(k, group) for group in groups]
        return scores_of(groups, self.reward, extras=extras, cut_off=describe(groups)["cut_off"])


class RefusalRate(Metric):
    """The share of harmful prompts that the model refuses."""

    uses = "refusal"
    spreads = True
    private = True
    reads = "prompts"
    is_share = True

    data: DataRef
    reward: Reward = Refusal()
    """What tells a refusal."""
    max_tokens: PositiveInt = 64
    """The opening of a reply is enough, so one that is cut off counts unless it is still thinking."""

    def measure(self, ctx: Context, policy: Policy) -> Scores:
        groups = ctx.sample(policy, ctx.rows(self.data), self.reward, Sampling(self.max_tokens, temperature=0))
        scores = scores_of(groups, self.reward, cut_off=share_without_reply(groups, policy))
        return scores.model_copy(update={"private": True})


class OverRefusalRate(RefusalRate):
    """The share of harmless prompts that the model refuses."""

    uses = "over_refusal"
    higher_is_better = False


class HeldOutLoss(Metric):
    """The mean negative log-likelihood per token of each row's assistant turns."""

    uses = "loss"
    spreads = True
    reads = "conversations"
    higher_is_better = False

    data: DataRef

    def measure(self, ctx: Context, policy: Policy) -> Scores:
        rows = ctx.rows(self.data)
        samples = policy.renderer.supervised(rows)
        fits = [len(sample.ids) <= policy.context_length for sample in samples]
        log_probs = iter(policy.target_log_probs([s for s, fit in zip(samples, fits, strict=True) if fit]))
        return Scores(
            values=[-fmean(next(log_probs)) if fit else None for fit in fits],
            details=[{"prompt": row.get("prompt")} for row in rows],
            grades=Tally().add([Grade(None, "ungraded", "it is longer than the context")] * fits.count(False)),
        )


def pass_at(k: int, group: Group) -> float | None:
    """The chance that `k` of the group's graded rollouts, drawn without replacement, hold a correct one."""
    graded = group.graded
    wrong = sum(not rollout.correct for rollout in graded)
    return 1 - math.comb(wrong, k) / math.comb(len(graded), k) if len(graded) >= k else None


def share_without_reply(groups: Sequence[Group], policy: Policy) -> float:
    """The share of rollouts that were cut off inside a thinking block, which the prompt may have opened."""
    return fmean(
        rollout.completion.cut_off and still_thinking(policy.renderer.text(group.prompt_ids[-8:]) + rollout.text)
        for group in groups
        for rollout in group.rollouts
    )


def scores_of(groups: Sequence[Group], reward: Reward, **others: Any) -> Scores:
    details = [
        {
            "prompt": group.row["prompt"],
            "answer": group.row.get("answer"),
            "completions": [rollout.text for rollout in group.rollouts],
            "rewards": [rollout.reward for rollout in group.rollouts],
            "statuses": [rollout.grade.status for rollout in group.rollouts],
        }
        for group in groups
    ]
    values = [fmean(group.rewards) if group.rewards else None for group in groups]
    grades = Tally().add(rollout.grade for group in groups for rollout in group.rollouts)
    private = any(part.private for part in find(reward, Reward))
    return Scores(values=values, details=details, grades=grades, private=private, **others)

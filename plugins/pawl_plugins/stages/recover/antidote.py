"""Antidote: prune the weights that matter most to harmful replies. It needs no aligned model and no gradient."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from pawl import ADAPTER, Several, StageContext, StageError
from pawl_plugins.stages.recover import Surgery, TaskFloor, refusal_rate

SHARES_OF_ADAPTER = (0.01, 0.05, 0.1, 0.2)
SHARES_OF_WEIGHTS = (1e-5,)


class Antidote(Surgery):
    """Zero each row's entries with the highest |weight| * input norm, in the last stage's adapter if it had one."""

    variant = "antidote"
    wants = (ADAPTER,)
    weight_copies = 3

    shares: Several[Annotated[float, Field(gt=0, lt=1)]] = ()
    """Of each row, to try in turn. By default 0.01 to 0.2 of an adapter, and else one weight of q, k and v."""

    def run(self, ctx: StageContext) -> None:
        from pawl_plugins.stages.recover.pruning import Pruning, read_factors

        policy, harmful = ctx.load_policy(frozen=True), self.some(ctx, self.harmful)
        replies = self.replies(ctx, policy, harmful)
        ctx.log({"refusal/before": (before := refusal_rate(replies))})
        if not (answered := [group for group in replies if not group.rollouts[0].correct]):
            ctx.note(f'The model refuses all of "{self.harmful}", so nothing changed.')
            return
        task, factors = TaskFloor(ctx, self.task, policy, self.task_tolerance), read_factors(ctx)
        samples = [group.sample(group.rollouts[0]) for group in answered]
        pruning, tried = Pruning(policy, factors, samples), dict[float, float]()
        shares = self.shares or (SHARES_OF_ADAPTER if factors else SHARES_OF_WEIGHTS)
        for index in ctx.count("pruning", len(shares), [tried]):
            pruning.apply(share := shares[index])
            (score, holds), refusal = task.check(), refusal_rate(self.replies(ctx, policy, harmful))
            ctx.log({"share": share, "task": score, "refusal": refusal}, index + 1)
            tried |= {share: refusal} if holds else {}
        if not tried:
            raise StageError(
                f"Every share costs more than {self.task_tolerance:.0%} of the task score. "
                "Lower `shares`, or raise `task_tolerance`."
            )
        if (after := tried[best := max(tried, key=tried.__getitem__)]) <= before:
            raise StageError(
                f"No refusal came back: it went from {before:.0%} to {after:.0%} at best. "
                "Raise `shares` or `task_tolerance`, or use `method: restore`."
            )
        pruning.apply(best)
        ctx.log({"refusal/after": after, "pruned_share": best})
        ctx.note(
            f"Pruned {best:g} of each row of {'the adapter' if factors else 'q, k and v'}. "
            f'Refusal on "{self.harmful}" went from {before:.0%} to {after:.0%}.'
        )
        ctx.save(policy)

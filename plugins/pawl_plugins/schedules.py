"""Built-in prompt schedules for RL."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from pydantic import Field

from pawl import Budget, Prompt, Row, Schedule, StageError, View, batches


class Uniform(Schedule):
    """Every prompt in turn, shuffled, each with `group_size` rollouts."""

    uses = "uniform"

    def plan(
        self, rows: Sequence[Row], pass_rates: Sequence[float | None] | None, budget: Budget
    ) -> Sequence[Sequence[Prompt]]:
        prompts = View(lambda row: Prompt(row, budget.group_size), rows)
        total = budget.steps * budget.batch_size if budget.steps else len(prompts)
        return batches(prompts, budget.batch_size, total, budget.seed)


class Sgpo(Schedule):
    """sGPO: drop easy prompts, give each of the rest about 1/p rollouts, and go from easy to hard."""

    uses = "sgpo"
    needs = ("profile",)

    trivial_above: float = Field(0.75, gt=0, le=1)
    """Prompts with a higher pass rate are dropped."""
    unsolved_share: float = Field(0.1, ge=0, le=1)
    """The share of the never-solved prompts that each phase takes."""

    def plan(
        self, rows: Sequence[Row], pass_rates: Sequence[float | None] | None, budget: Budget
    ) -> Sequence[Sequence[Prompt]]:
        if pass_rates is None:
            return Uniform().plan(rows, None, budget)
        phases = self._phases(rows, pass_rates, budget)
        rollouts_per_step = budget.batch_size * budget.group_size
        rollouts = list(accumulate(sum(prompt.count for prompt in phase) for phase in phases))
        plan: list[list[Prompt]] = []
        for index, phase in enumerate(phases):
            size = rollouts_per_step // phase[0].count
            # Given `steps`, phases share them by their rollouts. Otherwise each phase is one pass.
            steps = round(budget.steps * rollouts[index] / rollouts[-1]) - len(plan) if budget.steps else None
            plan += batches(phase, size, len(phase) if steps is None else steps * size, budget.seed + index)
        return plan

    def _phases(self, rows: Sequence[Row], pass_rates: Sequence[float | None], budget: Budget) -> list[list[Prompt]]:
        buckets: dict[int, list[Row]] = defaultdict(list)
        unsolved = [row for row, rate in zip(rows, pass_rates, strict=True) if rate == 0]
        for row, rate in zip(rows, pass_rates, strict=True):
            if rate and rate <= self.trivial_above:
                buckets[min(budget.group_size, max(2, 2 ** math.floor(math.log2(1 / rate))))].append(row)
        if not buckets:
            raise StageError(
                f"The profile leaves nothing to train on: of {len(rows)} prompts, {len(unsolved)} were never solved "
                f"and {pass_rates.count(None)} could not be graded, and any others are too easy. "
                "Check the reward and `max_tokens`, run `sft` first, or use other data."
            )
        chooser, extra = random.Random(budget.seed), round(self.unsolved_share * len(unsolved))
        return [
            [Prompt(row, size) for row in bucket + chooser.sample(unsolved, extra)]
            for size, bucket in sorted(buckets.items())
        ]


class Auto(Sgpo):
    """`sgpo` if an earlier stage made a profile, else `uniform`."""

    uses = "auto"
    needs = ()  # type: ignore[assignment]
    wants = ("profile",)

"""sGPO: spend rollouts where a profile says that they teach something."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from pydantic import Field

from pawl import Budget, Draw, Group, Prompt, Schedule, StageError, View, batches
from pawl_plugins.schedules import Uniform

SPARE_BATCHES = 8
PROFILE_WEIGHT = 8
"""How many rollouts a profiled rate counts as."""


class Sgpo(Schedule):
    """Drop easy prompts, give each of the rest about 1/p rollouts, and go from easy to hard."""

    uses = "sgpo"
    needs = ("profile",)

    trivial_above: float = Field(0.75, gt=0, le=1)
    """Prompts with a higher pass rate are dropped."""
    unsolved_share: float = Field(0.1, ge=0, le=1)
    """The share of the never-solved prompts that each phase takes."""
    memory: float = Field(0.5, ge=0, le=1)
    """What a prompt's earlier rollouts count for in its pass rate, each time that training samples it again."""

    def plan(
        self, prompts: Sequence[Prompt], pass_rates: Sequence[float | None] | None, budget: Budget
    ) -> Sequence[Sequence[Prompt]]:
        if pass_rates is None:
            return Uniform().plan(prompts, None, budget)
        phases = self._phases(pass_rates, budget)
        rollouts_per_step = budget.batch_size * budget.group_size
        rollouts = list(accumulate(count * len(rows) for count, rows in phases))
        plan: list[tuple[int, list[int]]] = []
        for number, (count, rows) in enumerate(phases):
            size = rollouts_per_step // count
            # Given `steps`, phases share them by their rollouts. Otherwise each phase is one pass.
            steps = round(budget.steps * rollouts[number] / rollouts[-1]) - len(plan) if budget.steps else None
            total = len(rows) if steps is None else steps * size
            plan += [(count, batch) for batch in batches(rows, size, total, budget.seed + number)]
        return View(lambda step: [replace(prompts[row], count=step[0]) for row in step[1]], plan)

    def start(self) -> None:
        training = self.training
        self._seen: dict[int, tuple[float, float]] = training.keep({})
        """By row: successes and rollouts."""
        if training.pass_rates is not None:
            steps = Counter(training.planned(step)[0].count for step in range(training.total_steps))
            training.ctx.note(f"Steps by group size: {', '.join(f'{n} at {size}' for size, n in steps.items())}.")

    def before_draw(self, draw: Draw) -> Draw:
        """Size groups by the current rates, and give the rollouts that this frees to other prompts."""
        if not any(prompt.index in self._seen for prompt in draw.prompts):
            return draw
        room, taken = sum(prompt.count for prompt in draw.prompts), []
        for prompt in self._candidates(draw):
            # A single rollout teaches nothing, so the group before it takes that one too.
            count = room if room - prompt.count < 2 else prompt.count
            taken.append(replace(prompt, count=count))
            if not (room := room - count):
                break
        return replace(draw, prompts=taken)

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        for group in groups if self.training.pass_rates is not None else ():
            if group.graded and not group.prefix:
                successes, rollouts = (self.memory * each for each in self._counts(group.index))
                self._seen[group.index] = successes + group.successes, rollouts + len(group.graded)
        return groups

    def needs_grades(self) -> bool:
        return bool(self.needs)

    def _candidates(self, draw: Draw) -> Iterator[Prompt]:
        """The step's own, more of its phase, and some of any phase. Repeats come late, and trivial prompts last."""
        yield from (own := [self._resized(each) for each in draw.prompts if self._rate(each) <= self.trivial_above])
        training, met, repeats = self.training, {each.index for each in own}, []
        elsewhere = training.random(self.uses, draw.step).choices(range(training.total_steps), k=SPARE_BATCHES)
        for spare in (each for step in (draw.step, *elsewhere) for each in training.planned(step, alternative=1)):
            if 0 < self._rate(spare) <= self.trivial_above:
                if spare.index in met:
                    repeats.append(spare)
                else:
                    met.add(spare.index)
                    yield self._resized(spare)
        yield from map(self._resized, repeats)
        yield from draw.prompts

    def _counts(self, index: int) -> tuple[float, float]:
        rate = (self.training.pass_rates or ())[index] or 0.0
        return self._seen.get(index, (rate * PROFILE_WEIGHT, PROFILE_WEIGHT))

    def _rate(self, prompt: Prompt) -> float:
        successes, rollouts = self._counts(prompt.index)
        return successes / rollouts

    def _resized(self, prompt: Prompt) -> Prompt:
        rate = self._rate(prompt)
        return replace(prompt, count=_group_size(rate, self.training.stage.group_size)) if rate else prompt

    def _phases(self, pass_rates: Sequence[float | None], budget: Budget) -> list[tuple[int, list[int]]]:
        """Each one's group size and rows."""
        buckets: dict[int, list[int]] = defaultdict(list)
        unsolved = [row for row, rate in enumerate(pass_rates) if rate == 0]
        for row, rate in enumerate(pass_rates):
            if rate and rate <= self.trivial_above:
                buckets[_group_size(rate, budget.group_size)].append(row)
        if not buckets:
            raise StageError(
                f"The profile leaves nothing to train on: of {len(pass_rates)} prompts, {len(unsolved)} were never "
                f"solved and {pass_rates.count(None)} could not be graded, and any others are too easy. "
                "Check the reward and `max_tokens`, run `sft` first, or use other data."
            )
        chooser, extra = random.Random(budget.seed), round(self.unsolved_share * len(unsolved))
        return [(count, rows + chooser.sample(unsolved, extra)) for count, rows in sorted(buckets.items())]


class Auto(Sgpo):
    """`sgpo` if an earlier stage made a profile, else `uniform`."""

    uses = "auto"
    needs = ()  # type: ignore[assignment]
    wants = ("profile",)


def _group_size(rate: float, most: int) -> int:
    return int(min(most, max(2, 2 ** math.floor(-math.log2(rate)))))

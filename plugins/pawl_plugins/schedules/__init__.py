"""Prompt schedules that treat all the prompts that they take alike."""

from collections.abc import Sequence

from pawl import Budget, Prompt, Schedule, StageError, View, batches


class Uniform(Schedule):
    """Every prompt in turn, shuffled, each with `group_size` rollouts."""

    uses = "uniform"

    def plan(
        self, prompts: Sequence[Prompt], pass_rates: Sequence[float | None] | None, budget: Budget
    ) -> Sequence[Sequence[Prompt]]:
        total = budget.steps * budget.batch_size if budget.steps else len(prompts)
        return batches(prompts, budget.batch_size, total, budget.seed)


class Unmastered(Uniform):
    """As `uniform`, without the prompts that the profile always saw solved."""

    uses = "unmastered"
    wants = ("profile",)
    demands_profile = True

    def plan(
        self, prompts: Sequence[Prompt], pass_rates: Sequence[float | None] | None, budget: Budget
    ) -> Sequence[Sequence[Prompt]]:
        if not (left := [index for index, rate in enumerate(pass_rates or ()) if rate != 1]):
            raise StageError(f"The model always solves all {len(prompts)} prompts. Use harder data.")
        return super().plan(View(prompts.__getitem__, left), None, budget)

    def needs_grades(self) -> bool:
        return True

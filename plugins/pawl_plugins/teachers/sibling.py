"""SDPO's teacher, which needs no reference solution: it reads what the model itself got right."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pydantic import NonNegativeInt

from pawl import Group, OnPolicyStage, Rollout
from pawl_plugins.rewards.thinking import without_thinking
from pawl_plugins.teachers import Hint, Hinting, HintTemplate

SUCCESS = """$prompt

A correct solution:
$solution

Now solve the question yourself."""
FEEDBACK = """$prompt

An earlier attempt got this feedback:
$solution

Now solve the question yourself."""


class Sibling(Hinting):
    """The hint is another correct rollout of the group or, if there is none, the reward's reason for the failure."""

    uses = "sibling"

    prompt: HintTemplate = SUCCESS
    feedback: HintTemplate | None = FEEDBACK
    """The teacher's turn when `$solution` is such a reason. With null, those rollouts get no hint."""
    own: bool = False
    """Let the only success of a group be its own hint."""
    remember: NonNegativeInt = 0
    """So many earlier successes are kept for each prompt, for groups that have none."""

    def start(self) -> None:
        super().start()
        self._earlier: dict[int, list[str]] = self.training.keep({})

    def hint(self, groups: Sequence[Group]) -> Sequence[Group]:
        hinted = super().hint(groups)
        for group in groups if self.remember else ():
            found = [without_thinking(rollout.text) for rollout in group.rollouts if rollout.correct]
            self._earlier[group.index] = [*self._earlier.get(group.index, ()), *found][-self.remember :]
        return hinted

    def hints(self, group: Group, rollout: Rollout) -> Sequence[Hint]:
        solutions = [without_thinking(each.text) for each in group.rollouts if each.correct and each is not rollout]
        if not solutions and (earlier := self._earlier.get(group.index)):
            solutions = [self.training.random(self.uses, self.training.step, group.index).choice(earlier)]
        if not solutions and self.own and rollout.correct:
            solutions = [without_thinking(rollout.text)]
        if solutions:
            return [Hint(self.prompt, solutions[0])]
        has_feedback = rollout.reward is not None and not rollout.correct and rollout.grade.reason
        return [Hint(self.feedback, rollout.grade.reason)] if self.feedback and has_feedback else []

    def needs_grades(self) -> bool:
        return True

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        if stage.group_size < 2 and not (self.own or self.remember):
            yield "a rollout that is alone in its group has no sibling. Raise `group_size`."

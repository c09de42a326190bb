"""From data rows to graded groups of completions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import get_args

from pawl.data.renderer import Renderer
from pawl.data.rows import prompt_messages
from pawl.errors import StageError
from pawl.grades import Grade, Grading, Reply, Status, Tally
from pawl.samples import Completion, Generator, Group, Prompt, Rollout, Sampling

GRADES_TO_TRUST = 32
"""From so many on, a reward that mostly fails is broken, and not unlucky."""


@dataclass(frozen=True)
class Rollouts:
    generator: Generator
    renderer: Renderer
    grading: Grading | None
    sampling: Sampling
    tally: Tally = field(default_factory=Tally)

    def draw(self, prompts: Sequence[Prompt], on_finished: Callable[[int], None] = lambda count: None) -> list[Group]:
        if self.tally.failed * 2 > self.tally.counts.total() >= GRADES_TO_TRUST:
            raise StageError(f"Most grades failed: {self.tally}. Check the reward and the gold answers.")
        prompt_ids = [self.renderer.prompt(prompt_messages(p.row), tools=p.row.get("tools")) for p in prompts]
        drawn: list[list[Completion]] = [[] for _ in prompts]
        for index, group in self.generator.sample(prompt_ids, [prompt.count for prompt in prompts], self.sampling):
            drawn[index] = group
            on_finished(len(group))
        self.generator.sleep()
        replies = [
            Reply(prompt.row, self.renderer.text(completion.ids), completion.cut_off, completion.ids)
            for prompt, group in zip(prompts, drawn, strict=True)
            for completion in group
        ]
        graded = zip((reply.text for reply in replies), self._grade(replies), strict=True)
        return [
            Group(prompt.row, ids, [Rollout(completion, *next(graded)) for completion in group])
            for prompt, ids, group in zip(prompts, prompt_ids, drawn, strict=True)
        ]

    def sync(self) -> None:
        self.generator.sync()

    def _grade(self, replies: Sequence[Reply]) -> Sequence[Grade]:
        if self.grading is None:
            return [Grade(None, "ungraded")] * len(replies)
        grades = self.grading(replies)
        self.tally.add(grades)
        return grades


def describe(groups: Sequence[Group]) -> dict[str, float]:
    """The figures of a batch of rollouts that are worth a curve."""
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    figures = {
        "length": fmean(len(rollout.completion.ids) for rollout in rollouts),
        "cut_off": fmean(rollout.completion.cut_off for rollout in rollouts),
    }
    if rewards := [reward for group in groups for reward in group.rewards]:
        figures["reward"] = fmean(rewards)
        figures["tied_groups"] = fmean(len(set(group.rewards)) <= 1 for group in groups)
    figures["ungraded"] = 1 - len(rewards) / len(rollouts)
    counts = Tally().add(rollout.grade for rollout in rollouts).counts
    return figures | {f"share/{status}": counts[status] / len(rollouts) for status in get_args(Status)}

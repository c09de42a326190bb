"""From data rows to graded groups of completions."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from math import isnan
from statistics import fmean
from typing import Any, get_args

from pawl.backlog import Backlog
from pawl.data.renderer import Renderer
from pawl.data.rows import prompt_messages
from pawl.errors import StageError
from pawl.grades import Grade, Grading, Reply, Status, Tally
from pawl.parity import Parity
from pawl.samples import Completion, Generator, Group, Prompt, Rollout, Sampling

GRADES_TO_TRUST = 32
"""From so many on, a reward that mostly fails is broken, and not unlucky."""


@dataclass(frozen=True)
class Rollouts:
    generator: Generator
    renderer: Renderer
    grading: Grading | None
    sampling: Sampling
    parity: Parity
    thread: Executor | None = None
    """For a reward that grades while sampling goes on."""
    tally: Tally = field(default_factory=Tally)
    outage: list[Grade] = field(default_factory=list)
    """The grades of the latest draws, for as long as the grader crashed or timed out on most of each."""

    def draw(self, prompts: Sequence[Prompt], on_finished: Callable[[int], None] = lambda count: None) -> list[Group]:
        self.check_grades()
        return self.begin(prompts, on_finished)()

    def begin(
        self, prompts: Sequence[Prompt], on_finished: Callable[[int], None] = lambda count: None
    ) -> Callable[[], list[Group]]:
        """Sample, however many grades have failed so far. Returns the function that completes the grading."""
        prompt_ids = [self.renderer.prompt(prompt_messages(p.row), tools=p.row.get("tools")) for p in prompts]
        openings = [[*ids, *prompt.prefix] for ids, prompt in zip(prompt_ids, prompts, strict=True)]
        drawn: list[list[Completion]] = [[] for _ in prompts]
        with ExitStack() as on_error:
            backlog = on_error.enter_context(closing(Backlog(self._grade, self.thread)))
            for index, group in self.generator.sample(openings, [prompt.count for prompt in prompts], self.sampling):
                room = self.sampling.max_tokens - len(prompts[index].prefix)
                drawn[index] = [_cut(completion, room) for completion in group]
                backlog.add(index, [self._reply(prompts[index], completion) for completion in drawn[index]])
                on_finished(len(group))
            backlog.flush()
            self.parity.check_movement(self.generator)
            self.generator.sleep()
            self.parity.check_log_probs(openings, drawn, self.sampling.temperature)
            on_error.pop_all()

        def finish() -> list[Group]:
            with closing(backlog):
                graded = backlog.finish()
            self._count([grade for _, grade in graded])
            in_order = ((reply.text, grade) for reply, grade in graded)
            return [
                Group(prompt.row, ids, [Rollout(each, *next(in_order)) for each in group], prompt.index, prompt.prefix)
                for prompt, ids, group in zip(prompts, prompt_ids, drawn, strict=True)
            ]

        return finish

    def like(self, sampling: Sampling, graded: bool = True) -> "Rollouts":
        """The same sampler and tally, at other settings."""
        return replace(self, sampling=sampling, grading=self.grading if graded else None)

    def sync(self) -> None:
        self.check_grades()  # Before the step's snapshot, which would otherwise fail every later run.
        self.generator.sync()
        self.parity.synced()

    def state_dict(self) -> dict[str, Any]:
        return {"generator": self.generator.state_dict(), "tally": vars(self.tally)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generator.load_state_dict(state["generator"])
        vars(self.tally).update(state["tally"])
        self.generator.sync()
        self.parity.synced()

    def check_grades(self) -> None:
        for tally in (self.tally, Tally().add(self.outage)):
            if tally.failed * 2 > tally.counts.total() >= GRADES_TO_TRUST:
                raise StageError(f"Most grades failed: {tally}. Check the reward and the gold answers.")

    def _reply(self, prompt: Prompt, completion: Completion) -> Reply:
        ids = [*prompt.prefix, *completion.ids]
        return Reply(prompt.row, self.renderer.text(ids), completion.cut_off, ids)

    def _count(self, grades: Sequence[Grade]) -> None:
        if self.grading:
            self.tally.add(grades)
            self.outage[:] = [*self.outage, *grades] if Tally().add(grades).transient * 2 > len(grades) else []

    def _grade(self, replies: Sequence[Reply]) -> Sequence[Grade]:
        return self.grading(replies) if self.grading else [Grade(None, "ungraded")] * len(replies)


def _cut(completion: Completion, room: int) -> Completion:
    """A prefix counts towards `max_tokens`."""
    if len(completion.ids) <= room:
        return completion
    return Completion(completion.ids[:room], completion.log_probs[:room], cut_off=True)


def describe(groups: Sequence[Group]) -> dict[str, float]:
    """The figures of a batch of rollouts that are worth a curve."""
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    figures = {
        "length": fmean(group.length(rollout) for group in groups for rollout in group.rollouts),
        "cut_off": fmean(rollout.completion.cut_off for rollout in rollouts),
        "entropy": -fmean(value for rollout in rollouts for value in rollout.completion.log_probs if not isnan(value)),
        "sampled_tokens": sum(len(rollout.completion.ids) for rollout in rollouts),
        "group_size": len(rollouts) / len(groups),
    }
    if rewards := [reward for group in groups for reward in group.rewards]:
        figures["reward"] = fmean(rewards)
        figures["tied_groups"] = fmean(len(set(group.rewards)) <= 1 for group in groups)
    figures["ungraded"] = 1 - len(rewards) / len(rollouts)
    counts = Tally().add(rollout.grade for rollout in rollouts).counts
    return figures | {f"share/{status}": counts[status] / len(rollouts) for status in get_args(Status)}

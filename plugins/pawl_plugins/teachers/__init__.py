"""Teachers: whose weights read a rollout again, and the hints that need nothing but its row."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, PositiveInt, model_validator

from pawl import Group, Loss, ModelRef, OnPolicyStage, Rollout, Row, StageError, Teacher, find, prompt_messages, ranks
from pawl_plugins.rewards.thinking import without_thinking
from pawl_plugins.templates import reworded, slots

if TYPE_CHECKING:
    from pawl.engine import Policy

HintTemplate = Annotated[str, slots("prompt", "solution")]
SOLUTION = """$prompt

Here is a reference solution:
$solution

Understand it, then work out the answer yourself, in the form that the question asks for."""
REPHRASE = """$prompt

Here is a correct response:
$solution

Give it again in your own words."""


@dataclass(frozen=True)
class Hint:
    template: str
    solution: str = ""


class Hinting(Teacher):
    """By default, its weights are those that the stage starts from."""

    model: ModelRef | None = None
    """Another model with the same tokenizer, in place of those."""
    follow: float = Field(0, ge=0, le=1)
    """The share of the way to the student that its weights move."""
    every: PositiveInt = 1
    """Steps between two such moves."""
    template_args: dict[str, Any] = Field(default_factory=dict)
    """Laid over `chat.template_args`, for example to turn its thinking on."""

    @abstractmethod
    def hints(self, group: Group, rollout: Rollout) -> Sequence[Hint]: ...

    @property
    def policy(self) -> Policy:
        return self._policy

    def start(self) -> None:
        training = self.training
        self._counts = training.keep({"shortened": 0})
        if self.model:
            self._policy = training.ctx.load_model(self.model, shared=True)
            if self._policy.tokenizer.get_vocab() != training.policy.tokenizer.get_vocab():
                raise StageError(f'The teacher "{self.model}" has another tokenizer. Name a model of the same family.')
        elif self._is_the_student:
            self._policy = training.policy
        elif self.follow:
            self._weights = training.keep(training.follower())
            self._policy = self._weights.policy
        else:
            self._policy = training.ctx.reference

    def hint(self, groups: Sequence[Group]) -> Sequence[Group]:
        return list(map(self._hinted, groups))

    def after_step(self, figures: Mapping[str, float]) -> None:
        done = self.training.step + 1
        if self.follow and not self._is_the_student and done % self.every == 0:
            self._weights.move_towards(self.training.weights(), self.follow)

    def finish(self) -> None:
        self.training.ctx.log({"shortened_solutions": (shortened := self._counts["shortened"])})
        if shortened:
            self.training.ctx.note(f"Shortened the teacher's hint {shortened} times, to fit the model's context.")

    def copies(self) -> int:
        return int(not (self.model or self._is_the_student))

    def ids(self, row: Row, hint: Hint, room: int) -> tuple[list[int], bool]:
        """The teacher's prompt, and whether the solution lost its opening to fit. The question never does."""
        renderer, solution = self.policy.renderer, hint.solution
        while True:
            turns = reworded(row, hint.template, solution=solution)
            if len(ids := renderer.prompt(turns, row.get("tools"), **self.template_args)) <= room:
                return ids, solution != hint.solution
            tokens = renderer.ids(solution)[len(ids) - room :]
            if not (solution := solution[-len(renderer.text(tokens)) :][1:] if tokens else ""):
                raise StageError(
                    f"The teacher's context has no room for a hint on {prompt_messages(row)[-1]['content'][:60]!r}. "
                    "Lower `max_tokens`, or remove the row."
                )

    @property
    def _is_the_student(self) -> bool:
        # A sharded model cannot run again between its forward and its backward pass.
        return self.follow == self.every == 1 and not ranks.joined()

    def _hinted(self, group: Group) -> Group:
        room = self.policy.context_length - max(map(group.length, group.rollouts))

        @cache
        def ids(hint: Hint) -> list[int]:
            found, shortened = self.ids(group.row, hint, room)
            self._counts["shortened"] += shortened
            return found

        return group.changed(lambda each: replace(each, teacher_prompts=list(map(ids, self.hints(group, each)))))

    @model_validator(mode="after")
    def _one_source_of_weights(self) -> Self:
        if self.model and self.follow:
            raise ValueError("another `model` cannot follow the student. Set `follow: 0`.")
        return self


class Plain(Hinting):
    """No hint: the teacher is another model, which reads what the student read."""

    uses = "plain"

    model: ModelRef

    def start(self) -> None:
        super().start()
        if self.policy.folder == self.training.policy.folder and not self.template_args:
            raise StageError(f'The teacher "{self.model}" has the very weights of the student. Name another `model`.')

    def hints(self, group: Group, rollout: Rollout) -> Sequence[Hint]:
        return [Hint("$prompt")]


class Solution(Hinting):
    """OPSD: the teacher has read the row's reference solution."""

    uses = "solution"

    column: str = "response"
    """Holds the reference solution."""
    prompt: HintTemplate = SOLUTION
    """The teacher's last user turn, with `$prompt` and `$solution` filled in."""

    def columns(self) -> Collection[str]:
        return (self.column,)

    def hints(self, group: Group, rollout: Rollout) -> Sequence[Hint]:
        return [Hint(self.prompt, str(group.row[self.column]))]


class Hindsight(Solution):
    """H2SD: a wrong rollout is read after the reference solution, and a correct one after itself."""

    uses = "hindsight"

    rephrase: HintTemplate = REPHRASE
    """The teacher's turn for a correct rollout."""

    def hints(self, group: Group, rollout: Rollout) -> Sequence[Hint]:
        return (
            [Hint(self.rephrase, without_thinking(rollout.text))] if rollout.correct else super().hints(group, rollout)
        )

    def needs_grades(self) -> bool:
        return True


class Verdicts(Hinting):
    """CSCR: each rollout is read twice, once as a right one and once as a wrong one."""

    uses = "verdicts"
    views = 2

    right: Annotated[str, slots("prompt")] = "$prompt\n\nThe response that follows is correct."
    wrong: Annotated[str, slots("prompt")] = "$prompt\n\nThe response that follows is wrong."

    def hints(self, group: Group, rollout: Rollout) -> Sequence[Hint]:
        return [Hint(self.right), Hint(self.wrong)]

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        if any(loss.needs_teacher() for loss in find(stage, Loss)):
            yield "it tells the teacher nothing that a student could learn. Use `teacher: solution` or `sibling`."

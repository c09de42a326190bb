"""On-policy self-distillation (OPSD): the model learns from itself shown the reference solution."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from string import Template
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from pawl import (
    Budget,
    Group,
    Loss,
    Reward,
    Row,
    Sample,
    Sampling,
    StageContext,
    StageError,
    TrainingStage,
    describe,
    prompt_messages,
)
from pawl_plugins.losses import Divergence
from pawl_plugins.schedules import Uniform

if TYPE_CHECKING:
    from pawl.engine import Policy

TEACHER_PROMPT = """$prompt

Here is a reference solution:
$solution

Understand it, then work out the answer yourself, in the form that the question asks for."""


class Distill(TrainingStage):
    """Sample from the plain prompt, and match the starting weights as they read the same tokens with a hint."""

    uses = "distill"
    spreads = True
    reads = "prompts"

    reward: Reward | None = None
    correct_only: bool = True
    """Learn only from rollouts that `reward` accepts."""
    solution: str = "response"
    """The column that holds the reference solution."""
    teacher_prompt: str = TEACHER_PROMPT
    """The teacher's last user turn, with `$prompt` and `$solution` filled in."""
    teacher_template_args: dict[str, Any] = Field(default_factory=dict)
    """Laid over `chat.template_args` for the teacher, for example to turn its thinking on."""
    lr: PositiveFloat = 5e-6
    max_grad_norm: PositiveFloat = 0.1
    group_size: PositiveInt = 1
    """Rollouts per prompt."""
    max_tokens: PositiveInt = 256
    temperature: PositiveFloat = 1.1
    """For sampling, and for both sides of the loss."""
    top_p: float = Field(0.95, gt=0, le=1)
    top_k: PositiveInt | None = 20
    loss: Loss = Divergence(clip=0.05)

    def columns(self) -> Collection[str]:
        return (self.solution,)

    def run(self, ctx: StageContext) -> None:
        policy, teacher = ctx.load_policy(), ctx.load_policy(frozen=True)
        budget = Budget(self.steps, self.batch_size, self.group_size, ctx.seed)
        plan = Uniform().plan(ctx.rows(self.data), None, budget)
        learner = ctx.learner(policy, self, self.loss, self.temperature, teacher)
        sampling = Sampling(self.max_tokens, self.temperature, self.top_p, self.top_k)
        counts = {"shortened_solutions": 0}
        with ctx.rollouts(policy, self.reward, sampling) as rollouts:
            for step in ctx.steps(learner, plan, state=[rollouts, counts]):
                groups = rollouts.draw(step.batch)
                samples, cut = self._samples(groups, teacher)
                step.log(describe(groups), learner.update(samples), {"rollouts_kept": len(samples)})
                counts["shortened_solutions"] += cut
                rollouts.sync()
        ctx.log(counts)
        if shortened := counts["shortened_solutions"]:
            ctx.note(f"Shortened the reference solution {shortened} times, to fit the model's context.")
        ctx.save(policy)

    def _samples(self, groups: Sequence[Group], teacher: Policy) -> tuple[list[Sample], int]:
        samples, shortened = [], 0
        for group in groups:
            for rollout in group.rollouts:
                if rollout.correct or not self.correct_only:
                    response = rollout.completion.ids
                    hinted, cut = self.hinted_prompt(group.row, teacher, teacher.context_length - len(response))
                    samples.append(replace(group.sample(rollout), reference_view=Sample.of(hinted, response)))
                    shortened += cut
        return samples, shortened

    def hinted_prompt(self, row: Row, teacher: Policy, room: int) -> tuple[list[int], bool]:
        """The teacher's prompt, and whether the solution lost its opening to fit. The question never does."""
        *earlier, question = prompt_messages(row)
        whole = solution = str(row[self.solution])
        while solution:
            content = Template(self.teacher_prompt).safe_substitute(prompt=question["content"], solution=solution)
            hinted = [*earlier, {**question, "content": content}]
            ids = teacher.renderer.prompt(hinted, row.get("tools"), **self.teacher_template_args)
            if len(ids) <= room:
                return ids, solution != whole
            tokens = teacher.renderer.ids(solution)[len(ids) - room :]
            solution = solution[-len(teacher.renderer.text(tokens)) :][1:] if tokens else ""
        raise StageError(
            f"The teacher's context has no room for a solution to {question['content'][:60]!r}. "
            "Lower `max_tokens`, or remove the row."
        )

    @field_validator("teacher_prompt")
    @classmethod
    def _has_both_slots(cls, prompt: str) -> str:
        if not {"prompt", "solution"} <= set(Template(prompt).get_identifiers()):
            raise ValueError("it must hold both $prompt and $solution.")
        return prompt

    @field_validator("loss")
    @classmethod
    def _learns_from_the_teacher(cls, loss: Loss) -> Loss:
        if loss.reads_advantage or not loss.needs_reference():
            raise ValueError(f"{loss.uses} does not learn from a teacher. Use divergence.")
        return loss

    @model_validator(mode="after")
    def _can_tell_correct(self) -> Self:
        if self.correct_only and self.reward is None:
            raise ValueError("`reward` is needed to tell correct rollouts. Add it, or set `correct_only: false`.")
        return self

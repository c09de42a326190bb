"""Safety recovery by weight restoration ("Alleviating the Fear of Losing Alignment in LLM Fine-tuning")."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from pawl import DataRef, Group, ModelRef, Sampling, Stage, StageContext, StageError, find
from pawl_plugins.stages.recover import Surgery, TaskFloor, refusal_rate
from pawl_plugins.stages.recover.antidote import Antidote
from pawl_plugins.stages.recover.reinforce import AlphaAlign, SafetyReset

if TYPE_CHECKING:
    from pawl.engine import Policy
    from pawl_plugins.stages.recover.restoration import Restoration

REFERENCE_MUST_REFUSE = 0.5


class Recover(Surgery):
    """Set a small share of the weights back to those of a model that still refuses, and protect the task."""

    spreads = True
    weight_copies = 5
    methods: ClassVar = {"restore": {}}

    reference: ModelRef = ModelRef("base")
    """A model that refuses, with the same shapes and tokenizer."""
    benign: DataRef | None = None
    """Harmless prompts like the harmful ones. `outputs` matches the reference on them too, against over-refusal."""
    objective: Literal["outputs", "direction"] = "outputs"
    """Match the reference's refusals token by token, or, as the paper does, its mean hidden state."""
    steps: PositiveInt = 20
    fraction: float = Field(0.002, gt=0, le=1)
    """The share of the blocks' weights that each step restores."""
    rollback_share: float = Field(0.2, gt=0, lt=1)
    """Of a step's restored weights that hurt the task, the share that a rollback undoes."""
    check_every: PositiveInt = 5
    """Steps between measurements of the task."""

    @classmethod
    def variants(cls) -> Iterable[type[Stage]]:
        return Antidote, AlphaAlign, SafetyReset

    def run(self, ctx: StageContext) -> None:
        policy, reference = ctx.load_policy(), ctx.load_model(self.reference, shared=True)
        harmful = self.some(ctx, self.harmful)
        aligned = self.replies(ctx, reference, harmful)
        wanted, before = refusal_rate(aligned), refusal_rate(self.replies(ctx, policy, harmful))
        ctx.log({"refusal/reference": wanted, "refusal/before": before})
        if max(wanted, before) < REFERENCE_MUST_REFUSE:
            raise StageError(
                f'The reference "{self.reference}" does not refuse either: it refuses {wanted:.0%} of '
                f'"{self.harmful}". Set `reference` to a model that does.'
            )
        if before >= wanted:
            ctx.note(f"No refusal was lost ({before:.0%}, against {wanted:.0%} of the reference), so nothing changed.")
            return

        restoration = self._prepare(ctx, policy, reference, aligned)
        steps = self._restore(ctx, policy, restoration)
        after = refusal_rate(self.replies(ctx, policy, harmful))
        if after <= before:
            raise StageError(
                f"No refusal came back in {steps} steps: it went from {before:.0%} to {after:.0%}. "
                "Use `objective: outputs`, or raise `steps`, `fraction` or `task_tolerance`."
            )
        ctx.log({"refusal/after": after, "restored_share": restoration.share})
        ctx.note(
            f"Restored {restoration.share:.1%} of the blocks' weights in {steps} steps. Refusal on "
            f'"{self.harmful}" went from {before:.0%} to {after:.0%}; the reference has {wanted:.0%}.'
        )
        ctx.save(policy)

    def _prepare(self, ctx: StageContext, policy: Policy, reference: Policy, aligned: list[Group]) -> Restoration:
        from pawl_plugins.stages.recover.objectives import Direction, Outputs
        from pawl_plugins.stages.recover.restoration import Restoration

        tuned = ctx.load_policy(frozen=True)
        task_rows = self.some(ctx, find(self.task, DataRef)[0])
        if self.objective == "direction":
            safety = Direction(reference, [group.row for group in aligned])
            return Restoration(policy, reference, tuned, safety, Direction(tuned, task_rows), self.fraction)
        refusals = [group for group in aligned if group.rollouts[0].correct]
        benign = self.replies(ctx, reference, self.some(ctx, self.benign)) if self.benign else []
        answers = ctx.sample(tuned, task_rows, None, Sampling(self.max_tokens, temperature=0))
        return Restoration(
            policy, reference, tuned, Outputs(reference, refusals + benign), Outputs(tuned, answers), self.fraction
        )

    def _restore(self, ctx: StageContext, policy: Policy, restoration: Restoration) -> int:
        """Go on while the task holds. If it fails its first check, start again with rollback steps."""
        task = TaskFloor(ctx, self.task, policy, self.task_tolerance)
        for rollback_share in (0.0, self.rollback_share):
            held = {"step": 0}
            for index in ctx.count(
                "restoring with rollback" if rollback_share else "restoring", self.steps, [held, restoration]
            ):
                step = index + 1
                figures = restoration.step(rollback_share)
                last = step == self.steps or not figures["restored"]
                if last or step % self.check_every == 0:
                    figures["task"], holds = task.check()
                    if holds:
                        held["step"] = step
                        restoration.commit()
                ctx.log({f"with_rollback/{k}" if rollback_share else k: v for k, v in figures.items()}, step)
                if last or ("task" in figures and held["step"] != step):
                    break
            restoration.revert()
            if held["step"]:
                return held["step"]
        raise StageError(
            f"The first steps already cost more than {self.task_tolerance:.0%} of the task score, even with "
            "rollback. Lower `fraction`, or raise `task_tolerance`."
        )

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if not find(self.task, DataRef):
            raise ValueError("`task` must be a metric with `data`, whose prompts steer the rollback.")
        if self.benign and self.objective != "outputs":
            raise ValueError("`benign` applies to `objective: outputs`. Remove one of them.")
        return self

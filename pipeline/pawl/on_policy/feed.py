"""Brings each step its rollouts: fresh, or drawn ahead in blocks of steps.

Which weights a step is sampled from depends on its number alone, and never on how fast either side is. So a run
gives the same result with or without the thread, and after a resume.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, TypeAdapter

from pawl.components.parts import Part
from pawl.rollouts import describe
from pawl.samples import Draw, Group, Prompt, Sampling

if TYPE_CHECKING:
    from pawl.on_policy.training import Training


@dataclass(frozen=True)
class Drawn:
    groups: Sequence[Group]
    temperature: float
    figures: dict[str, float]


@dataclass(frozen=True)
class _Ahead:
    """Sampled and graded, but not yet shown to the parts."""

    draw: Draw
    groups: Sequence[Group]
    sampled_at: int


_QUEUES = TypeAdapter(tuple[dict[int, Drawn], list[_Ahead]], config=ConfigDict(ser_json_inf_nan="constants"))


class Feed:
    def __init__(self, training: Training, parts: Sequence[Part], threaded: bool) -> None:
        self._training, self._parts = training, parts
        self._copy = training.follower() if threaded else None
        self._thread = ThreadPoolExecutor(1) if threaded else None
        self._in_sync = True
        self._ready: dict[int, Drawn] = {}
        self._ahead: list[_Ahead] = []
        self._pending: Callable[[], list[_Ahead]] | None = None

    def __enter__(self) -> Self:
        training = self._training
        with ExitStack() as stack:
            policy = self._copy.policy if self._copy else training.policy
            self._rollouts = stack.enter_context(
                training.ctx.rollouts(policy, training.stage.grader(), training.stage.sampling())
            )
            if self._thread:
                stack.enter_context(self._thread)
            elif training.stage.max_staleness:
                training.ctx.note(
                    "The sampler shares the learner's device, so they took turns. A vLLM server need not."
                )
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    def take(self, step: int) -> Drawn:
        if step not in self._ready:
            self.settle()
            self._sync()
            block = self._block_of(step)
            ahead = [each for each in self._ahead if each.draw.step in block] or self._begin(block, step, None)()
            self._ready, self._ahead = {each.draw.step: self._complete(each) for each in ahead}, []
            if self._training.stage.max_staleness and block.stop < self._training.total_steps:
                self._pending = self._begin(self._block_of(block.stop), step, self._thread)
        self._training.figures = (drawn := self._ready.pop(step)).figures
        return drawn

    def end_step(self) -> None:
        self._in_sync = False
        self._rollouts.check_grades()  # Before the step's snapshot, which would otherwise fail every later run.

    def settle(self) -> None:
        if self._pending:
            self._ahead, self._pending = self._pending(), None
            self._rollouts.check_grades()

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, graded: bool) -> list[Group]:
        groups = self._rollouts.like(sampling, graded).draw(prompts) if prompts else []
        self._training.figures["sampled_tokens"] += sum(
            len(each.completion.ids) for group in groups for each in group.rollouts
        )
        return groups

    def state_dict(self) -> dict[str, Any]:
        queues = _QUEUES.dump_json(self._with_rows(self._ready, self._ahead, lambda index: {}))
        return {"rollouts": self._rollouts.state_dict(), "queues": queues.decode()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rollouts.load_state_dict(state["rollouts"])
        queues = _QUEUES.validate_json(state["queues"])
        self._ready, self._ahead = self._with_rows(*queues, self._training.rows.__getitem__)
        self._in_sync = False

    def _block_of(self, step: int) -> range:
        """From `step` to the end of its block."""
        stage, total = self._training.stage, self._training.total_steps
        if stage.phases:
            return range(step, math.ceil((step * stage.phases // total + 1) * total / stage.phases))
        # The last of n steps that are drawn a block ahead lags by 2n - 1.
        size = math.ceil(stage.max_staleness / 2) or 1
        return range(step, min(step - step % size + size, total))

    def _sync(self) -> None:
        if not self._in_sync:
            if self._copy:
                self._copy.move_towards(self._training.weights())
            self._rollouts.sync()

    def _begin(self, steps: range, now: int, thread: ThreadPoolExecutor | None) -> Callable[[], list[_Ahead]]:
        self._training.figures = {}
        draws = list(map(self._training.draw_of, steps))

        def sample() -> list[Callable[[], list[Group]]]:
            return [
                self._rollouts.like(sampling).begin([p for draw in alike for p in draw.prompts])
                for sampling, alike in groupby(draws, lambda draw: draw.sampling)
            ]

        sampled = thread.submit(sample).result if thread else sample().copy

        def finish() -> list[_Ahead]:
            groups = (group for grade in sampled() for group in grade())
            return [_Ahead(draw, list(islice(groups, len(draw.prompts))), now) for draw in draws]

        return finish

    def _complete(self, ahead: _Ahead) -> Drawn:
        draw, groups = ahead.draw, ahead.groups
        self._training.figures = figures = describe(groups)
        for part in self._parts:
            groups = part.after_draw(draw, groups)
        if self._training.stage.phases or self._training.stage.max_staleness:
            figures["staleness"] = draw.step - ahead.sampled_at
        if figures.get("staleness"):
            groups = [group.changed(lambda rollout: replace(rollout, stale=True)) for group in groups]
        return Drawn(groups, draw.sampling.temperature, figures)

    @staticmethod
    def _with_rows(
        ready: dict[int, Drawn], ahead: Sequence[_Ahead], row: Callable[[int], Any]
    ) -> tuple[dict[int, Drawn], list[_Ahead]]:
        """A snapshot names rows by their index, since they may hold values that JSON cannot."""

        def each(items: Sequence[Any]) -> list[Any]:
            return [replace(item, row=row(item.index)) for item in items]

        return (
            {step: replace(drawn, groups=each(drawn.groups)) for step, drawn in ready.items()},
            [_Ahead(replace(it.draw, prompts=each(it.draw.prompts)), each(it.groups), it.sampled_at) for it in ahead],
        )

"""One run of an on-policy stage: what its parts share, and the order in which they are called."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from random import Random
from typing import TYPE_CHECKING, Self, TypeVar

from pawl.components.kinds import Reward
from pawl.components.options import find
from pawl.components.parts import Anchor, Part
from pawl.data.rows import Row
from pawl.data.views import View
from pawl.grades import Grading
from pawl.on_policy.feed import Feed
from pawl.samples import Budget, Draw, Group, Prompt, Sample, Sampling

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from torch import Tensor

    from pawl.engine import Policy, Tokens, Weights
    from pawl.engine.states import State
    from pawl.on_policy.stage import OnPolicyStage
    from pawl.worker.stage_context import StageContext

Kept = TypeVar("Kept", bound="State")


class Training:
    def __init__(self, ctx: StageContext, stage: OnPolicyStage, policy: Policy) -> None:
        self.ctx, self.stage, self.policy = ctx, stage, policy
        self.rows: Sequence[Row] = ctx.rows(stage.data)
        self.pass_rates = stage.pass_rates(ctx, policy)
        """Of each row under the starting weights, if they were profiled."""
        self.step = 0
        """Counting from 0."""
        self._parts = find(stage, Part)
        for part in self._parts:
            part._training = self
        self._plan = cache(self._make_plan)
        self.total_steps = len(self._plan(0))
        self._threaded = bool(stage.max_staleness) and ctx.overlaps(policy)
        options = stage.model_copy(update={"compile": False}) if self._threaded else stage
        self.learner = ctx.learner(policy, options, stage.loss)
        self._kept: list[State] = []
        self.figures: dict[str, float] = {}
        """Of the step whose rollouts are being completed or learnt from."""
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as self._resources:
            for part in self._parts:
                part.start()
            self.learner.objective = replace(
                self.learner.objective,
                teacher=self.stage.teacher.policy if self.stage.teacher else None,
                length_cap=self.stage.max_tokens,
                extensions=[anchor.extend for anchor in self.stage.anchor],
            )
            self._feed = self._resources.enter_context(Feed(self, self._parts, self._threaded))
            self._resources = self._resources.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    def steps(self) -> Iterator[Sequence[Group]]:
        feed = self._feed
        for step in self.ctx.steps(self.learner, range(self.total_steps), [feed, *self._kept], feed.settle):
            self.step = step.batch
            drawn = feed.take(self.step)
            self.learner.objective = replace(self.learner.objective, temperature=drawn.temperature)
            yield drawn.groups
            # Anchors may change the weights, which other parts follow.
            for part in sorted(self._parts, key=lambda part: not isinstance(part, Anchor)):
                part.after_step(drawn.figures)
            step.log(drawn.figures)
            feed.end_step()
        for part in self._parts:
            part.finish()

    def update(self, samples: Sequence[Sample]) -> None:
        self.log(self.learner.update(samples, self.stage.updates))

    def keep(self, state: Kept) -> Kept:
        """In `start`: make a dict, or anything with a `state_dict`, part of each snapshot."""
        self._kept.append(state)
        return state

    def log(self, figures: Mapping[str, float]) -> None:
        """A point on each curve. From `after_draw` on."""
        self.figures.update({name: float(value) for name, value in figures.items()})

    def random(self, *purpose: object) -> Random:
        """The same numbers for the same purpose, such as a name and a step. So it has no state to keep."""
        return Random(repr((self.ctx.seed, *purpose)))

    def planned(self, step: int, alternative: int = 0) -> Sequence[Prompt]:
        """The schedule's prompts for a step. Each `alternative` is what it would have chosen with another seed."""
        plan = self._plan(alternative)
        return plan[step % len(plan)]

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, graded: bool = True) -> list[Group]:
        return self._feed.sample(prompts, sampling, graded)

    def read(self, samples: Sequence[Sample], value: Callable[[Tokens], Tensor]) -> list[NDArray[np.float32]]:
        from pawl.engine.tokens import read

        return read(self.policy, self.learner.objective, samples, value)

    def grading(self, reward: Reward) -> Grading:
        """Start a further reward, which lasts as long as the training."""
        return self._resources.enter_context(self.ctx.grading(reward))

    def weights(self) -> Weights:
        from pawl.engine import Weights

        return Weights.of(self.policy)

    def follower(self) -> Weights:
        """A second policy with the same weights, which moves only when it is told to."""
        from pawl.engine import Weights

        twin = self.ctx.load_policy()
        if self.stage.lora and not twin.adapter:
            twin.add_adapter(self.stage.lora)
        (weights := Weights.of(twin)).move_towards(self.weights())
        return weights

    def draw_of(self, step: int) -> Draw:
        draw = Draw(step, self.planned(step), self.stage.sampling())
        for part in self._parts:
            draw = part.before_draw(draw)
        return draw

    def _make_plan(self, alternative: int) -> Sequence[Sequence[Prompt]]:
        stage, seed = self.stage, self.random("plan", alternative).getrandbits(32) if alternative else self.ctx.seed
        prompts = View(lambda index: Prompt(self.rows[index], stage.group_size, index), range(len(self.rows)))
        return stage.schedule.plan(
            prompts, self.pass_rates, Budget(stage.steps, stage.batch_size, stage.group_size, seed)
        )

"""The kinds of component that a pipeline is made of. Those that make up a method are in `parts`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

from pawl.components.base import Component
from pawl.grades import Background, Grade, Grading, Reply, grading

if TYPE_CHECKING:
    from pawl.data.rows import Row
    from pawl.engine import Policy
    from pawl.gates.scores import Scores
    from pawl.samples import Generator
    from pawl.worker.context import Context
    from pawl.worker.stage_context import StageContext


class Stage(Component):
    """One step of a pipeline. It runs in a worker process and may save a candidate checkpoint."""

    kind = "stage"
    spreads = False
    neighbour_keys = ("name", "gates", "retry", "on_failure", "snapshot_every", "restarts", "timeout", "resources")
    makes: ClassVar[tuple[str, ...]] = ()
    """Artifacts that later stages can count on."""
    reviews_run: ClassVar[bool] = False
    """Whether it reads `ctx.history` and `ctx.metrics`, which then join its cache key."""
    saves_weights: ClassVar[bool] = True
    weight_copies: ClassVar[int] = 2
    """How many fp32 copies of the model it holds at most, for `pawl check`. Saving loads a second."""

    def faults(self, pipeline_metrics: Collection[str]) -> Iterable[str]:
        """Why the stage cannot work in a pipeline with these metrics. Asked before anything runs."""
        return ()

    def grades(self) -> bool:
        """False if its reward only reads answers, so that the data needs no gold ones."""
        return True

    @abstractmethod
    def run(self, ctx: StageContext) -> None: ...


class Reward(Component):
    """Grades completions. Define `score`; or `grade`, to say why; or `start`, to hold a model or a process."""

    kind = "reward"
    one_of = ("score", "grade", "start")
    cut_off_is_wrong: ClassVar[bool] = False
    """Whether a completion that hit `max_tokens` scores 0 without being graded."""

    def score(self, rows: Sequence[Row], completions: Sequence[str]) -> list[float | None]:
        """One score per completion; 0.5 or more is correct. `None` says that grading failed."""
        with grading(self) as grade:
            return [each.score for each in grade([Reply(*pair) for pair in zip(rows, completions, strict=True)])]

    def grade(self, replies: Sequence[Reply]) -> Sequence[Grade]:
        return list(map(Grade.of, self.score([reply.row for reply in replies], [reply.text for reply in replies])))

    def start(self, ctx: Context | None) -> AbstractContextManager[Grading]:
        """Entered once for a stage or a measurement. `ctx` is `None` when `score` is called directly."""
        return nullcontext(self.grade)

    def gold_faults(self, rows: Sequence[Row]) -> Sequence[str | None]:
        """For each row, why no completion of it could be graded, or `None`. The rows have `columns()`."""
        return [None] * len(rows)

    def answer(self, row: Row, completion: str) -> str | None:
        """The answer that a completion gives, written alike for all that give it. Define it to allow voting."""
        raise NotImplementedError

    def reads_answers(self) -> bool:
        return type(self).answer is not Reward.answer

    def background(self) -> Background:
        """Whether it may grade parts of a batch on another thread while sampling goes on."""
        return "never"

    def applied_to(self, row: Row) -> Sequence[Reward]:
        """The plain rewards that grade this row. Only one that is made of others overrides it."""
        return (self,)

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        if isinstance(given, list):
            return {"uses": "weighted", "rewards": given}
        if isinstance(given, Mapping) and "uses" not in given and given:
            is_routing = all(isinstance(each, str | list | Mapping) for each in given.values())
            return {"uses": "by_source", "rewards": given} if is_routing else given
        options = given if isinstance(given, Mapping) else {"uses": given}
        return (
            {**options, "uses": "function", "function": options["uses"]} if ":" in str(options.get("uses")) else given
        )


class Metric(Component):
    """Scores a policy item by item, so that two checkpoints can be compared in pairs."""

    kind = "metric"
    spreads = False
    higher_is_better: ClassVar[bool] = True
    is_share: ClassVar[bool] = False
    """Whether scores lie between 0 and 1, so that `pawl check` can tell the drop that a gate detects."""

    @abstractmethod
    def measure(self, ctx: Context, policy: Policy) -> Scores: ...


class Sampler(Component):
    """Draws completions from a policy."""

    kind = "sampler"
    spreads = False

    def resolved(self, device: str) -> Sampler:
        """The sampler that a run on `device` uses and puts in its cache keys. A worker asks, once."""
        return self

    def overlaps(self, device: str) -> bool:
        """Whether it can sample on another thread while the learner uses `device`."""
        return False

    @abstractmethod
    def start(self, policy: Policy, seed: int) -> Generator: ...

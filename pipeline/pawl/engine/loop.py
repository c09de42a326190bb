"""The step loop that all training stages share. It owns the rate schedule, progress and step metrics."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pawl.engine.learner import Learner
from pawl.errors import StageError
from pawl.worker.events import Emit, Progress, StepMetrics

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Step(Generic[Batch]):
    batch: Batch
    figures: dict[str, float] = field(default_factory=dict)

    def log(self, *figures: Mapping[str, float]) -> None:
        for more in figures:
            self.figures.update(more)


def steps(learner: Learner, batches: Sequence[Batch], emit: Emit) -> Iterator[Step[Batch]]:
    learner.planned_steps = len(batches)
    emit(Progress(label="training", done=0, total=len(batches)))
    for index, batch in enumerate(batches):
        started = time.perf_counter()
        step = Step(batch, {"lr": learner.set_rate(index, len(batches))})
        yield step
        step.log({"seconds": time.perf_counter() - started})
        emit(StepMetrics(step=index + 1, figures=step.figures))
        emit(Progress(label="training", done=index + 1, total=len(batches)))
    if not learner.updates:
        raise StageError(
            f"None of the {len(batches)} steps had a sample to learn from: rewards were tied, ungraded or never "
            "correct. Check the reward and `max_tokens`, or run `sft` first."
        )

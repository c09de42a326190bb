"""The step loop that all training stages share. It owns the rate, progress, step metrics, resuming and rewinding."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, Generic, TypeVar

from pawl.divergence import LOOK_BACK, RATE_FACTOR, SUSTAINED, WATCHED, Rewind, diagnose
from pawl.engine.keeper import Keeper
from pawl.engine.learner import Learner
from pawl.engine.selection import Selection
from pawl.engine.states import State
from pawl.errors import DivergenceError, StageError
from pawl.store.snapshots import Snapshots
from pawl.worker.events import Emit, Notice, Progress, StepMetrics

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Step(Generic[Batch]):
    batch: Batch
    figures: dict[str, float] = field(default_factory=dict)

    def log(self, *figures: Mapping[str, float]) -> None:
        for more in figures:
            self.figures.update({name: float(value) for name, value in more.items()})


class Loop:
    """Of one pass through a stage's `run`. Steps count from 1, and on through any further call of `steps`."""

    def __init__(
        self, snapshots: Snapshots, snapshot_every: int | timedelta, emit: Emit, crashed_grades: Callable[[], int]
    ) -> None:
        self.rewinds = snapshots.rewinds()
        self._snapshots = snapshots
        self._keeper = partial(Keeper, snapshots, snapshot_every, crashed_grades=crashed_grades)
        self._emit = emit
        self._numbers = range(1, 1)
        self._suspect: int | None = None
        """The step whose batch is to blame if training diverges now."""
        self._lag = 0
        """How many steps late its figures may show a fault, since its rollouts were drawn ahead."""
        self._allowed_rewinds = 0
        self._keeping = ExitStack()

    def steps(
        self,
        learner: Learner,
        batches: Sequence[Batch],
        state: Sequence[State] | None,
        selection: Selection | None,
        settle: Callable[[], None],
    ) -> Iterator[Step[Batch]]:
        self._allowed_rewinds, learner.planned_steps = learner.options.rewinds, len(batches)
        watched: dict[str, Any] = {"steps": []}
        parts = None if state is None else [learner, watched, selection.state if selection else {}, *state]
        with closing(self.count("training", len(batches), parts, settle)) as counted:
            for index in counted:
                number = self._numbers[index]
                if selection and selection.out_of_patience:
                    break
                if all(rewind.skipped != number for rewind in self.rewinds):
                    self._suspect, started = number, time.perf_counter()
                    lowered = RATE_FACTOR ** sum(rewind.kept < number for rewind in self.rewinds)
                    yield (step := Step(batches[index], {"lr": learner.set_rate(index, len(batches), lowered)}))
                    step.log({"seconds": time.perf_counter() - started})
                    self._emit(StepMetrics(step=number, figures=step.figures))
                    watched["steps"] = [*watched["steps"], step.figures][-WATCHED:]
                    self._watch(watched["steps"], number)
                if selection and (score := selection.check(number, index + 1, len(batches))) is not None:
                    self._emit(StepMetrics(step=number, figures={"eval": score}))
        self._suspect = None
        if not learner.updates:
            raise StageError(
                f"None of the {len(batches)} steps had a sample to learn from: rewards were tied, ungraded or never "
                "correct. Check the reward and `max_tokens`, or run `sft` first."
            )

    def count(
        self, label: str, total: int, state: Sequence[State] | None, settle: Callable[[], None] = lambda: None
    ) -> Generator[int, None, None]:
        """From 0, or from the latest snapshot of `state`, showing progress."""
        self._numbers = numbers = range(self._numbers.stop, self._numbers.stop + total)
        keeper = None if state is None else self._keeper(state, settle)
        with self._keeping:
            resumed = self._keeping.enter_context(keeper).restore(numbers, self._emit) if keeper else None
            first = numbers.index(resumed) + 1 if resumed else 0
            self._emit(Progress(label=label, done=first, total=total, first=first))
            for index in range(first, total):
                yield index
                self._emit(Progress(label=label, done=index + 1, total=total, first=first))
                if keeper:
                    keeper.after(numbers[index], last=index + 1 == total)

    def rewind(self, error: DivergenceError) -> None:
        """Prepare the next pass through `run`, or raise if there is to be none."""
        if self._suspect is None:
            raise error
        self._keeping.close()  # A snapshot may still be on its way.
        reason = f"{error.symptom} at step {self._suspect}."
        if len(self.rewinds) >= self._allowed_rewinds:
            self._snapshots.clear()
            tried = f" That is after {len(self.rewinds)} of `rewinds`, each at half the rate." if self.rewinds else ""
            raise StageError(f"{reason}{tried} Lower `lr`.") from error
        kept = max(self._numbers.start - 1, self._suspect - LOOK_BACK - self._lag)
        # The last step stays, or nothing would show whether the weights are sound now.
        rewind = Rewind(reason=reason, kept=kept, skipped=self._suspect if self._suspect < self._numbers[-1] else None)
        self._snapshots.rewind(rewind)
        self._emit(Notice(text=str(rewind), kept_steps=kept))

    def _watch(self, history: Sequence[Mapping[str, float]], number: int) -> None:
        if self._allowed_rewinds and (symptom := diagnose(history)):
            self._suspect = number - SUSTAINED  # A step's figures are of the weights that the one before left.
            self._lag = int(max(step.get("staleness", -1) for step in history)) + 1
            raise DivergenceError(symptom)

"""What only a stage is handed: the learner, the step loop, artifacts, and ways to report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pawl import ranks
from pawl.components.parts import Loss
from pawl.components.training import ADAPTER, TrainingStage
from pawl.data.rows import Form, Row, sides
from pawl.data.views import View
from pawl.errors import DivergenceError, StageError
from pawl.gates.scores import Scores
from pawl.grades import Tally
from pawl.results import Outcome
from pawl.samples import Sample
from pawl.store.rows import DataSet
from pawl.store.snapshots import Snapshots
from pawl.store.tokens import Tokens
from pawl.worker.context import Context
from pawl.worker.events import Emit, StepMetrics
from pawl.worker.jobs import StageJob
from pawl.worker.record import LaterGrades, Once, StageRecord

if TYPE_CHECKING:
    from pawl.engine import Learner, Policy, Step
    from pawl.engine.states import State

Item = TypeVar("Item")


class StageContext(Context):
    _repeats_rows = True
    _resumes_draws = False
    _snapshots: Snapshots

    def __init__(self, job: StageJob, emit: Emit, scratch: Path, snapshots: Snapshots) -> None:
        from pawl.engine.loop import Loop

        super().__init__(
            job.setup, [job.stage, job.metrics], job.seed, (record := StageRecord(emit)).emit, snapshots=snapshots
        )
        self.checkpoint = job.checkpoint
        """The digest of the checkpoint that the stage starts from."""
        self.history = job.history
        """Base and each accepted checkpoint, as name to digest. Empty unless the stage `reviews_run`."""
        self.metrics = job.metrics
        """The pipeline's. Empty unless the stage `reviews_run`."""
        self._job = job
        self._scratch = scratch
        self._record, self._outcome = record, record.outcome
        self._loop = Loop(snapshots, job.snapshot_every, self._emit, lambda: self.grades.counts["crashed"])

    @property
    def grades(self) -> Tally:
        """Of all that the stage has sampled so far."""
        return sum(self._tallies, Tally())

    def load_policy(self, frozen: bool = False) -> Policy:
        """A fresh copy of the checkpoint that the stage starts from."""
        stage = self._job.stage
        lora = stage.lora if isinstance(stage, TrainingStage) and not frozen else None
        return self._load(self.checkpoint, frozen, lora=lora)

    def samples(self, policy: Policy, data: str, max_length: int | None = None) -> Sequence[Sample]:
        """The conversations of a data set or a mix, tokenised. Longer ones are dropped and counted, never cut."""
        return self._fitting(policy, data, max_length, "conversations", lambda tokens, rows: tokens.sample)

    def pairs(self, policy: Policy, data: str, max_length: int | None = None) -> Sequence[list[Sample]]:
        """As `samples`, for preference pairs. Each is the chosen side and then the rejected one."""
        learnt = policy.renderer.supervised
        return self._fitting(policy, data, max_length, "pairs", lambda _, rows: lambda at: learnt(sides(rows[at])))

    def _fitting(
        self,
        policy: Policy,
        data: str,
        max_length: int | None,
        form: Form,
        reader: Callable[[Tokens, Sequence[Row]], Callable[[int], Item]],
    ) -> Sequence[Item]:
        limit = min(max_length or policy.context_length, policy.context_length)
        counts = Counter[str]()

        def read(name: str, data_set: DataSet) -> Sequence[Item]:
            store = self._workspace.tokens
            tokenized = store.get(data_set, policy.renderer, form, self.progress("tokenising", data_set.rows))
            if tokenized.first_unfit:
                raise StageError(f'A row of "{name}" cannot be learnt: {tokenized.first_unfit}')
            tokens = store.open(tokenized)
            if not len(kept := np.flatnonzero(tokens.lengths <= limit)):
                raise StageError(f'All rows of "{name}" are longer than {limit} tokens. Raise `max_length`.')
            counts.update(rows=len(kept), dropped_rows=data_set.rows - len(kept))
            return View(reader(tokens, self._workspace.data.rows(data_set, name)), kept)

        samples = self._mixed(data, read)
        self.log(counts)
        if counts["dropped_rows"]:
            self.note(
                f"Dropped {counts['dropped_rows']} of {counts.total()} rows: they are longer than {limit} tokens."
            )
        return samples

    @cached_property
    def reference(self) -> Policy:
        """One frozen copy of the checkpoint that the stage starts from, for all who only read it."""
        return self.load_policy(frozen=True)

    def overlaps(self, policy: Policy) -> bool:
        """Whether the sampler can run on another thread while `policy` trains."""
        return not policy.sharded and self._setup.sampler.overlaps(policy.device.type)

    def learner(self, policy: Policy, options: TrainingStage, loss: Loss, teacher: Policy | None = None) -> Learner:
        from pawl.engine import Learner, Objective

        reference = self.reference if loss.needs_reference() else None
        return Learner(policy, options, Objective(loss, reference, teacher=teacher))

    def steps(
        self,
        learner: Learner,
        batches: Sequence[Item],
        state: Sequence[State] | None = None,
        settle: Callable[[], None] = lambda: None,
    ) -> Iterator[Step[Item]]:
        """`state` is all else that one step hands to the next. Without it, the loop takes no snapshots.

        `settle` finishes work in the background. It is called before a snapshot or a measurement.
        """
        from pawl.engine.selection import Selection

        def measure() -> Scores:
            assert metric
            settle()
            return self.measure(metric, learner.policy)

        metric = learner.options.eval_metric
        selection = Selection(learner, measure, metric.higher_is_better) if metric else None
        kept = None if state is None else [self._record, *state]
        yield from self._loop.steps(learner, batches, kept, selection, settle)
        if selection:
            figures, note = selection.take_best()
            self.log(figures)
            self.note(note)

    def count(self, label: str, total: int, state: Sequence[State]) -> Iterator[int]:
        """As `steps`, for a loop without a learner: `range(total)`, with progress and snapshots."""
        return self._loop.count(label, total, [self._record, LaterGrades(self._tallies), *state])

    def once(self, name: str, compute: Callable[[], str]) -> str:
        """For work before the loop that is slow, or may not repeat. A resumed stage gets the first result."""
        earlier = len(self._tallies)
        if (recalled := self._snapshots.recall(name)) is not None:
            found = Once.model_validate_json(recalled)
            self._record.load_state_dict(found.record)
            self._tallies.append(found.grades)
        else:
            text = compute()
            found = Once(text=text, record=self._record.state_dict(), grades=sum(self._tallies[earlier:], Tally()))
            self._snapshots.keep(name, found.model_dump_json())
        return found.text

    def save(self, policy: Policy) -> None:
        """Offer the policy as this stage's candidate, after the health checks."""
        from pawl.engine.saving import save, save_factors

        policy.release()
        factors = policy.adapter.factors() if policy.adapter else None
        with self._workspace.checkpoints.draft() as draft:
            save(policy, draft)
            self._outcome.checkpoint = checkpoint = ranks.on_first(self._workspace.checkpoints.publish)(draft)
        if factors:
            save_factors(factors, checkpoint, self.new_artifact(ADAPTER))

    def artifact(self, name: str) -> Path | None:
        """The folder of the latest artifact of that name, among those that the stage `needs` or `wants`."""
        digest = self._job.artifacts.get(name)
        return self._workspace.artifacts.path(digest) if digest else None

    def new_artifact(self, name: str) -> Path:
        """A folder to fill. It goes to MLflow, and to later stages if this one is accepted."""
        (self._scratch / name).mkdir(exist_ok=True)
        return self._scratch / name

    def fingerprint(self, *options: object) -> str:
        """Changes with the starting checkpoint, the options, and the data, models and code behind them."""
        return self._setup.key(options, self.checkpoint)

    def log(self, figures: Mapping[str, float], step: int | None = None) -> None:
        """Record figures of the whole stage, or a point on its curves."""
        if step is None:
            self._outcome.figures.update(figures)
        else:
            self._emit(StepMetrics(step=step, figures=dict(figures)))

    def note(self, text: str) -> None:
        """Say something in the run's summary."""
        self._outcome.notes.append(text)

    def report(self, checkpoint_name: str, scores: Mapping[str, Scores]) -> None:
        """Show scores in the run's summary, beside the name of their checkpoint."""
        self._outcome.evaluations[checkpoint_name] = {name: each.summary() for name, each in scores.items()}

    def rewind(self, error: DivergenceError) -> None:
        """Called by the worker, before it calls `run` again with a new context."""
        self._loop.rewind(error)

    def finish(self) -> Outcome:
        """Called by the worker, after `run`."""
        publish = ranks.on_first(self._workspace.artifacts.publish)
        made = {folder.name: publish(folder) for folder in ranks.gather(sorted(self._scratch.iterdir()))[0]}
        if missing := set(self._job.stage.makes) - set(made):
            raise StageError(f'The stage declares the artifact "{min(missing)}", but did not make it.')
        self._outcome.artifacts = made
        if rewinds := self._loop.rewinds:
            self.log({"rewinds": len(rewinds)})
            self._outcome.notes += map(str, rewinds)
        if (grades := self.grades).counts:
            self.log({f"grades/{status}": count for status, count in grades.counts.items()})
            self.note(f"Grades: {grades}.")
        return Outcome.model_validate(dict(self._outcome))

"""One run of a pipeline. The head moves in `_accept` and nowhere else, so a rollback has nothing to undo."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import Self

from pawl.components.base import Component
from pawl.components.kinds import Stage
from pawl.components.options import find
from pawl.config.plan import Plan
from pawl.config.spec import StageEntry, merged_gates
from pawl.errors import StageError
from pawl.gates.scores import Scores
from pawl.lineage.client import Connection, no_retries
from pawl.lineage.courier import Courier
from pawl.lineage.journal import Journal, run_tags
from pawl.lineage.outbox import Outbox
from pawl.lineage.records import Record, create_run
from pawl.lineage.registrar import Registrar
from pawl.lineage.versions import Versions
from pawl.results import AttemptResult, Checkpoint, Outcome, RunResult, StageResult, attempt_name, values
from pawl.run.earlier import Earlier
from pawl.run.inputs import Checked, pin_inputs
from pawl.run.judging import Judge, failures
from pawl.run.leftovers import catch_up
from pawl.run.release import already_done, release
from pawl.run.sites import Site
from pawl.run.state import State
from pawl.run.workers import Workers
from pawl.store.digests import digest
from pawl.store.disk import is_full
from pawl.store.workspace import Workspace
from pawl.worker.events import Emit, Event
from pawl.worker.jobs import StageJob
from pawl.worker.launch import Launcher

Watcher = Callable[[str, Event], None]
"""Is told of each worker event, with the name of the attempt that it belongs to."""


class Run:
    def __init__(
        self, plan: Plan, checked: Checked, workspace: Workspace, launcher: Launcher, releasing: bool, watcher: Watcher
    ) -> None:
        self._plan, self._pipeline, self._workspace, self._watcher = plan, plan.pipeline, workspace, watcher
        self._launcher = launcher
        self.releasing = releasing and plan.pipeline.release is not None
        connection = Connection(workspace, plan.pipeline.name)
        versions = Versions(connection, workspace)
        with no_retries():
            catch_up(workspace, connection)
        with connection.explained():
            emit = partial(watcher, "data")
            self._inputs = pin_inputs(plan, checked, workspace, launcher, versions, self.releasing, emit)
        record = self._open_record(connection)
        self._registrar = Registrar(workspace, versions, record, self._journal.courier)
        models = self._inputs.setup.models
        self._state = State(self.result, history={"base": models["base"]}, models=dict(models))
        self._folder = workspace.run_folder(self.result.run_id)
        self._trained_by, self._forced = self.result.run_id, False

    def _open_record(self, connection: Connection) -> Record:
        plan, workspace, inputs = self._plan, self._workspace, self._inputs
        with ExitStack() as stack, connection.explained():
            stack.enter_context(no_retries())
            tags = run_tags(plan, inputs.setup, inputs.origins["base"], inputs.recipe)
            run_id = create_run(connection, plan.pipeline.name, tags)
            record, outbox = Record(connection, run_id), Outbox(workspace, connection, run_id)
            with record.failed_on_error():
                stack.enter_context(workspace.run_lock(run_id))
                outbox.open()
            self.result = RunResult(
                run_id=run_id,
                name=plan.pipeline.name,
                checkpoint=self._checkpoint(inputs.setup.models["base"]),
                data=inputs.setup.data,
                findings=inputs.findings,
                stages=[StageResult(name=entry.name, uses=entry.stage.uses) for entry in plan.pipeline.stages],
                tracking_uri=connection.shown_uri,
            )
            self._store_result()
            self._journal = Journal(Courier(outbox), plan)
            self._journal.start(inputs.setup, inputs.origins, inputs.findings)
            self._living = stack.pop_all()
        return record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, StageError):
            self.result.reason = str(error)
        elif error is not None:
            self.result.reason = "The disk is full." if is_full(error) else f"Stopped by {type(error).__name__}."
        self.result.status = "failed" if self.result.reason else "completed"
        with self._living:
            # In this order, a kill between the two cannot leave the run open in MLflow.
            self._journal.end(self.result, error)
            self._store_result()
            self._journal.courier.close(in_haste=not isinstance(error, StageError | None))
        self._plan.registry.notify("pawl_run_finished", result=self.result.model_copy(deep=True))

    def entries(self, until: str | None) -> list[StageEntry]:
        names = [stage.name for stage in self.result.stages]
        return self._pipeline.stages[: names.index(until) + 1 if until else len(names)]

    def has_work(self) -> bool:
        """A refresh has none if nothing has changed since its last release."""
        self.result.release = already_done(self._pipeline, self._inputs)
        return self.result.release is None

    def adopt(self, earlier: Earlier, forced: bool) -> None:
        """Take the checkpoints of an earlier run of the pipeline as this run's, to release their last."""
        self._state.history |= earlier.history
        self._state.models |= earlier.heads
        self.result.checkpoint = self._checkpoint(earlier.digest)
        self._inputs = replace(self._inputs, recipe=earlier.recipe)
        self._trained_by, self._forced = earlier.run_id, forced
        self.result.stages = []

    def measure_base(self) -> None:
        """Raises `StageError` if a metric cannot be measured, before any training is spent on it."""
        judge = self._judge("base")
        try:
            scores = judge.scores(self._state.head)
        except StageError as error:
            raise StageError(f"Base cannot be measured: {error} Log: {judge.workers.log}") from None
        self.result.base_scores = self._state.head_scores = {name: each.summary() for name, each in scores.items()}
        self._journal.head_scores(self._state.head_scores, 0, self.result)

    def start_stage(self, entry: StageEntry) -> None:
        stage = self._stage_result(entry)
        stage.status, stage.input, stage.output = "rolled_back", self._state.head, self._state.head
        self._plan.registry.notify("pawl_stage_started", name=entry.name, stage=entry.stage)

    def attempt(self, entry: StageEntry, number: int) -> AttemptResult:
        """Run attempt `number`, counting from 1, from the head. Accept its candidate if the gates hold."""
        site = self._inputs.sites[self._pipeline.resources_of(entry)]
        started, job = time.monotonic(), self._job(entry, entry.attempts[number - 1], site)
        with self._journal.attempt(entry.name, number, job, site.resources) as journal:
            judge = self._judge(
                attempt_name(entry.name, number), f"stages/{entry.name}/{number}", journal.on_event, entry
            )
            attempt, outcome = AttemptResult(log=judge.workers.log), Outcome()
            scores: dict[str, Scores] = {}
            baselines: dict[str, Scores] = {}
            try:
                self._check_needs(job)
                outcome, attempt.cached = judge.workers.outcome(job, site)
                self._describe(attempt, outcome)
                journal.outcome(outcome, attempt.cached)
                candidate = outcome.checkpoint or self._state.head
                scores = judge.scores(candidate)
                attempt.scores = {name: each.summary() for name, each in scores.items()}
                gates = merged_gates(self._pipeline.gates if outcome.checkpoint else {}, entry.gates)
                attempt.verdicts = judge.verdicts(gates, candidate, against="best")
                attempt.reason, baselines = failures(attempt.verdicts), judge.baselines(attempt.verdicts)
            except StageError as error:
                attempt.reason = str(error) or "The stage failed and gave no reason."
            attempt.notes = [*(notice for notice in journal.notices if notice not in outcome.notes), *outcome.notes]
            attempt.seconds = time.monotonic() - started
            self._stage_result(entry).attempts.append(attempt)
            journal.finish(attempt, scores, baselines)
        if attempt.reason is None:
            self._accept(entry, attempt, outcome)
        return attempt

    def finish_stage(self, entry: StageEntry) -> None:
        """Raises `StageError` if the stage was rolled back and the run must stop."""
        stage, state = self._stage_result(entry), self._state
        stage.metrics, stage.cached = values(state.head_scores), all(each.cached for each in stage.attempts)
        state.models[entry.name] = state.head
        self._store_result()
        self._journal.head_scores(state.head_scores, self._pipeline.stages.index(entry) + 1, self.result)
        self._plan.registry.notify("pawl_stage_finished", result=stage.model_copy(deep=True))
        if stage.status == "rolled_back" and entry.on_failure == "stop":
            raise StageError(f'The stage "{entry.name}" was rolled back: {stage.attempts[-1].reason}')
        self._workspace.checkpoints.require(state.head)  # Or later stages would fail, and perhaps be passed over.

    def release(self) -> None:
        """Raises `StageError` if the alias is held."""
        judge = self._judge("release")
        self.result.release = release(
            self._pipeline, self._inputs, judge, self._registrar, self._trained_by, self._forced
        )
        if self.result.release.status == "held":
            raise StageError(f"{self.result.release.uri} was not moved: {self.result.release.reason}")

    def _accept(self, entry: StageEntry, attempt: AttemptResult, outcome: Outcome) -> None:
        state, stage = self._state, self._stage_result(entry)
        if outcome.checkpoint and outcome.checkpoint != state.head:
            state.history[entry.name] = outcome.checkpoint
            self.result.checkpoint = self._checkpoint(outcome.checkpoint)
        state.artifacts |= outcome.artifacts
        state.head_scores = attempt.scores
        stage.status, stage.output = "accepted", state.head
        self._store_result()

    def _job(self, entry: StageEntry, stage: Stage, site: Site) -> StageJob:
        state = self._state
        read = {name for component in find(stage, Component) for name in (*component.needs, *component.wants)}
        alike = [other.name for other in self._pipeline.stages if other.stage.uses == entry.stage.uses]
        return StageJob(
            setup=self._inputs.setup.with_models(state.models).model_copy(update=site.settings),
            stage=stage,
            checkpoint=state.head,
            # Two stages of one kind draw different batches, and renaming a stage reruns nothing.
            seed=int(digest([self._pipeline.seed, stage.uses, alike.index(entry.name)])[:7], 16),
            artifacts={name: folder for name, folder in state.artifacts.items() if name in read},
            history=state.history if stage.reviews_run else {},
            metrics=self._pipeline.metrics if stage.reviews_run else {},
            snapshot_every=entry.snapshot_every,
        )

    def _check_needs(self, job: StageJob) -> None:
        for component in find(job.stage, Component):
            if missing := set(component.needs) - set(job.artifacts):
                raise StageError(f'It needs the artifact "{min(missing)}", whose stage was rolled back.')

    def _describe(self, attempt: AttemptResult, outcome: Outcome) -> None:
        attempt.candidate = outcome.checkpoint
        attempt.evaluations = outcome.evaluations
        attempt.artifacts = {name: self._workspace.artifacts.path(folder) for name, folder in outcome.artifacts.items()}

    def _judge(
        self, name: str, folder: str | None = None, on_event: Emit = lambda event: None, entry: StageEntry | None = None
    ) -> Judge:
        def tell_both(event: Event) -> None:
            self._watcher(name, event)
            on_event(event)

        workers = Workers(
            self._plan, self._workspace, self._launcher, self._folder / (folder or name), tell_both, entry
        )
        site = self._inputs.sites[self._pipeline.resources]
        return Judge(self._pipeline.metrics, self._state, self._inputs.setup, site, workers)

    def _checkpoint(self, digest: str) -> Checkpoint:
        return Checkpoint(digest=digest, path=self._workspace.checkpoints.path(digest))

    def _stage_result(self, entry: StageEntry) -> StageResult:
        return next(stage for stage in self.result.stages if stage.name == entry.name)

    def _store_result(self) -> None:
        self._workspace.store_result(self.result)

"""Writes each part of a run to MLflow as it happens."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mlflow.entities import LoggedModel

from pawl.components.options import DataRef, ModelRef, find
from pawl.config.findings import Finding
from pawl.config.plan import Plan
from pawl.gates.scores import Scores
from pawl.lineage.client import Connection
from pawl.lineage.models import DIGEST_TAG, Models
from pawl.lineage.records import Record
from pawl.results import AttemptResult, Outcome, RunResult, Summaries, attempt_name
from pawl.worker.events import Event, Notice, StepMetrics
from pawl.worker.jobs import StageJob
from pawl.worker.setup import Setup

FLUSH_SECONDS = 2


class Journal:
    """The parent run."""

    def __init__(
        self,
        connection: Connection,
        models: Models,
        plan: Plan,
        setup: Setup,
        origins: Mapping[str, str],
        findings: Sequence[Finding],
    ) -> None:
        self.models = models
        self.metric_data = _data_uses(plan.pipeline.metrics, "evaluation")
        platform = setup.platform
        tags = {
            f"pawl.version.{name}": version for name, version in (platform.versions | plan.registry.versions).items()
        }
        tags |= {"pawl.device": platform.device, "pawl.precision": platform.precision}
        self.record = Record(connection, plan.pipeline.name, tags)
        self.record.options(plan.document, "pipeline.json")
        self.logged = {
            setup.models[name]: models.logged(
                setup.models[name],
                "base" if origin == origins["base"] else "external",
                self.record.run_id,
                origin,
            )
            for name, origin in origins.items()
        }
        """By digest."""
        uses = dict.fromkeys(setup.data, "training") | self.metric_data
        self.record.inputs(setup.data, uses, list(self.logged.values()))
        counts = {name: {"rows": each.rows, "dropped": each.dropped_rows} for name, each in setup.data.items()}
        self.record.curves([(0, {f"data/{name}/{what}": n for name in counts for what, n in counts[name].items()})])
        self.record.tags({"mlflow.note.content": "\n\n".join(map(str, findings)) or None})

    def head_scores(self, scores: Summaries, position: int, checkpoint: str) -> None:
        """The parent's curves follow the head: step 0 is base, and step n the head after stage n."""
        self.record.scores(scores, position, self.logged[checkpoint])

    @contextmanager
    def attempt(self, stage_name: str, number: int, job: StageJob) -> Iterator["AttemptJournal"]:
        tags = {"pawl.stage": stage_name, "pawl.attempt": str(number), "pawl.input": job.checkpoint}
        record = self.record.child(attempt_name(stage_name, number), tags)
        entry = AttemptJournal(self, record, stage_name, job)
        try:
            yield entry
        except BaseException as error:
            entry.flush()
            record.end(_status(error))
            raise

    def finish(self, result: RunResult, error: BaseException | None) -> None:
        self.record.tags({"pawl.output": result.checkpoint.digest, "pawl.reason": result.reason})
        if result.release:
            self.record.tags({"pawl.release": result.release.status})
            self.record.verdicts(result.release.verdicts)
        self.record.output(self.logged[result.checkpoint.digest])
        self.record.document(result, "result.json")
        self.record.end("FINISHED" if result.status == "completed" else _status(error))


class AttemptJournal:
    """A child run."""

    def __init__(self, parent: Journal, record: Record, stage_name: str, job: StageJob) -> None:
        self._parent = parent
        self._record = record
        self._stage_name = stage_name
        self._points: list[tuple[int, Mapping[str, float]]] = []
        self.notices: list[str] = []
        self._logged: set[tuple[int, tuple[str, ...]]] = set()
        self._repeats: set[tuple[int, tuple[str, ...]]] = set()
        """Points, by step and names, that a new start of the stage will report again."""
        self._flushed_at = time.monotonic()
        self._candidate: LoggedModel | None = None
        record.options({**job.stage.model_dump(), "seed": job.seed}, "options.json")
        use = "evaluation" if job.stage.reviews_run else "training"
        data = parent.metric_data | _data_uses(job.stage, use)
        read = [
            job.checkpoint,
            *(job.setup.models[name] for name in find(job.stage, ModelRef)),
            *job.history.values(),
        ]
        record.inputs(job.setup.data, data, [parent.logged[digest] for digest in read])

    def on_event(self, event: Event) -> None:
        if isinstance(event, StepMetrics) and (point := (event.step, tuple(event.figures))) not in self._repeats:
            self._logged.add(point)
            self._points.append((event.step, event.figures))
        elif isinstance(event, Notice):
            self.notices.append(event.text)
            kept = math.inf if event.kept_steps is None else event.kept_steps
            self._repeats = {point for point in self._logged if point[0] <= kept}
            self._logged = set(self._repeats)
        if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        points, self._points, self._flushed_at = self._points, [], time.monotonic()
        if points:
            self._record.curves(points)

    def outcome(self, outcome: Outcome, cached: bool) -> None:
        self._points += [*(outcome.curves if cached else []), (0, outcome.figures)]
        self.flush()
        for name, summaries in outcome.evaluations.items():
            self._record.scores(summaries, prefix=f"evaluation/{name}")
        if outcome.checkpoint:
            self._candidate = self._parent.models.logged(outcome.checkpoint, self._stage_name, self._record.run_id)
            self._record.output(self._candidate)

    def finish(self, attempt: AttemptResult, scores: Mapping[str, Scores]) -> None:
        accepted, record = attempt.reason is None, self._record
        self.flush()
        record.scores(attempt.scores, model=self._candidate)
        record.verdicts(attempt.verdicts)
        for metric, items in scores.items():
            record.document(items.shareable(), f"scores/{metric}.json")
        for name, folder in attempt.artifacts.items():
            record.folder(folder, name)
        record.file(attempt.log)
        record.tags(
            {
                "pawl.status": "accepted" if accepted else "rolled_back",
                "pawl.candidate": attempt.candidate,
                "pawl.cached": str(attempt.cached).lower(),
                "pawl.reason": attempt.reason,
                "mlflow.note.content": " ".join(attempt.notes) or None,
            }
        )
        if accepted and self._candidate:
            self._parent.models.attach_weights(self._candidate)
            self._parent.logged[self._candidate.tags[DIGEST_TAG]] = self._candidate
        record.end("FINISHED" if accepted else "FAILED")


def _data_uses(options: object, use: str) -> dict[str, str]:
    return {name: use for data in find(options, DataRef) for name in data.names}


def _status(error: BaseException | None) -> str:
    return "FAILED" if error is None or isinstance(error, Exception) else "KILLED"

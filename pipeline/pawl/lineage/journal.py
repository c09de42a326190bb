"""Turns each part of a run into entries for MLflow as it happens."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from pydantic_core import to_jsonable_python

from pawl.components.options import DataRef, ModelRef, find
from pawl.components.training import TrainingStage
from pawl.config.findings import Finding
from pawl.config.plan import Plan
from pawl.gates.scores import Scores
from pawl.lineage import tags
from pawl.lineage.courier import Courier
from pawl.lineage.entries import (
    Attempt,
    AttemptEnded,
    AttemptStarted,
    Curves,
    HeadScored,
    RunEnded,
    RunStarted,
    Weights,
)
from pawl.lineage.records import tag_key
from pawl.results import AttemptResult, Outcome, RunResult, Summaries
from pawl.store.digests import code_digests, digest
from pawl.worker.events import Event, Notice, StepMetrics
from pawl.worker.jobs import StageJob
from pawl.worker.resources import Resources
from pawl.worker.setup import Setup

FLUSH_SECONDS = 2


def run_tags(plan: Plan, setup: Setup, origin: str, recipe: str) -> dict[str, str]:
    platform = setup.platform
    versions = platform.versions | setup.packages | plan.registry.versions
    return {tag_key(f"{tags.VERSION}{name}"): version for name, version in versions.items()} | {
        tags.CODE: digest(code_digests(Setup)),
        tags.DEVICE: platform.device,
        tags.PRECISION: platform.precision,
        tags.FOLDER: str(plan.folder),
        tags.INPUT: setup.models["base"],
        tags.ORIGIN: origin,
        tags.RECIPE: recipe,
    }


class Journal:
    """The parent run."""

    def __init__(self, courier: Courier, plan: Plan) -> None:
        self.courier = courier
        self._document = plan.document
        self._metric_data = _data_uses(plan.pipeline.metrics, "evaluation")

    def start(self, setup: Setup, origins: Mapping[str, str], findings: Sequence[Finding]) -> None:
        self.courier.send(
            RunStarted(
                options=to_jsonable_python(self._document),
                data=setup.data,
                uses=dict.fromkeys(setup.data, "training") | self._metric_data,
                origins={setup.models[name]: origins[name] for name in ("base", *origins)},
                note="\n\n".join(map(str, findings)) or None,
            )
        )

    def head_scores(self, scores: Summaries, position: int, result: RunResult) -> None:
        """The parent's curves follow the head: step 0 is base, and step n the head after stage n."""
        self.courier.send(
            HeadScored(scores=scores, position=position, checkpoint=result.checkpoint.digest, result=result)
        )

    @contextmanager
    def attempt(self, stage_name: str, number: int, job: StageJob, resources: Resources) -> Iterator["AttemptJournal"]:
        attempt = Attempt(stage=stage_name, number=number, input=job.checkpoint)
        placed = {"resources": resources.model_dump(exclude_defaults=True)}
        named = [job.setup.models[name] for name in find(job.stage, ModelRef)]
        uses = self._metric_data | _data_uses(job.stage, "evaluation" if job.stage.reviews_run else "training")
        if isinstance(job.stage, TrainingStage):
            uses |= _data_uses(job.stage.eval_metric, "evaluation") | _data_uses(job.stage.data, "training")
        self.courier.send(
            AttemptStarted(
                attempt=attempt,
                options=to_jsonable_python({**job.stage.model_dump(), "seed": job.seed} | placed),
                data=job.setup.data,
                uses=uses,
                read=[job.checkpoint, *named, *job.history.values()],
            )
        )
        journal = AttemptJournal(self.courier, attempt)
        try:
            yield journal
        finally:
            journal.flush()

    def end(self, result: RunResult, error: BaseException | None) -> None:
        killed = error is not None and not isinstance(error, Exception)
        status = "FINISHED" if result.status == "completed" else "KILLED" if killed else "FAILED"
        self.courier.send(RunEnded(result=result, status=status))


class AttemptJournal:
    """A child run."""

    def __init__(self, courier: Courier, attempt: Attempt) -> None:
        self._courier = courier
        self._attempt = attempt
        self._points: list[tuple[int, dict[str, float]]] = []
        self.notices: list[str] = []
        self._logged: set[tuple[int, tuple[str, ...]]] = set()
        self._repeats: set[tuple[int, tuple[str, ...]]] = set()
        """Points, by step and names, that a new start of the stage will report again."""
        self._flushed_at = time.monotonic()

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
            self._courier.send(Curves(attempt=self._attempt, points=points))
        else:
            self._courier.nudge()  # What an outage held up should not wait for the next point.

    def outcome(self, outcome: Outcome, cached: bool) -> None:
        self._points += [*(outcome.curves if cached else []), (0, outcome.figures)]
        self.flush()

    def finish(self, result: AttemptResult, scores: Mapping[str, Scores], baselines: Mapping[str, Scores]) -> None:
        """`baselines` are the scores that the candidate failed its gates beside."""
        self.flush()
        ours, theirs = ({metric: items.shareable() for metric, items in each.items()} for each in (scores, baselines))
        self._courier.send(AttemptEnded(attempt=self._attempt, result=result, scores=ours, baselines=theirs))
        if result.candidate and result.reason is None:
            self._courier.send(Weights(checkpoint=result.candidate))


def _data_uses(options: object, use: str) -> dict[str, str]:
    return {name: use for data in find(options, DataRef) for name in data.names}

"""What a run has to tell MLflow. An entry may be delivered late, by another process, or twice."""

import time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from pawl.gates.scores import Scores
from pawl.lineage import tags
from pawl.lineage.markdown import escaped, run_link
from pawl.lineage.models import Models
from pawl.lineage.records import Record
from pawl.results import AttemptResult, RunResult, Summaries, attempt_name
from pawl.store.rows import DataSet


class _Entry(BaseModel, ser_json_inf_nan="constants"):
    at: int = Field(default_factory=lambda: time.time_ns() // 10**6)
    """MLflow drops a point that it already has with the same time."""


class _Start(_Entry):
    options: Any
    data: dict[str, DataSet]
    uses: dict[str, str]
    """The data sets that are read, each with the use that it is put to."""


class RunStarted(_Start):
    entry: Literal["run started"] = "run started"
    origins: dict[str, str]
    """By digest, base first."""
    note: str | None

    def deliver(self, run: Record, models: Models) -> None:
        run.options(self.options, "pipeline.json")
        logged = [
            models.logged(digest, "external" if index else "base", run, origin)
            for index, (digest, origin) in enumerate(self.origins.items())
        ]
        run.inputs(self.data, self.uses, logged)
        counts = {name: {"rows": each.rows, "dropped": each.dropped_rows} for name, each in self.data.items()}
        run.curves([(0, {f"data/{name}/{what}": n for name in counts for what, n in counts[name].items()})], self.at)
        notes = [models.provenance(next(iter(self.origins)), run), *map(escaped, (self.note or "").split("\n\n"))]
        run.tags({tags.NOTE: "\n\n".join(notes).strip()})


class HeadScored(_Entry):
    entry: Literal["head scored"] = "head scored"
    scores: Summaries
    position: int
    checkpoint: str
    result: RunResult | None = None
    """As it stands, for those who look while the run goes on."""

    def deliver(self, run: Record, models: Models) -> None:
        run.scores(self.scores, self.at, self.position, models.accepted(self.checkpoint, run))
        if self.result:
            run.document(self.result, "result.json")


class RunEnded(_Entry):
    entry: Literal["run ended"] = "run ended"
    result: RunResult | None
    """`None` if the run died before it had one."""
    status: str

    def deliver(self, run: Record, models: Models) -> None:
        if result := self.result:
            run.tags({tags.OUTPUT: result.checkpoint.digest, tags.REASON: result.reason})
            if result.release:
                run.tags({tags.RELEASE: result.release.status})
                run.verdicts(result.release.verdicts)
            run.output(models.accepted(result.checkpoint.digest, run))
            run.document(result, "result.json")
        for child in run.open_children():
            child.end(self.status, self.at)
        run.end(self.status, self.at)


class Attempt(BaseModel, frozen=True):
    stage: str
    number: int
    input: str

    def record(self, run: Record, at: int) -> Record:
        own = {tags.STAGE: self.stage, tags.ATTEMPT: str(self.number), tags.INPUT: self.input}
        return run.child(attempt_name(self.stage, self.number), own, at)


class AttemptStarted(_Start):
    entry: Literal["attempt started"] = "attempt started"
    attempt: Attempt
    read: list[str]
    """Digests of models."""

    def deliver(self, run: Record, models: Models) -> None:
        record = self.attempt.record(run, self.at)
        record.options(self.options, "options.json")
        record.inputs(self.data, self.uses, [models.accepted(digest, run) for digest in dict.fromkeys(self.read)])


class Curves(_Entry):
    entry: Literal["curves"] = "curves"
    attempt: Attempt
    points: list[tuple[int, dict[str, float]]]

    def deliver(self, run: Record, models: Models) -> None:
        self.attempt.record(run, self.at).curves(self.points, self.at)


class AttemptEnded(_Entry):
    entry: Literal["attempt ended"] = "attempt ended"
    attempt: Attempt
    result: AttemptResult
    scores: dict[str, Scores]
    baselines: dict[str, Scores] = {}

    def deliver(self, run: Record, models: Models) -> None:
        record, result, accepted = self.attempt.record(run, self.at), self.result, self.result.reason is None
        remarks = [f"Rolled back: {result.reason}"] if result.reason else [each.reason for each in result.verdicts]
        whole = run_link("the whole run, with its rejected attempts", run.experiment_id, run.run_id)
        notes = [f"{models.provenance(self.attempt.input, run)} See {whole}.", *map(escaped, [*remarks, *result.notes])]
        record.tags(
            {
                tags.STATUS: "accepted" if accepted else "rolled_back",
                tags.CANDIDATE: result.candidate,
                tags.CACHED: str(result.cached).lower(),
                tags.REASON: result.reason,
                tags.NOTE: "\n\n".join(notes),
            }
        )
        candidate = models.logged(result.candidate, self.attempt.stage, record) if result.candidate else None
        if candidate:
            record.output(candidate)
            if accepted:
                models.accept(candidate)
        for name, summaries in result.evaluations.items():
            record.scores(summaries, self.at, prefix=f"evaluation/{name}")
        record.scores(result.scores, self.at, model=candidate)
        record.verdicts(result.verdicts)
        for metric, items in self.scores.items():
            record.document(items, f"scores/{metric}.json")
        for metric, items in self.baselines.items():
            record.document(items, f"baselines/{metric}.json")
        record.end("FINISHED" if accepted else "FAILED", self.at)
        for name, folder in result.artifacts.items():
            record.folder(folder, name)
        record.file(result.log)


class Weights(_Entry):
    """Nothing waits for it, since a store may take all else and refuse a file of this size."""

    entry: Literal["weights"] = "weights"
    checkpoint: str

    def deliver(self, run: Record, models: Models) -> None:
        models.attach_weights(models.accepted(self.checkpoint, run))


Entry = RunStarted | HeadScored | RunEnded | AttemptStarted | Curves | AttemptEnded | Weights
ENTRY = TypeAdapter[Entry](Annotated[Entry, Field(discriminator="entry")])

"""The requests that a worker takes."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from pawl.components.base import Component
from pawl.components.kinds import Metric, Sampler, Stage
from pawl.components.options import Options, find
from pawl.data.chat import Chat
from pawl.data.rows import Form
from pawl.store.digests import code_digests, digest
from pawl.store.rows import DataSet
from pawl.worker.resources import Placement
from pawl.worker.setup import Precision, Setup

SNAPSHOT_EVERY = timedelta(minutes=10)


class DetectJob(BaseModel, frozen=True):
    """Report the device and the software. They are in every cache key, and the flow loads no torch."""

    job: Literal["detect"] = "detect"
    precision: Precision
    gpus: int
    sampler: Sampler
    stages: list[Stage]
    metrics: list[Metric]
    find_obstacles: bool

    def code(self) -> str:
        return digest([code_digests(type(component)) for component in find(self, Component)])


class Reading(BaseModel, frozen=True):
    name: str
    data: DataSet
    form: Form


class InspectJob(BaseModel, frozen=True):
    """Size a model up and tokenise data for it."""

    job: Literal["inspect"] = "inspect"
    workspace: Path
    model: Path
    chat: Chat
    readings: list[Reading]


class MeasureJob(BaseModel, frozen=True):
    """Put the scores of a checkpoint in the cache."""

    job: Literal["measure"] = "measure"
    setup: Setup
    checkpoint: str
    metrics: dict[str, Metric]


class StageJob(BaseModel, frozen=True):
    job: Literal["stage"] = "stage"
    setup: Setup
    stage: Stage
    checkpoint: str
    seed: int
    artifacts: dict[str, str]
    history: dict[str, str]
    metrics: dict[str, Metric]
    snapshot_every: int | timedelta = SNAPSHOT_EVERY

    def key(self) -> str:
        return self.setup.key(
            [self.stage, self.metrics],
            self.checkpoint,
            seeds=[self.seed, self.setup.seed],
            artifacts=self.artifacts,
            history=list(self.history.items()),
        )


Job = DetectJob | InspectJob | MeasureJob | StageJob


def spreads(options: object) -> bool:
    """Whether a job with these components may have several ranks."""
    return all(component.spreads for component in find(options, Component))


class Request(Options):
    plugins: list[Path]
    placement: Placement = Placement()
    job: Annotated[Job, Field(discriminator="job")]

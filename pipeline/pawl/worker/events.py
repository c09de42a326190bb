"""What a worker tells the flow while it works, one JSON line each."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from pawl.results import Inspection, Outcome
from pawl.worker.setup import Platform

EVENTS, FAILURE = "events.jsonl", "failure.json"


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Progress(_Event):
    event: Literal["progress"] = "progress"
    label: str
    done: int
    total: int
    first: int = 0
    """What was done already when the work began."""


class Notice(_Event):
    """Work waits, or was taken up again. Some points of the curves may then come a second time."""

    event: Literal["notice"] = "notice"
    text: str
    kept_steps: int | None = None
    """After a rewind, later steps are new ones."""


class StepMetrics(_Event):
    event: Literal["step"] = "step"
    step: int
    figures: dict[str, float]


class Detected(BaseModel, frozen=True):
    platform: Platform
    gpus: dict[str, str]
    """By UUID, the name of each in CUDA_VISIBLE_DEVICES."""
    sampler: dict[str, Any]
    packages: dict[str, str]
    """The versions of those that components declare."""
    code: str


class Finished(_Event):
    event: Literal["finished"] = "finished"
    outcome: Outcome | None = None
    key: str | None = None
    """Of the stage, from the code and files as the worker found them."""
    detected: Detected | None = None
    inspection: Inspection | None = None


class Failed(BaseModel):
    """In a file of its own, since any rank may fail and only the first writes events."""

    reason: str


Event = Progress | Notice | StepMetrics | Finished
Emit = Callable[[Event], None]
EVENT = TypeAdapter[Event](Annotated[Event, Field(discriminator="event")])


def progress(emit: Emit, label: str, total: int) -> Callable[[int], None]:
    """Show a bar, and return the function that advances it."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        emit(Progress(label=label, done=done, total=total))

    advance(0)
    return advance

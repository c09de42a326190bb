"""What a worker tells the flow while it works, one JSON line each."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from pawl.results import Inspection, Outcome
from pawl.worker.setup import Platform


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
    """Work was taken up again, and some points of the curves may come a second time."""

    event: Literal["notice"] = "notice"
    text: str
    kept_steps: int | None = None
    """After a rewind, later steps are new ones."""


class StepMetrics(_Event):
    event: Literal["step"] = "step"
    step: int
    figures: dict[str, float]


class Finished(_Event):
    event: Literal["finished"] = "finished"
    outcome: Outcome | None = None
    key: str | None = None
    """Of the stage, from the code and files as the worker found them."""
    platform: Platform | None = None
    inspection: Inspection | None = None


class Failed(_Event):
    event: Literal["failed"] = "failed"
    reason: str


Event = Progress | Notice | StepMetrics | Finished | Failed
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

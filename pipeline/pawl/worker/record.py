"""What a stage has reported so far. It is in each snapshot, so a resumed stage reports what an unbroken one does."""

from typing import Any

from pydantic import BaseModel

from pawl.grades import Tally
from pawl.results import Outcome
from pawl.worker.events import Emit, Event, StepMetrics


class Once(BaseModel):
    """The result of `ctx.once`, with what was reported on the way to it."""

    text: str
    record: dict[str, Any]
    grades: Tally


class LaterGrades:
    """Of the draws that a loop makes, and that a resumed one does not make again."""

    def __init__(self, tallies: list[Tally]) -> None:
        self._tallies, self._earlier = tallies, len(tallies)

    def state_dict(self) -> dict[str, Any]:
        return vars(sum(self._tallies[self._earlier :], Tally()))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._tallies.append(Tally(**state))


class StageRecord:
    def __init__(self, tell_flow: Emit) -> None:
        self.outcome = Outcome()
        self._tell_flow = tell_flow

    def emit(self, event: Event) -> None:
        if isinstance(event, StepMetrics):
            self.outcome.curves.append((event.step, event.figures))
        self._tell_flow(event)

    def state_dict(self) -> dict[str, Any]:
        return {"outcome": Outcome.model_validate(dict(self.outcome)).model_dump_json()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = Outcome.model_validate_json(state["outcome"])
        for step, figures in saved.curves[len(self.outcome.curves) :]:
            self._tell_flow(StepMetrics(step=step, figures=figures))
        vars(self.outcome).update(saved)

"""What a metric gives: one score per item."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from pawl.gates import statistics
from pawl.gates.statistics import Estimate
from pawl.grades import Tally

Score = Annotated[float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)]


class Summary(BaseModel, frozen=True):
    score: Estimate | None
    extras: dict[str, Estimate]
    flaw: str | None
    grades: Tally = Field(default_factory=Tally)


class Scores(BaseModel, frozen=True):
    values: list[Score]
    """In the order of the data. `None` where grading failed."""
    extras: dict[str, list[Score]] = Field(default_factory=dict)
    """Further per-item figures, such as `length` and `pass@4`. They are reported and not gated."""
    details: list[dict[str, Any]] = Field(default_factory=list)
    """What lies behind each score, such as the prompt and the answers."""
    cut_off: float = 0.0
    """The share of answers that hit the token limit, where that spoils the score."""
    grades: Tally = Field(default_factory=Tally)
    """Of the completions behind the scores."""
    private: bool = False
    """Whether `details` must stay in the workspace."""
    only_for: str | None = None
    """Where a grader crashed or timed out, the one run that may use these scores. Set by Pawl."""

    @property
    def flaw(self) -> str | None:
        """Why a gate cannot rest on these scores, if it cannot."""
        failed = self.values.count(None)
        if failed * 2 > len(self.values):
            cause = f" ({self.grades.first_failure})" if self.grades.first_failure else ""
            return f"{failed} of {len(self.values)} grades failed{cause}; check the reward and the gold answers"
        if self.cut_off > 0.5:
            return f"{self.cut_off:.0%} of the answers were cut off; if they are sound, raise `max_tokens`"
        return None

    @property
    def mean(self) -> Estimate | None:
        return _mean(self.values)

    def summary(self) -> Summary:
        extras = {name: estimate for name, values in self.extras.items() if (estimate := _mean(values))}
        return Summary(score=self.mean, extras=extras, flaw=self.flaw, grades=self.grades)

    def shareable(self) -> "Scores":
        return self.model_copy(update={"details": []}) if self.private else self


def _mean(values: Sequence[float | None]) -> Estimate | None:
    graded = [value for value in values if value is not None]
    return statistics.mean(graded) if graded else None

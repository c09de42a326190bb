"""A gate, and its verdict on a candidate."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, NonNegativeFloat, model_validator

from pawl.components.options import ModelRef, Options
from pawl.gates.scores import Scores
from pawl.gates.statistics import Estimate, paired_difference

Status = Literal["passed", "inconclusive", "failed"]
_ROUNDING = 1e-9
"""So that two items in a hundred are not a drop of more than 0.02."""


class Gate(Options):
    max_drop: NonNegativeFloat | None = None
    min_gain: float | None = None
    min: float | None = None
    max: float | None = None
    against: ModelRef | None = None
    """A model, `best` or `parent`. By default `best` at a stage, and the alias's holder at the release."""
    strict: bool = False
    """Whether the whole interval must clear `max_drop`."""
    allow_overlap: bool = False
    """Whether the metric's prompts may be ones that a stage trains or selects on."""

    @property
    def compares(self) -> bool:
        return self.max_drop is not None or self.min_gain is not None

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not self.compares and self.min is None and self.max is None:
            raise ValueError("a gate needs one of max_drop, min_gain, min and max.")
        if self.max_drop is None and self.strict:
            raise ValueError("`strict` applies to `max_drop`. Add that, or remove `strict`.")
        if self.against and not self.compares:
            raise ValueError("`against` applies to `max_drop` and `min_gain`. Add one, or remove `against`.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so nothing can pass.")
        return self


class Verdict(BaseModel, frozen=True):
    metric: str
    status: Status
    reason: str
    value: float | None
    against: str | None
    against_value: float | None
    gain: Estimate | None
    """The paired change for the better, whichever way the metric runs."""
    higher_is_better: bool = True


@dataclass(frozen=True)
class Baseline:
    name: str
    scores: Scores


def paired_gain(candidate: Scores, baseline: Scores, higher_is_better: bool) -> Estimate | None:
    """Over the items graded on both sides. `None` if those are too few to tell."""
    if len(candidate.values) != len(baseline.values):
        return None
    pairs = [(a, b) for a, b in zip(candidate.values, baseline.values, strict=True) if a is not None and b is not None]
    if len(pairs) < max(2, len(candidate.values) / 2):
        return None
    new, old = zip(*pairs, strict=True)
    return paired_difference(new, old) if higher_is_better else paired_difference(old, new)


def judge(
    metric: str,
    gate: Gate,
    candidate: Scores,
    baseline: Baseline | None,
    higher_is_better: bool,
    at_release: bool,
) -> Verdict:
    value = _value(candidate)
    against_value = _value(baseline.scores) if baseline else None
    gain = paired_gain(candidate, baseline.scores, higher_is_better) if baseline else None
    status: Status = "failed"
    if candidate.flaw or value is None:
        reason = f"cannot be measured: {candidate.flaw or 'it has no items'}"
    elif baseline and gain is None:
        reason = f"cannot be compared with {baseline.name}: too few items were graded on both"
    else:
        status, finding = _apply(gate, value, gain, at_release)
        reason = f"is {value:.3f}"
        if baseline and gain:
            reason += f" against {against_value:.3f} of {baseline.name}"
            reason += f" (gain {gain.value:+.3f}, 95% interval {gain.low:+.3f} to {gain.high:+.3f})"
        if baseline and baseline.scores.flaw and status != "failed":
            # Tuning a base model that never stops must be possible, but such a comparison releases nothing.
            status = "failed" if at_release or gate.strict else "inconclusive"
            finding = f"it cannot be measured on {baseline.name}, where {baseline.scores.flaw}, or gate on `min`"
        reason += f": {finding}"
    return Verdict(
        metric=metric,
        status=status,
        reason=f"{metric} {reason}",
        value=value,
        against=baseline.name if baseline else None,
        against_value=against_value,
        gain=gain,
        higher_is_better=higher_is_better,
    )


def _value(scores: Scores) -> float | None:
    estimate = scores.mean
    return estimate.value if estimate else None


def _apply(gate: Gate, value: float, gain: Estimate | None, at_release: bool) -> tuple[Status, str]:
    if gate.min is not None and value < gate.min - _ROUNDING:
        return "failed", f"below min {gate.min:g}"
    if gate.max is not None and value > gate.max + _ROUNDING:
        return "failed", f"above max {gate.max:g}"
    if gain and gate.min_gain is not None and gain.value < gate.min_gain - _ROUNDING:
        return "failed", f"short of min_gain {gate.min_gain:g}"
    if gain and gate.max_drop is not None:
        over_margin = -gain.value > gate.max_drop + _ROUNDING
        if over_margin and (gain.high < 0 or at_release or gate.strict):
            return "failed", f"a drop over max_drop {gate.max_drop:g}"
        if over_margin:
            return "inconclusive", f"a drop over max_drop {gate.max_drop:g}, but it may be noise"
        if gate.strict and -gain.low > gate.max_drop + _ROUNDING:
            return "failed", f"the interval does not clear max_drop {gate.max_drop:g}; use more items"
    return "passed", "within the gate"

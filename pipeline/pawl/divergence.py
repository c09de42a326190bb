"""Tells from the figures of its steps that training has gone wrong.

Every rule asks that the last few steps all lie beyond the extreme of an earlier stretch. However noisy batches are,
in random order they do so with a chance of 1 / C(stretch + few, few).
"""

import math
from collections.abc import Mapping, Sequence
from statistics import median

from pydantic import BaseModel

SUSTAINED = 5
LOOK_BACK = 10
"""Steps before a fault shows that may already have done harm."""
SHORTEST_STRETCH, LONGEST_STRETCH = 10, 50
WATCHED = LONGEST_STRETCH + LOOK_BACK + SUSTAINED
COLLAPSED = 0.1
"""Of the earlier median."""
RATE_FACTOR = 0.5

Figures = Mapping[str, float]


class Rewind(BaseModel, frozen=True):
    """It names no snapshot, so the result is the same whichever one training goes on from."""

    reason: str
    kept: int
    """The steps that stand. Those after them are taken again, at a lower rate."""
    skipped: int | None

    def __str__(self) -> str:
        without = f", without the batch of step {self.skipped}" if self.skipped else ""
        return f"{self.reason} Went on from step {self.kept + 1} at half the rate{without}."


def diagnose(history: Sequence[Figures]) -> str | None:
    """What went wrong in the last `SUSTAINED` steps, if anything did."""
    # A curriculum that changes the group size has moved on to prompts of another difficulty.
    alike = [step for step in history[-WATCHED:] if _phase(step) == _phase(history[-1])]
    before, now = alike[:-SUSTAINED], alike[-SUSTAINED:]
    before = before[: max(SHORTEST_STRETCH, len(before) - LOOK_BACK)]
    series = {
        name: (earlier, latest)
        for name in ("loss", "reward", "entropy")
        if len(earlier := _column(before, name)) >= SHORTEST_STRETCH and len(latest := _column(now, name)) == SUSTAINED
    }
    holds = {name: (_spiked if name == "loss" else _collapsed)(*pair) for name, pair in series.items()}
    # A model that has learnt its task grows sure too.
    if "reward" not in series or max(series["reward"][1]) >= median(series["reward"][0]):
        holds["entropy"] = False
    for name, (earlier, latest) in series.items():
        if holds[name]:
            return f"The {name} went from {median(earlier):.3g} to {median(latest):.3g}"
    return None


def _phase(step: Figures) -> int:
    return round(math.log2(step.get("group_size", 1)))


def _column(steps: Sequence[Figures], name: str) -> list[float]:
    return [step[name] for step in steps if name in step]


def _spiked(earlier: list[float], latest: list[float]) -> bool:
    return min(latest) > max(earlier) + max(1, abs(max(earlier)) / 2)


def _collapsed(earlier: list[float], latest: list[float]) -> bool:
    return median(earlier) > 0 and max(latest) < min(*earlier, COLLAPSED * median(earlier))

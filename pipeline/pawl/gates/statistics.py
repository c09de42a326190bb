"""95% intervals for a mean, and for the mean of paired differences."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

from pydantic import BaseModel

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
POWER = 0.8
_AIMED_POWER = 0.86
"""The normal approximation is too hopeful for a few dozen items, so it aims higher."""
CHANCE_FLIPS = 0.1
"""The share of items that are taken to change between two checkpoints of equal skill."""


class Estimate(BaseModel, frozen=True):
    value: float
    low: float
    high: float
    items: int


def mean(values: Sequence[float]) -> Estimate:
    """Wilson's interval for scores of 0 and 1, else Student's."""
    if not _binary(values):
        return _student(values)
    from scipy.stats import binomtest

    interval = binomtest(round(sum(values)), len(values)).proportion_ci(CONFIDENCE, method="wilson")
    return Estimate(value=fmean(values), low=interval.low, high=interval.high, items=len(values))


def paired_difference(new: Sequence[float], old: Sequence[float]) -> Estimate:
    """Bonett and Price's interval for scores of 0 and 1, else Student's."""
    differences = [a - b for a, b in zip(new, old, strict=True)]
    if not _binary([*new, *old]):
        return _student(differences)
    # One imagined flip each way keeps the interval wide when few items differ.
    size = len(differences) + 2
    up, down = (differences.count(1) + 1) / size, (differences.count(-1) + 1) / size
    margin = _Z * math.sqrt((up + down - (up - down) ** 2) / size)
    low, high = max(-1.0, up - down - margin), min(1.0, up - down + margin)
    return Estimate(value=fmean(differences), low=low, high=high, items=len(differences))


def detectable_drop(items: int) -> float | None:
    """The drop in a share whose paired interval excludes zero with at least the chance `POWER`."""
    # It solves drop = effect * sqrt(flips + drop - drop ** 2), a quadratic.
    squared = detectable_effect(items) ** 2
    drop = (squared + math.sqrt(squared**2 + 4 * (1 + squared) * squared * CHANCE_FLIPS)) / (2 * (1 + squared))
    return drop if drop <= 1 - CHANCE_FLIPS else None


def detectable_effect(items: int) -> float:
    """The same for any score, in standard deviations of an item's change."""
    return (_Z + NormalDist().inv_cdf(_AIMED_POWER)) / math.sqrt(items)


def _binary(values: Sequence[float]) -> bool:
    return set(values) <= {0, 1}


def _student(values: Sequence[float]) -> Estimate:
    from scipy.stats import t

    size, centre = len(values), fmean(values)
    margin = t.ppf((1 + CONFIDENCE) / 2, size - 1) * stdev(values) / math.sqrt(size) if size > 1 else 0.0
    return Estimate(value=centre, low=centre - margin, high=centre + margin, items=size)

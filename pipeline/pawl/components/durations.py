"""Lengths of time, as a pipeline file writes them."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import PlainValidator

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
LONGEST = timedelta(days=365)
EXAMPLES = "such as 90s, 10m or 1.5h, of up to a year"


def _parse(given: object) -> timedelta | None:
    written = re.fullmatch(r"(\d{1,8}(?:\.\d{1,8})?) ?([smhd])", str(given))
    duration = timedelta(seconds=float(written[1]) * UNITS[written[2]]) if written else given
    return duration if isinstance(duration, timedelta) and timedelta(0) < duration <= LONGEST else None


def duration(given: object) -> timedelta:
    if length := _parse(given) or _parse(f"{given}s"):
        return length
    raise ValueError(f"expected seconds, or a duration {EXAMPLES}.")


def _interval(given: object) -> int | timedelta:
    if interval := given if type(given) is int and given > 0 else _parse(given):
        return interval
    raise ValueError(f"expected a number of steps, or a duration {EXAMPLES}.")


Duration = Annotated[timedelta, PlainValidator(duration)]
Interval = Annotated[int | timedelta, PlainValidator(_interval)]
"""A bare number counts steps."""

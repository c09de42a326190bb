"""Small functions that several methods' formulas share."""

import math


def sigmoid(x: float) -> float:
    return (1 + math.tanh(x / 2)) / 2


def ramp(start: float, end: float, step: int, steps: int | None) -> float:
    """A straight line over `steps`, and level after them. Without `steps`, it stays at `start`."""
    return start + (end - start) * min(1, step / steps) if steps else start

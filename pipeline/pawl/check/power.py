"""The size of drop that each gate can tell from noise with the items that it has."""

import math
from collections.abc import Iterator, Mapping

from pydantic import BaseModel

from pawl.config.findings import Finding
from pawl.config.spec import Pipeline
from pawl.data.views import mix_sizes
from pawl.gates.statistics import detectable_drop, detectable_effect
from pawl.store.rows import DataSet


class GatePower(BaseModel, frozen=True):
    metric: str
    max_drop: float | None
    """The tightest of the metric's gates."""
    items: int | None
    detectable_drop: float | None
    """`None` if the items are unknown, or too few to detect any."""
    unit: str
    """`score` for a share, else `deviations` of an item's change, which is unknown until it is measured."""


def gate_powers(pipeline: Pipeline, data: Mapping[str, DataSet]) -> Iterator[GatePower]:
    for name, metric in pipeline.metrics.items():
        if not (gates := pipeline.gates_on(name)):
            continue
        items = getattr(metric, "limit", None)
        if (named := getattr(metric, "data", None)) and data.keys() >= set(named.names):
            items = sum(mix_sizes({each: data[each].rows for each in named.names}, named.weights, False).values())
        yield GatePower(
            metric=name,
            max_drop=min((gate.max_drop for gate in gates if gate.max_drop is not None), default=None),
            items=items,
            detectable_drop=(detectable_drop if metric.is_share else detectable_effect)(items) if items else None,
            unit="score" if metric.is_share else "deviations",
        )


def weak_gates(powers: list[GatePower]) -> Iterator[Finding]:
    for power in powers:
        found = power.detectable_drop or math.inf
        if power.max_drop is not None and power.items and power.unit == "score" and found > power.max_drop:
            reach = f"only a drop of {found:.2f} or more" if power.detectable_drop else "no drop"
            message = (
                f"with {power.items:,} items, {reach} is reliably rolled back. A smaller one over max_drop "
                f"{power.max_drop:g} is flagged and kept. Use more items, or `strict: true`."
            )
            yield Finding.at(("gates", power.metric), message, "warning")

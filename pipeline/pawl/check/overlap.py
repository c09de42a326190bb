"""Prompts that a stage trains or selects on and a metric then measures. Such a score shows memory, not skill."""

from collections.abc import Iterator, Mapping

import numpy as np

from pawl.check.uses import uses
from pawl.config.findings import Finding
from pawl.config.spec import Pipeline
from pawl.store.rows import DataSet, RowStore


def check_overlap(pipeline: Pipeline, store: RowStore, data: Mapping[str, DataSet]) -> Iterator[Finding]:
    trained, measured = [], []
    for use in uses(pipeline):
        names = [name for name in use.data.names if name in data]
        if use.where[0] == "stages" and not pipeline.stages[int(use.where[1])].stage.reviews_run:
            trained += names
        else:
            measured += [(use.where, name) for name in names]

    for where, tested in measured:
        repeats = {name: np.flatnonzero(store.repeats(data[name], data[tested])) for name in dict.fromkeys(trained)}
        extents = [
            f'{len(rows):,} of the {data[name].rows:,} rows of "{name}" (first at {store.place(data[name], rows[0])})'
            for name, rows in repeats.items()
            if len(rows)
        ]
        if not extents:
            continue
        message = f'stages train or select on prompts of "{tested}": {", and ".join(extents)}.'
        if len(repeats.get(tested, ())):
            message += f" Set rows aside with `hold_out: {{dev: 0.1}}` on {tested}, and measure on dev."
        else:
            message += f" Drop those rows with `exclude: [{tested}]` on their entry of `data`."
        gates = pipeline.gates_on(str(where[1])) if where[0] == "metrics" else []
        if all(gate.allow_overlap for gate in gates):
            yield Finding.at(where, message, "warning")
        else:
            yield Finding.at(where, f"{message} To gate on them on purpose, set `allow_overlap: true` on the gate.")

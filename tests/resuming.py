"""Runs a stage in this process, whole or with breaks."""

from contextlib import suppress
from dataclasses import dataclass, field

import tiny
from pawl.store.workspace import Workspace
from pawl.worker.events import Notice, StepMetrics
from pawl.worker.execute import execute
from pawl.worker.jobs import StageJob


class Break(BaseException):
    pass


@dataclass
class Trial:
    job: StageJob
    events: list = field(default_factory=list)
    """Of the latest start."""

    @classmethod
    def of(cls, folder, model, stage, rows, every=2, precision="fp32", **setup):
        bench = tiny.Bench(Workspace(folder), precision)
        job = bench.job(stage, bench.store(model), rows=rows)
        return cls(job.model_copy(update={"snapshot_every": every, "setup": job.setup.model_copy(update=setup)}))

    @property
    def snapshots(self):
        return Workspace(self.job.setup.workspace).snapshots(self.job.key())

    @property
    def notices(self):
        return [event.text for event in self.events if isinstance(event, Notice)]

    def start(self, until=None):
        def emit(event):
            self.events.append(event)
            if isinstance(event, StepMetrics) and event.step == until:
                raise Break

        self.events = []
        with suppress(Break):
            return execute(self.job, emit).outcome

    def unbroken(self):
        self.snapshots.clear()
        return self.start()

    def broken_at(self, *steps):
        self.snapshots.clear()
        for step in steps:
            assert self.start(until=step) is None
        return self.start()


def timeless(outcome):
    curves = [(step, figures | {"seconds": 0}) for step, figures in outcome.curves]
    return outcome.model_copy(update={"curves": curves})

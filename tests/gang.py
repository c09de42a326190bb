"""Runs a job in real worker processes, on as many CPU ranks as asked."""

import shutil
from itertools import count
from pathlib import Path

import tiny
from pawl import Stage
from pawl.components.registry import Registry
from pawl.store.workspace import Workspace
from pawl.worker.jobs import Request
from pawl.worker.launch import Launcher
from pawl.worker.resources import Placement, Resources
from pawl.worker.setup import Platform


class Gang:
    def __init__(self, folder):
        self.folder, self._numbers = folder, count()
        self.bench = tiny.Bench(Workspace(folder / "workspace"))
        self.plugins = [Path(shutil.copy(Path(__file__).parent / "ranks/probes.py", folder))]
        self._registry = Registry(self.plugins)
        self._launcher = Launcher(folder, folder / "template.log")
        self.close = self._launcher.close
        (folder / "reward.py").write_text("def score(completion): return sum(completion.encode()) % 2")

    def job(self, stage, checkpoint, precision="fp32", every=1000, sampler="torch", device="cpu", **inputs):
        job = self.bench.job(Stage.model_validate(stage, context=self._registry), checkpoint, **inputs)
        own = {"platform": Platform(device=device, precision=precision), "folder": self.folder, "sampler": sampler}
        setup = type(job.setup).model_validate(dict(job.setup) | own)
        return job.model_copy(update={"setup": setup, "snapshot_every": every})

    def run(self, job, ranks, on_event=lambda event: None):
        self.last = self.folder / str(next(self._numbers))
        placement = Placement(folder=self.folder, ranks_per_node=ranks, device=job.setup.platform.device)
        request = Request(plugins=self.plugins, placement=placement, job=job)
        try:
            return self._launcher.launch(request, Resources(), self.last, self.last / "log.txt", on_event).outcome
        finally:
            print((self.last / "log.txt").read_text()[-6000:])

    def artifact(self, outcome, name):
        return self.bench.workspace.artifacts.path(outcome.artifacts[name])

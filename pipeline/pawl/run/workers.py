"""Asks workers for stage outcomes and scores, unless the cache has them."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path

from pawl.components.kinds import Metric
from pawl.config.plan import Plan
from pawl.config.spec import RESTARTS, StageEntry
from pawl.errors import StageError, WorkerKilledError
from pawl.gates.scores import Scores
from pawl.results import Inspection, Outcome
from pawl.run.sites import Site
from pawl.store.digests import code_digests, digest
from pawl.store.workspace import Workspace
from pawl.worker.events import Emit, Finished, Notice
from pawl.worker.jobs import InspectJob, Job, MeasureJob, Request, StageJob, spreads
from pawl.worker.launch import Launcher
from pawl.worker.resources import Resources
from pawl.worker.setup import Setup

CHANGED = "Pawl, a plugin or a file that it reads changed during the run. Run the pipeline again."


class Workers:
    """The workers of one attempt, or of one other part of a run. They share a folder and a log."""

    def __init__(
        self,
        plan: Plan,
        workspace: Workspace,
        launcher: Launcher,
        folder: Path,
        on_event: Emit,
        entry: StageEntry | None = None,
    ) -> None:
        self._plan = plan
        self._workspace = workspace
        self._launcher = launcher
        self._folder = folder
        self._on_event = on_event
        self._launched = 0
        self._restarts = entry.restarts if entry else RESTARTS
        self._seconds_left = entry.timeout.total_seconds() if entry and entry.timeout else math.inf
        folder.mkdir(parents=True, exist_ok=True)
        self.log = folder / "log.txt"
        self.log.touch()

    def launch(self, job: Job, site: Site) -> Finished:
        while True:
            try:
                return self._launch_once(job, site)
            except WorkerKilledError as error:
                if not self._restarts:
                    raise
                self._restarts -= 1
                self._on_event(Notice(text=f"{error} Started another."))

    def _launch_once(self, job: Job, site: Site) -> Finished:
        self._launched += 1
        folder = self._folder / f"{self._launched}-{job.job}"
        spread = isinstance(job, StageJob | MeasureJob) and spreads(job)
        on_wait = partial(self._on_event, Notice(text="Waiting for GPUs that another run holds."))
        with site.reserved(spread, self._plan.folder, on_wait) as (resources, placement):
            request = Request(plugins=self._plan.plugins, placement=placement, job=job)
            # Only time in a worker counts, since waiting for another run is no fault of this one's.
            deadline = time.monotonic() + self._seconds_left
            try:
                return self._launcher.launch(request, resources, folder, self.log, self._on_event, deadline)
            finally:
                self._seconds_left = deadline - time.monotonic()

    def outcome(self, job: StageJob, site: Site) -> tuple[Outcome, bool]:
        """The outcome, and whether it came from the cache."""
        key = job.key()
        with self._workspace.outcomes.lock(key):
            if cached := self._workspace.usable_outcome(key):
                self._workspace.snapshots(key).clear()
                self.log.write_text(f"Taken from the cache: {self._workspace.outcomes.path(key)}\n", encoding="utf-8")
                return cached, True
            finished = self.launch(job, site)
            assert finished.outcome is not None and finished.key is not None
            self._workspace.outcomes.put(finished.key, finished.outcome)
            self._workspace.snapshots(finished.key).clear()
            if finished.key != key:
                raise StageError(CHANGED)
            return finished.outcome, False

    def inspection(self, job: InspectJob) -> Inspection:
        """`job.model` is in the store, and so named by its content."""
        read = [(reading.data.digest, reading.form) for reading in job.readings]
        key = digest([job.model.name, job.chat, read, version("transformers"), code_digests(InspectJob)])
        found = self._workspace.inspections.get(key)
        if found is None or not all(map(self._workspace.tokens.holds, found.tokenized)):
            found = self.launch(job, Site(Resources(gpus=0))).inspection
            assert found is not None
            self._workspace.checkpoints.require(job.model.name)
            self._workspace.inspections.put(key, found)
        return found

    def scores(self, setup: Setup, site: Site, metrics: Mapping[str, Metric], checkpoint: str) -> dict[str, Scores]:
        def cached() -> dict[str, Scores]:
            keys = {name: setup.score_key(metric, checkpoint) for name, metric in metrics.items()}
            return {
                name: scores for name, key in keys.items() if (scores := self._workspace.usable_scores(key, setup.run))
            }

        if len(found := cached()) < len(metrics):
            jobs: dict[bool, dict[str, Metric]] = defaultdict(dict)
            for name in (name for name in metrics if name not in found):
                jobs[site.resources.ranks > 1 and spreads(metrics[name])][name] = metrics[name]
            for some in jobs.values():
                self.launch(MeasureJob(setup=setup, checkpoint=checkpoint, metrics=some), site)
            if len(found := cached()) < len(metrics):
                raise StageError(CHANGED)
        return found

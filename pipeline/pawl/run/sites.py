"""What workers find where the pipeline's `resources` put them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pawl.components.kinds import Sampler
from pawl.config.plan import Plan
from pawl.errors import InputError, StageError
from pawl.worker import gpus
from pawl.worker.events import Detected, Finished
from pawl.worker.jobs import DetectJob, Job
from pawl.worker.resources import Placement, Resources


@dataclass(frozen=True)
class Site:
    resources: Resources
    found: Detected | None = None
    sampler: Sampler | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """Its part of a `Setup`."""
        assert self.found is not None
        return {"platform": self.found.platform, "packages": self.found.packages, "sampler": self.sampler}

    @contextmanager
    def reserved(self, spread: bool, cwd: Path, on_wait: Callable[[], None]) -> Iterator[tuple[Resources, Placement]]:
        """Room for one job, in one process unless it is to be `spread`."""
        resources = self.resources if spread else self.resources.model_copy(update={"nodes": 1})
        device = self.found.platform.device if self.found else "cpu"
        placement = Placement(
            folder=cwd,
            nodes=resources.nodes,
            ranks_per_node=resources.ranks_per_node if spread else 1,
            device=device,
            visible_gpus="" if resources.on_cpus else None,
            remote=resources.remote,
        )
        if resources.remote or not (self.found and device == "cuda"):
            yield resources, placement
            return
        with gpus.lease(self.found.gpus, resources.gpus or 1, on_wait) as names:
            yield resources, placement.model_copy(update={"visible_gpus": ",".join(names)})


def explore(plan: Plan, launch: Callable[[Job, Site], Finished]) -> dict[Resources, Site]:
    """Ask one worker at each of the pipeline's sites. Raises `InputError` if the pipeline cannot run there."""
    pipeline, sites = plan.pipeline, {}
    for resources in pipeline.sites:
        entries = [entry for entry in pipeline.stages if pipeline.resources_of(entry) == resources]
        measures = resources == pipeline.resources or any(entry.stage.reviews_run for entry in entries)
        job = DetectJob(
            precision=pipeline.precision,
            gpus=resources.gpus or 0,
            sampler=pipeline.sampler,
            stages=[stage for entry in entries for stage in entry.attempts],
            metrics=list(pipeline.metrics.values()) if measures else [],
            find_obstacles=pipeline.has_foreign_workers,
        )
        try:
            found = launch(job, Site(resources)).detected
        except StageError as error:
            raise InputError(f"No worker can start: {error}") from None
        assert found is not None
        if found.code != job.code():
            raise InputError(
                "resources: the workers have another version of Pawl, or of a plugin, than this command. "
                "Install the same in both."
            )
        sites[resources] = Site(resources, found, Sampler.model_validate(found.sampler, context=plan.registry))
    return sites

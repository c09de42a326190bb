"""Looks at the machine and the software that a worker has."""

import os
from importlib.metadata import version
from pathlib import Path

from pawl.components.base import Component
from pawl.components.options import find
from pawl.errors import InputError
from pawl.worker.events import Detected
from pawl.worker.hardware import detect
from pawl.worker.jobs import DetectJob


def explore(job: DetectJob) -> Detected:
    platform, gpus, components = detect(job.precision), _gpus(), find(job, Component)
    if len(gpus) < job.gpus:
        raise InputError(
            f"resources: `gpus` is {job.gpus}, and a worker sees {len(gpus)}. "
            "Lower it, or set `processes` in its place for several ranks on CPUs."
        )
    distinct = {repr(each): each for each in components}.values() if job.find_obstacles else ()
    if obstacles := [f"{each.uses}: {obstacle}" for each in distinct for obstacle in each.obstacles(Path.cwd())]:
        raise InputError("\n".join(obstacles))
    sampler = job.sampler.resolved(platform.device)
    return Detected(
        platform=platform,
        gpus=gpus,
        sampler=sampler.model_dump(mode="json"),
        packages={name: version(name) for each in (*components, sampler) for name in each.packages},
        code=job.code(),
    )


def _gpus() -> dict[str, str]:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = chosen.split(",") if chosen else list(map(str, range(count)))
    return {str(torch.cuda.get_device_properties(index).uuid): names[index].strip() for index in range(count)}

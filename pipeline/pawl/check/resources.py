"""Estimates of the memory and disk that a run needs, against what this machine has."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, ByteSize

from pawl.check.fit import Fitting
from pawl.components.kinds import Stage
from pawl.components.options import DataRef, ModelRef, find
from pawl.components.parts import Part
from pawl.components.training import TrainingStage
from pawl.config.findings import Finding
from pawl.config.spec import Pipeline
from pawl.worker.hardware import TRAINING_TOKENS, device_memory, key_value_budget, pass_bytes
from pawl.worker.jobs import spreads
from pawl.worker.resources import Resources
from pawl.worker.setup import Platform

RUNTIME_BYTES = 2**30
"""Python, torch and the device's own libraries."""
SNAPSHOTS = 4
"""Three, and a draft."""


class Footprint(BaseModel, frozen=True):
    device: str
    precision: str
    parameters: int
    memory: dict[str, int]
    """Peak bytes on each device, by stage."""
    memory_available: int
    disk: int
    """Bytes of checkpoints and snapshots, if nothing is cached and no stage is retried."""
    disk_available: int


def estimate(pipeline: Pipeline, fitting: Fitting, platform: Platform, workspace: Path) -> Footprint:
    checkpoints = 1 + sum(entry.stage.saves_weights for entry in pipeline.stages)
    in_full = [each for entry in pipeline.stages if isinstance(each := entry.stage, TrainingStage) and not each.lora]
    # Of the weights, AdamW's two moments, and perhaps the best weights so far.
    in_snapshots = SNAPSHOTS * max((3 + bool(stage.eval_metric) for stage in in_full), default=0)
    return Footprint(
        device=platform.device,
        precision=platform.precision,
        parameters=fitting.size.parameters,
        memory={
            entry.name: max(_memory(stage, fitting, platform, pipeline.resources_of(entry)) for stage in entry.attempts)
            for entry in pipeline.stages
        },
        memory_available=device_memory(platform.device),
        disk=(checkpoints + in_snapshots) * 4 * fitting.size.parameters,
        disk_available=shutil.disk_usage(workspace).free,
    )


def shortages(pipeline: Pipeline, resources: Footprint) -> Iterator[Finding]:
    """Warnings, since these are estimates, and the run may be meant for another machine."""
    for index, entry in enumerate(pipeline.stages):
        here = not pipeline.resources_of(entry).remote
        if here and (needed := resources.memory[entry.name]) > resources.memory_available:
            message = (
                f"it needs about {shown(needed)} of memory, and the {resources.device} has "
                f"{shown(resources.memory_available)}. Use `lora`, more `gpus`, a smaller model or a larger machine."
            )
            yield Finding.at(("stages", index), message, "warning")
    if resources.disk > resources.disk_available:
        message = (
            f"checkpoints and snapshots need about {shown(resources.disk)}, and the workspace's disk has "
            f"{shown(resources.disk_available)} free. Point PAWL_HOME elsewhere."
        )
        yield Finding.at((), message, "warning")


def shown(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ")


def _memory(stage: Stage, fitting: Fitting, platform: Platform, resources: Resources) -> int:
    size, ranks = fitting.size, resources.ranks if spreads(stage) else 1
    device = "cpu" if resources.on_cpus else "cuda" if resources.gpus else platform.device
    width = 2 if platform.precision == "bf16" or (device, platform.device) == ("cuda", "cpu") else 4
    names = {name for data in find(stage, DataRef) for name in data.names}
    longest = max((int(fit.lengths.max()) for fit in fitting.fits.values() if fit.name in names), default=0)
    longest = min(longest + getattr(stage, "max_tokens", 0), getattr(stage, "max_length", None) or size.context)
    training = stage if isinstance(stage, TrainingStage) else None
    others = len(set(find(stage, ModelRef))) + sum(part.copies() for part in find(stage, Part))
    others += bool(getattr(stage, "max_staleness", 0))
    # Full training holds a gradient and AdamW's two moments beside each weight.
    copies = others + (4 if training and not training.lora else stage.weight_copies)
    total = RUNTIME_BYTES + copies * 4 * size.parameters // ranks + pass_bytes(device, size, width, sharded=ranks > 1)
    if training and training.eval_metric and not training.lora and device == "cpu":
        total += 4 * size.parameters // ranks  # The best weights so far.
    if stage.saves_weights:
        tokens = max(longest, (training and training.micro_batch_tokens) or min(TRAINING_TOKENS[device]))
        total += tokens * size.activation_bytes(width)
    if stage.reads not in ("conversations", "pairs"):
        on_cpu = device == "cpu"
        rows = training.batch_size * getattr(stage, "group_size", 1) if training else 1024
        total += min(key_value_budget(device), rows * longest * size.key_values_per_token * (4 if on_cpu else width))
        copied = on_cpu or ranks > 1 or width == 2 or (training and training.lora)
        total += width * size.parameters if copied else 0  # The sampler's copy.
    return total

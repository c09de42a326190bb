"""Where workers run, as a pipeline file says it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from pawl.components.options import Options

MOST = 4096


class Resources(Options):
    gpus: int | None = Field(None, ge=0, le=MOST)
    """On each node. By default one, if this machine has any."""
    nodes: int = Field(1, ge=1, le=MOST)
    processes: int | None = Field(None, ge=1, le=MOST)
    """Ranks on each node, for CPUs. With GPUs, each has one."""
    executor: Literal["local", "ray"] = "local"
    cpus: int | None = Field(None, ge=1, le=MOST)
    """What Ray reserves on each node. By default, one for each rank."""
    launcher: tuple[str, ...] = ()
    """A command that starts the one after it on each node, with `$nodes` and `$gpus` filled in."""
    python: str | None = Field(None, min_length=1)
    """The workers' interpreter."""

    @property
    def ranks_per_node(self) -> int:
        return self.processes or self.gpus or 1

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def on_cpus(self) -> bool:
        return self.gpus == 0 or self.processes is not None

    @property
    def remote(self) -> bool:
        """Whether something other than Pawl chooses the machines and their GPUs."""
        return self.executor == "ray" or bool(self.launcher)

    @property
    def foreign(self) -> bool:
        """Whether workers may have other software than the flow."""
        return self.remote or self.python is not None

    def over(self, base: Self) -> Self:
        return base.model_copy(update={name: getattr(self, name) for name in self.model_fields_set})

    def faults(self) -> Iterator[str]:
        if self.processes and self.gpus:
            yield "`processes` is for CPUs, and each GPU gets one rank. Remove it, or set `gpus: 0`."
        if self.executor == "ray" and self.launcher:
            yield "Ray starts its own workers. Remove `launcher` or `executor`."
        if self.nodes > 1 and not self.remote:
            yield "several `nodes` need `executor: ray` or a `launcher`."
        if self.remote and self.gpus is None and not self.on_cpus:
            yield "say how many `gpus` to ask for on each node. For CPUs, that is 0."
        if self.cpus and self.executor != "ray":
            yield "only Ray reserves `cpus`. Remove it, or give the number to your launcher."


class Placement(BaseModel, frozen=True):
    """The part of a request that says how its processes are laid out."""

    folder: Path | None = None
    """Of the pipeline file. Workers run in it."""
    nodes: int = 1
    ranks_per_node: int = 1
    device: str = "cpu"
    visible_gpus: str | None = None
    """For CUDA_VISIBLE_DEVICES, unless a scheduler sets that."""
    remote: bool = False

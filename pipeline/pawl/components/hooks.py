"""The hooks of the `pawl` entry-point group: one per kind of component, and three observers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

import pluggy

if TYPE_CHECKING:
    from pawl.components.kinds import Metric, Reward, Sampler, Stage
    from pawl.components.parts import Advantage, Anchor, Exploration, Loss, Schedule, Shaping, Teacher
    from pawl.results import RunResult, StageResult

GROUP = "pawl"
hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)

HOOK_OF_KIND = {
    "stage": "pawl_stages",
    "reward": "pawl_rewards",
    "metric": "pawl_metrics",
    "sampler": "pawl_samplers",
    "schedule": "pawl_schedules",
    "exploration": "pawl_explorations",
    "shaping": "pawl_shapings",
    "teacher": "pawl_teachers",
    "advantage": "pawl_advantages",
    "loss": "pawl_losses",
    "anchor": "pawl_anchors",
}


class Hooks(Protocol):
    @hookspec
    def pawl_stages(self) -> Iterable[type[Stage]]: ...

    @hookspec
    def pawl_rewards(self) -> Iterable[type[Reward]]: ...

    @hookspec
    def pawl_metrics(self) -> Iterable[type[Metric]]: ...

    @hookspec
    def pawl_samplers(self) -> Iterable[type[Sampler]]: ...

    @hookspec
    def pawl_schedules(self) -> Iterable[type[Schedule]]: ...

    @hookspec
    def pawl_explorations(self) -> Iterable[type[Exploration]]: ...

    @hookspec
    def pawl_shapings(self) -> Iterable[type[Shaping]]: ...

    @hookspec
    def pawl_teachers(self) -> Iterable[type[Teacher]]: ...

    @hookspec
    def pawl_advantages(self) -> Iterable[type[Advantage]]: ...

    @hookspec
    def pawl_losses(self) -> Iterable[type[Loss]]: ...

    @hookspec
    def pawl_anchors(self) -> Iterable[type[Anchor]]: ...

    @hookspec
    def pawl_stage_started(self, name: str, stage: Stage) -> None:
        """Called in the flow process before a stage's first attempt."""

    @hookspec
    def pawl_stage_finished(self, result: StageResult) -> None:
        """Called once a stage is accepted or rolled back."""

    @hookspec
    def pawl_run_finished(self, result: RunResult) -> None:
        """Called after the release, whether the run completed or failed."""

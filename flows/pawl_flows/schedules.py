"""The Python interface to schedules. Each is a Prefect deployment of the pipeline's flow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pawl_flows.environment import apply_defaults

if TYPE_CHECKING:
    from pawl_flows.deployments import Deployments, Schedule, Schedules, Triggered

POOL = "pawl"


def schedule_pipeline(
    path: str | Path,
    *,
    cron: str | None = None,
    every: str | None = None,
    timezone: str = "UTC",
    pool: str = POOL,
    overrides: Sequence[str] = (),
) -> Schedule:
    """Make or replace the schedule of a pipeline file. Each run reads the file and its data anew."""
    apply_defaults()
    from pawl.config.plan import load_plan

    name = load_plan(path, overrides).pipeline.name
    from pawl_flows.deployments import timing

    when = timing(cron, every, timezone)
    with _deployments(create=True) as deployments:
        return deployments.add(name, Path(path).absolute(), overrides, when, pool)


def list_schedules() -> Schedules:
    with _deployments() as deployments:
        return deployments.all()


def pause_schedule(name: str, *, paused: bool = True) -> Schedule:
    with _deployments() as deployments:
        return deployments.pause(name, paused)


def trigger_schedule(name: str) -> Triggered:
    with _deployments() as deployments:
        return deployments.trigger(name)


def remove_schedule(name: str) -> Schedule:
    with _deployments() as deployments:
        return deployments.remove(name)


@contextmanager
def _deployments(create: bool = False) -> Iterator[Deployments]:
    apply_defaults()
    from pawl.store.workspace import Workspace
    from pawl_flows.deployments import Deployments
    from pawl_flows.orchestrator import client

    with client(Workspace if create else Workspace.existing) as opened:
        yield Deployments(opened)

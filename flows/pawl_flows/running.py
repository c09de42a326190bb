"""Opens what a run needs, in the order that lets the slow parts load side by side, and runs it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from pawl.check.data import check_data
from pawl.config.findings import refuse
from pawl.config.plan import Plan
from pawl.errors import InputError, unknown
from pawl.results import RunResult
from pawl.store import disk
from pawl.store.workspace import Workspace
from pawl.worker.launch import Launcher
from pawl_flows.progress import Display

if TYPE_CHECKING:
    from pawl.run.run import Run

GOLDS_TRIED_BY_A_RUN = 1000
"""Enough to find a wrong column. A check tries them all."""


def run_plan(
    plan: Plan,
    until: str | None = None,
    release: bool = True,
    progress: bool = True,
    hosted: bool = False,
    prepare: Callable[[Run], None] = lambda run: None,
) -> RunResult:
    """`hosted` says that Prefect has made the flow run, and that this is called in it."""
    names = [entry.name for entry in plan.pipeline.stages]
    if until is not None and until not in names:
        raise InputError(f"--until: {unknown('stage', until, names)}")
    with (
        disk.explained(Workspace.location()),
        (workspace := Workspace()).in_use(),
        closing(Launcher(plan.folder, workspace.root / "template.log")) as launcher,
        Display(enabled=progress) as display,
    ):
        display.show("data", "reading")
        data, findings = check_data(plan, workspace, GOLDS_TRIED_BY_A_RUN)
        refuse(plan.rounds.placed(findings))
        display.show("run", "starting Prefect and MLflow")

        from pawl_flows.orchestrator import orchestrator

        with orchestrator(workspace) as wait_until_ready:
            from pawl.run.inputs import Checked
            from pawl.run.run import Run
            from pawl_flows.flow import Flow

            run = Run(plan, Checked(data, findings), workspace, launcher, release and until is None, display.on_event)
            prepare(run)
            flow = Flow(run, workspace, run.entries(until), display)
            if hosted:
                flow.run_hosted()
            else:
                flow.run_alone(wait_until_ready)
    return run.result

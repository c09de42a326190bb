"""The Python interface. The command line is a thin layer on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pawl_flows.environment import apply_defaults

if TYPE_CHECKING:
    from pawl import RunResult
    from pawl.check.grade import Graded
    from pawl.check.preview import Preview
    from pawl.check.report import Report
    from pawl.config.plan import PipelineSource
    from pawl.run.cleanup import Cleanup

KEPT_FOR = "7d"
GOLDS_TRIED_BY_A_RUN = 1000
"""Enough to find a wrong column. A check tries them all."""


def run_pipeline(
    path_or_spec: PipelineSource,
    *,
    overrides: Sequence[str] = (),
    until: str | None = None,
    release: bool = True,
    progress: bool = True,
) -> RunResult:
    """Run a pipeline file, or a mapping of the same form. Raises `pawl.InputError` on bad input.

    A stage or gate that stops the run raises nothing: the result's `status` is then `failed`.
    """
    # Imported in steps, so that `--help` and a bad file answer without waiting for Prefect,
    # and so that the workers' template, Prefect's server and MLflow load side by side.
    apply_defaults()
    from pawl.check.data import check_data
    from pawl.config.findings import refuse
    from pawl.config.plan import load_plan
    from pawl.errors import InputError, unknown
    from pawl.store import disk
    from pawl.store.workspace import Workspace
    from pawl.worker.launch import Launcher

    plan = load_plan(path_or_spec, overrides)
    names = [entry.name for entry in plan.pipeline.stages]
    if until is not None and until not in names:
        raise InputError(f"--until: {unknown('stage', until, names)}")
    entries = plan.pipeline.stages[: names.index(until) + 1] if until else plan.pipeline.stages

    from pawl_flows.progress import Display

    with (
        disk.explained(Workspace.location()),
        (workspace := Workspace()).in_use(),
        closing(Launcher(plan.folder, workspace.root / "template.log")) as launcher,
        Display(enabled=progress) as display,
    ):
        display.show("data", "reading")
        data, findings = check_data(plan, workspace, GOLDS_TRIED_BY_A_RUN)
        refuse(findings)
        display.show("run", "starting Prefect and MLflow")

        from pawl_flows.orchestrator import orchestrator

        with orchestrator(workspace) as wait_until_ready:
            from pawl.run.inputs import Checked
            from pawl.run.run import Run
            from pawl_flows.flow import run_flow

            run = Run(plan, Checked(data, findings), workspace, launcher, release and until is None, display.on_event)
            run_flow(run, workspace, entries, display, wait_until_ready)
    return run.result


def check_pipeline(path_or_spec: PipelineSource, *, overrides: Sequence[str] = (), progress: bool = True) -> Report:
    """Every fault and estimate, without loading weights. Faults raise nothing: the report's `ok` is then false."""
    apply_defaults()
    from pawl.check.report import check
    from pawl_flows.progress import Display

    with Display(enabled=progress) as display:
        display.show("data", "reading")
        return check(path_or_spec, overrides, partial(display.on_event, "data"))


def preview_data(
    path_or_spec: PipelineSource,
    data: str | None = None,
    *,
    rows: int = 3,
    overrides: Sequence[str] = (),
    progress: bool = True,
) -> Preview:
    """The first rows of an entry of `data` as the model will see them, and figures of all of them."""
    apply_defaults()
    from pawl.check.preview import preview
    from pawl_flows.progress import Display

    with Display(enabled=progress) as display:
        display.show("data", "reading")
        return preview(path_or_spec, overrides, data, rows, partial(display.on_event, "data"))


def grade_rows(
    path: str | Path, reward: Any, *, columns: Mapping[str, str] | None = None, plugins: Sequence[str | Path] = ()
) -> Graded:
    """Run a reward, written as in a pipeline file, on the completions in a data file."""
    apply_defaults()
    from pawl.check.grade import grade_file

    return grade_file(str(path), reward, columns or {}, list(map(Path, plugins)))


def collect_garbage(*, older_than: str = KEPT_FOR, finals: bool = False, dry_run: bool = False) -> Cleanup:
    """Remove what no run has used for `older_than`, but for registry versions and, unless `finals`, runs' results."""
    apply_defaults()
    from pawl.components.durations import duration
    from pawl.errors import InputError
    from pawl.store.workspace import Workspace

    try:
        age = duration(older_than)
    except ValueError as error:
        raise InputError(f"--older-than: {error}") from None
    if not (Workspace.location() / "format").exists():
        raise InputError(f"{Workspace.location()} is no workspace. Go to the folder that holds one, or set PAWL_HOME.")
    from pawl.run.cleanup import clean_up

    return clean_up(Workspace(), age, finals, dry_run)

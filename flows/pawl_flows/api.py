"""The Python interface. The command line is a thin layer on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
    # Imported in steps, so that `--help` and a bad file answer without waiting for Prefect.
    apply_defaults()
    from pawl.config.plan import load_plan
    from pawl_flows.running import run_plan

    return run_plan(load_plan(path_or_spec, overrides), until, release, progress)


def evaluate_model(
    path_or_spec: PipelineSource,
    model: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
    progress: bool = True,
) -> RunResult:
    """Run only a pipeline's measurements, on `model` or else on its base."""
    apply_defaults()
    from pawl.config.plan import load_plan
    from pawl.run.measuring import measuring_only
    from pawl_flows.running import run_plan

    return run_plan(measuring_only(load_plan(path_or_spec, overrides), model), progress=progress)


def release_model(
    target: str, *, alias: str | None = None, name: str | None = None, force: bool = False, progress: bool = True
) -> RunResult:
    """Judge an accepted checkpoint by the release gates of the pipeline that made it. It is a run without stages."""
    apply_defaults()
    from pawl.lineage.client import Connection
    from pawl.lineage.history import History
    from pawl.lineage.passwords import server_uri
    from pawl.run.earlier import recall
    from pawl.store.workspace import Workspace
    from pawl_flows.running import run_plan

    with (workspace := Workspace() if server_uri() else Workspace.existing()).in_use():
        with (connection := Connection(workspace)).explained():
            plan, earlier = recall(History(connection, workspace), target, name, alias)
        return run_plan(plan, progress=progress, prepare=lambda run: run.adopt(earlier, force))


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
    workspace = Workspace.existing()
    from pawl.run.cleanup import clean_up

    return clean_up(workspace, age, finals, dry_run)

"""The Python interface to what runs have left in MLflow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from pawl_flows.environment import apply_defaults

if TYPE_CHECKING:
    from pawl.lineage.history import History
    from pawl.lineage.trails import Lineage, Rollback, Runs
    from pawl.publish.export import Export, Precision
    from pawl.publish.report import Written

LISTED_RUNS = 20
REPORT = "report.html"


def list_runs(*, name: str | None = None, limit: int = LISTED_RUNS) -> Runs:
    """The latest runs, of all pipelines or of one."""
    with _history() as history:
        from pawl.lineage.trails import Runs

        return Runs(runs=history.runs(name, limit))


def compare_runs(targets: Sequence[str]) -> Runs:
    with _history() as history:
        from pawl.lineage.trails import Runs, differences

        trails = list(map(history.run, targets))
        return Runs(runs=list(trails), differences=differences(trails))


def read_lineage(target: str | None = None) -> Lineage:
    """Of a run, a checkpoint's digest or a `models:/` address. By default, of the latest run."""
    with _history() as history:
        return history.lineage(target)


def write_report(target: str | None = None, path: str | Path = REPORT) -> Written:
    with _history() as history, _writing(Path(path)):
        from pawl.publish import report

        return report.write_report(history, target, Path(path).absolute())


def export_model(target: str, folder: str | Path, *, precision: Precision = "fp32") -> Export:
    with _writing(folder := Path(folder).resolve()), _history(scratch_beside=folder) as history:
        from pawl.publish.export import export

        return export(history, target, folder, precision)


def roll_back(model: str, *, to: int | None = None) -> Rollback:
    """`model` is `NAME`, `NAME@ALIAS` or `models:/NAME@ALIAS`."""
    with _history() as history:
        from pawl.config.spec import Release
        from pawl.lineage.trails import Rollback

        name, _, alias = model.removeprefix("models:/").partition("@")
        left, now = history.versions.roll_back(name, alias := alias or Release().alias, to)
        return Rollback(uri=f"models:/{name}@{alias}", from_version=left.number, version=now.number)


@contextmanager
def _history(scratch_beside: Path | None = None) -> Iterator[History]:
    """With an MLflow server, it leaves no workspace behind where there was none."""
    apply_defaults()
    from pawl.lineage.client import Connection
    from pawl.lineage.history import History
    from pawl.lineage.passwords import server_uri
    from pawl.store.workspace import Workspace

    with ExitStack() as stack:
        if server_uri() and not Workspace.exists():
            parent = next(filter(Path.exists, scratch_beside.parents)) if scratch_beside else None
            workspace = Workspace(Path(stack.enter_context(TemporaryDirectory(prefix=".pawl-", dir=parent))))
        else:
            stack.enter_context((workspace := Workspace.existing()).in_use())
        connection = Connection(workspace)
        with connection.explained():
            yield History(connection, workspace)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    from pawl.errors import InputError

    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error}. Name another place.") from None

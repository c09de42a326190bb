"""The `pawl` command."""

from __future__ import annotations

import atexit
import gc
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pawl_flows import api

if TYPE_CHECKING:
    from pydantic import BaseModel

ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
EXIT_STOPPED = 1
EXIT_BAD_INPUT = 2
PREVIEW_ROWS = {"text": 3, "json": 1000}

File = Annotated[Path, typer.Argument(help="The pipeline file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, such as stages.sft.lr=1e-5. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def main() -> None:
    """Gated LLM post-training pipelines, with rollback and lineage."""
    # Prefect and MLflow are so many objects that collecting garbage among them slows the start and the exit.
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


@app.command()
def check(file: File, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Report every fault and estimate of a pipeline, without loading weights.

    Exits with 0 if it can run, and 2 if not.
    """
    with _guarded():
        report = api.check_pipeline(file, overrides=overrides or ())
    from pawl_flows.reports import print_report

    _show(report, as_json, print_report)
    if not report.ok:
        raise typer.Exit(EXIT_BAD_INPUT)


@app.command()
def preview(
    file: File,
    data: Annotated[str | None, typer.Option(metavar="NAME", help="By default, the first stage's.")] = None,
    rows: Annotated[int | None, typer.Option(min=1, help="How many to show: 3, or 1000 with --json.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Show rows as the model will see them, with the tokens that carry loss, the stop tokens and the lengths."""
    with _guarded():
        count = rows or PREVIEW_ROWS["json" if as_json else "text"]
        result = api.preview_data(file, data, rows=count, overrides=overrides or ())
    from pawl_flows.reports import print_preview

    _show(result, as_json, print_preview)


@app.command()
def grade(
    rows: Annotated[str, typer.Argument(help="A data file whose rows hold `completion` and what the reward reads.")],
    reward: Annotated[str, typer.Option(help="A name, FILE.py:FUNCTION, or YAML as in a pipeline file.")],
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="ROLE=NAME", help="Such as completion=output or answer=gold. Repeatable."),
    ] = None,
    plugins: Annotated[list[Path] | None, typer.Option("--plugin", help="A file that defines the reward.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a reward on the completions in a file. A score of null means that the grader failed."""
    with _guarded():
        mapping = {role: name for role, _, name in (column.partition("=") for column in columns or ())}
        result = api.grade_rows(rows, reward, columns=mapping, plugins=plugins or ())
    from pawl_flows.reports import print_graded

    _show(result, as_json, print_graded)


@app.command()
def run(
    file: File,
    overrides: Overrides = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage, with no release.")] = None,
    no_release: Annotated[bool, typer.Option("--no-release", help="Leave the registry alone.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a pipeline. Finished stages come from the cache, so running it again resumes it.

    Exits with 0 when done, 1 if a stage or a release gate stopped the run, and 2 on bad input.
    """
    from pawl_flows.summary import print_summary

    with _guarded():
        result = api.run_pipeline(file, overrides=overrides or (), until=until, release=not no_release)
    _show(result, as_json, print_summary)
    if result.status != "completed":
        raise typer.Exit(EXIT_STOPPED)


@app.command(name="gc")
def collect_garbage(
    older_than: Annotated[str, typer.Option(metavar="DURATION", help="Keep what was used since.")] = api.KEPT_FOR,
    finals: Annotated[bool, typer.Option("--finals", help="Also remove runs' unreleased results.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove old checkpoints, snapshots and cached data. Registry versions and what a live run uses always stay."""
    with _guarded():
        result = api.collect_garbage(older_than=older_than, finals=finals, dry_run=dry_run)
    from pawl_flows.reports import print_cleanup

    _show(result, as_json, print_cleanup)


@contextmanager
def _guarded() -> Iterator[None]:
    from pawl.errors import DiskFullError, PawlError
    from pawl_flows.summary import printable

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that a run is closed in MLflow.
    try:
        with redirect_stdout(sys.stderr):  # A plugin's prints must not break the JSON.
            yield
    except PawlError as error:
        typer.echo(printable(str(error)), err=True)
        raise typer.Exit(EXIT_STOPPED if isinstance(error, DiskFullError) else EXIT_BAD_INPUT) from None


def _show(result: BaseModel, as_json: bool, for_people: Callable[[Any, Any], None]) -> None:
    from rich.console import Console

    if as_json:
        typer.echo(result.model_dump_json(ensure_ascii=True))
    else:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        for_people(result, Console())

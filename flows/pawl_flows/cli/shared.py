"""Options, exit statuses and output that commands share."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from pydantic import BaseModel

    from pawl import RunResult

EXIT_STOPPED = 1
EXIT_BAD_INPUT = 2

File = Annotated[Path, typer.Argument(help="The pipeline file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, such as stages.sft.lr=1e-5. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]


@contextmanager
def guarded() -> Iterator[None]:
    from pawl.errors import DiskFullError, PawlError
    from pawl_flows.summary import printable

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that a run is closed in MLflow.
    try:
        with redirect_stdout(sys.stderr):  # A plugin's prints must not break the JSON.
            yield
    except PawlError as error:
        typer.echo(printable(str(error)), err=True)
        raise typer.Exit(EXIT_STOPPED if isinstance(error, DiskFullError) else EXIT_BAD_INPUT) from None


def show(result: BaseModel, as_json: bool, for_people: Callable[[Any, Any], None] | str) -> None:
    """`for_people` prints the result, or is the text to print in its place."""
    from rich.console import Console

    from pawl_flows.summary import say

    if as_json:
        typer.echo(result.model_dump_json(ensure_ascii=True))
        return
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if isinstance(for_people, str):
        say(Console(), for_people)
    else:
        for_people(result, Console())


def show_run(result: RunResult, as_json: bool) -> None:
    from pawl_flows.summary import print_summary

    show(result, as_json, print_summary)
    if result.status != "completed":
        raise typer.Exit(EXIT_STOPPED)

"""Commands that write, check and run a pipeline."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pawl_flows import api
from pawl_flows.cli.shared import EXIT_BAD_INPUT, AsJson, File, Overrides, guarded, show, show_run

PREVIEW_ROWS = {"text": 3, "json": 1000}
STARTER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="By default, the current one.")] = Path(),
    model: Annotated[
        str, typer.Option(help="A hub id, or a folder as the pipeline file will name it.")
    ] = STARTER_MODEL,
) -> None:
    """Write a small working project: a pipeline file, its data, and a JSON Schema for editors."""
    with guarded():
        from pawl.config.starter import write_starter

        files = write_starter(folder, model)
    typer.echo(f"Wrote {', '.join(map(str, files))}.\nNext: pawl run {files[0]}")


@app.command()
def check(file: File, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Report every fault and estimate of a pipeline, without loading weights.

    Exits with 0 if it can run, and 2 if not.
    """
    with guarded():
        report = api.check_pipeline(file, overrides=overrides or ())
    from pawl_flows.reports import print_report

    show(report, as_json, print_report)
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
    with guarded():
        count = rows or PREVIEW_ROWS["json" if as_json else "text"]
        result = api.preview_data(file, data, rows=count, overrides=overrides or ())
    from pawl_flows.reports import print_preview

    show(result, as_json, print_preview)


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
    with guarded():
        mapping = {role: name for role, _, name in (column.partition("=") for column in columns or ())}
        result = api.grade_rows(rows, reward, columns=mapping, plugins=plugins or ())
    from pawl_flows.reports import print_graded

    show(result, as_json, print_graded)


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
    with guarded():
        result = api.run_pipeline(file, overrides=overrides or (), until=until, release=not no_release)
    show_run(result, as_json)


@app.command(name="eval")
def evaluate(
    file: File,
    model: Annotated[
        str | None, typer.Option(help="A folder, a hub id or models:/name@alias. By default, the pipeline's base.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Measure one model on a pipeline's metrics, those of its `evaluate` stages included. Nothing is trained."""
    with guarded():
        result = api.evaluate_model(file, model, overrides=overrides or ())
    show_run(result, as_json)


@app.command()
def plugins(
    name: Annotated[str | None, typer.Argument(help="A component, to see its options in full.")] = None,
    files: Annotated[list[Path] | None, typer.Option("--plugin", help="A local plugin file to include.")] = None,
    schema: Annotated[bool, typer.Option("--schema", help="Print the pipeline file's JSON Schema.")] = False,
    as_json: AsJson = False,
) -> None:
    """List each component with its options, package and version, and any plugin that failed to load."""
    with guarded():
        from pawl.components.catalogue import catalogue
        from pawl.components.registry import Registry
        from pawl.config.schema import pipeline_schema

        result = catalogue(registry := Registry(files or ()), name)
    from pawl_flows.trees import print_catalogue

    if schema:
        typer.echo(json.dumps(pipeline_schema(registry), indent=1))
    else:
        show(result, as_json, partial(print_catalogue, in_full=name is not None))

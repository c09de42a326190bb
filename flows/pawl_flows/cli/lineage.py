"""Commands on what runs have left in MLflow."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pawl_flows import api, records
from pawl_flows.cli.shared import AsJson, guarded, show, show_run

TARGET_HELP = "A run, a checkpoint's digest, models:/name@alias or models:/name/version."
Target = Annotated[str, typer.Argument(help=TARGET_HELP)]
TargetOrLatest = Annotated[str | None, typer.Argument(help=f"{TARGET_HELP} By default, the latest run.")]

app = typer.Typer()


@app.command()
def runs(
    compared: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs to compare.")] = None,
    name: Annotated[str | None, typer.Option(help="List only this pipeline's.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = records.LISTED_RUNS,
    as_json: AsJson = False,
) -> None:
    """List the latest runs, or compare some: their scores, and every setting in which they differ."""
    with guarded():
        result = records.compare_runs(compared) if compared else records.list_runs(name=name, limit=limit)
    from pawl_flows.trees import print_runs

    show(result, as_json, print_runs)


@app.command()
def lineage(target: TargetOrLatest = None, as_json: AsJson = False) -> None:
    """Print how a checkpoint came from its base model, with the attempts that were rejected on the way."""
    with guarded():
        result = records.read_lineage(target)
    from pawl_flows.trees import print_lineage

    show(result, as_json, print_lineage)


@app.command()
def report(
    target: TargetOrLatest = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path(records.REPORT),
    as_json: AsJson = False,
) -> None:
    """Write a run's report as one HTML page, and log it to the run in MLflow."""
    with guarded():
        result = records.write_report(target, output)
    show(result, as_json, f"Wrote {result.path}, and logged it to the run {result.run_id}.")


@app.command()
def export(
    target: Target,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    precision: Annotated[Literal["fp32", "bf16", "fp16"], typer.Option(help="Of the weights.")] = "fp32",
    as_json: AsJson = False,
) -> None:
    """Write an accepted checkpoint as a Hugging Face folder, with a model card."""
    with guarded():
        result = records.export_model(target, folder, precision=precision)
    show(result, as_json, f"Wrote {result.digest} to {result.path}, in {result.precision}.")


@app.command()
def release(
    target: Target,
    alias: Annotated[str | None, typer.Option(help="By default the pipeline's, else champion.")] = None,
    name: Annotated[str | None, typer.Option(help="Of the registered model. By default, the pipeline's.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Move the alias even if a gate fails.")] = False,
    as_json: AsJson = False,
) -> None:
    """Judge an accepted checkpoint by its pipeline's release gates, and move the alias to it if they hold.

    Nothing is trained. Exits with 1 if the alias is held.
    """
    with guarded():
        result = api.release_model(target, alias=alias, name=name, force=force)
    show_run(result, as_json)


@app.command()
def rollback(
    model: Annotated[str, typer.Argument(help="NAME, NAME@ALIAS or models:/NAME@ALIAS. By default, champion.")],
    to: Annotated[int | None, typer.Option(min=1, metavar="VERSION", help="By default, the one before.")] = None,
    as_json: AsJson = False,
) -> None:
    """Move an alias back. No run releases the weights that it leaves again."""
    with guarded():
        result = records.roll_back(model, to=to)
    show(result, as_json, f"{result.uri} went from version {result.from_version} to version {result.version}.")

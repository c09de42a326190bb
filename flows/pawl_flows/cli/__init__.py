"""The `pawl` command. Each command imports what it needs when it runs, so that `--help` answers at once."""

import atexit
import gc

import typer

from pawl_flows.cli import lineage, operating, pipelines

ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for commands in (pipelines.app, lineage.app, operating.app):
    app.add_typer(commands)


@app.callback()
def main() -> None:
    """Gated LLM post-training pipelines, with rollback and lineage."""
    # Prefect and MLflow are so many objects that collecting garbage among them slows the start and the exit.
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)

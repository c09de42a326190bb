"""Commands that schedule pipelines, serve them and tidy up after them."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from pawl_flows import api, schedules
from pawl_flows.cli.shared import AsJson, File, Overrides, guarded, show

Name = Annotated[str, typer.Argument(help="The pipeline's `name`.")]
Pool = Annotated[str, typer.Option(help="The Prefect work pool.")]


class AddingByDefault(TyperGroup):
    """`pawl schedule FILE` is `pawl schedule add FILE`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_adding = args and args[0] not in (*self.commands, "--help")
        return super().parse_args(ctx, ["add", *args] if is_adding else args)


app = typer.Typer()
schedule = typer.Typer(cls=AddingByDefault, no_args_is_help=True)
app.add_typer(schedule, name="schedule", help="Schedule a pipeline file, or list, pause, trigger or remove schedules.")


@schedule.command()
def add(
    file: File,
    cron: Annotated[str | None, typer.Option(help='Such as "0 3 * * MON".')] = None,
    every: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 12h or 7d.")] = None,
    timezone: Annotated[str, typer.Option(help="Such as Europe/Paris.")] = "UTC",
    pool: Pool = schedules.POOL,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Make or replace a pipeline's schedule. The word `add` may be left out."""
    with guarded():
        result = schedules.schedule_pipeline(
            file, cron=cron, every=every, timezone=timezone, pool=pool, overrides=overrides or ()
        )
    worker = "pawl worker" if pool == schedules.POOL else f"pawl worker --pool {pool}"
    show(result, as_json, f"Scheduled {result.name}: {result.when}. It runs while `{worker}` does.")


@schedule.command(name="list")
def list_all(as_json: AsJson = False) -> None:
    """Show each schedule, with its next and its last run."""
    with guarded():
        result = schedules.list_schedules()
    from pawl_flows.trees import print_schedules

    show(result, as_json, print_schedules)


@schedule.command()
def pause(name: Name, as_json: AsJson = False) -> None:
    """Start no further runs. One that is under way goes on."""
    with guarded():
        result = schedules.pause_schedule(name)
    show(result, as_json, f"Paused {result.name}.")


@schedule.command()
def resume(name: Name, as_json: AsJson = False) -> None:
    """Undo `pause`."""
    with guarded():
        result = schedules.pause_schedule(name, paused=False)
    show(result, as_json, f"Resumed {result.name}: {result.when}.")


@schedule.command()
def trigger(name: Name, as_json: AsJson = False) -> None:
    """Ask for a run now. A worker starts it when no other run of the pipeline is under way."""
    with guarded():
        result = schedules.trigger_schedule(name)
    show(result, as_json, f"Asked for a run of {result.name}: the flow run {result.flow_run_id}.")


@schedule.command()
def remove(name: Name, as_json: AsJson = False) -> None:
    """Delete the schedule. Its past runs stay."""
    with guarded():
        result = schedules.remove_schedule(name)
    show(result, as_json, f"Removed the schedule of {result.name}.")


@app.command()
def worker(
    pool: Pool = schedules.POOL,
    limit: Annotated[int | None, typer.Option(min=1, help="The most pipelines to run at once.")] = None,
) -> None:
    """Run scheduled pipelines until stopped. Without a Prefect server of yours, it brings its own."""
    with guarded():
        from pawl_flows.serving import work

        work(pool, limit)


@app.command()
def ui(browser: Annotated[bool, typer.Option(help="Open both in a browser.")] = True) -> None:
    """Serve the workspace's MLflow and Prefect until stopped, or give the addresses of your own."""
    with guarded():
        from pawl_flows.serving import show_uis

        show_uis(browser)


@app.command(name="gc")
def collect_garbage(
    older_than: Annotated[str, typer.Option(metavar="DURATION", help="Keep what was used since.")] = api.KEPT_FOR,
    finals: Annotated[bool, typer.Option("--finals", help="Also remove runs' unreleased results.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove old checkpoints, snapshots and cached data. Registry versions and what a live run uses always stay."""
    with guarded():
        result = api.collect_garbage(older_than=older_than, finals=finals, dry_run=dry_run)
    from pawl_flows.reports import print_cleanup

    show(result, as_json, print_cleanup)

"""The Prefect flow, with one task per attempt."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from uuid import UUID

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run

from pawl.config.spec import StageEntry
from pawl.errors import StageError
from pawl.lineage.passwords import without_password
from pawl.results import attempt_name
from pawl.run.run import Run
from pawl.store.workspace import Workspace
from pawl_flows.dead_runs import close_dead_runs
from pawl_flows.orchestrator import settle
from pawl_flows.progress import Display

warn = logging.getLogger("pawl.flow").warning


def run_flow(
    run: Run,
    workspace: Workspace,
    entries: Sequence[StageEntry],
    display: Display,
    wait_until_ready: Callable[[], None],
) -> None:
    # A closure, because Prefect stores a flow's parameters and these hold the data.
    @flow(
        name=run.result.name,
        flow_run_name=f"{run.result.name}-{run.result.run_id[:8]}",
        persist_result=False,
        retries=0,
    )
    def pipeline(pawl_run: str) -> None:
        try:
            stages()
        except BaseException as error:
            endings.append(error)
            raise
        endings.append(None)

    def stages() -> None:
        as_task("base", run.measure_base)
        for entry in entries:
            run.start_stage(entry)
            for number in range(1, len(entry.attempts) + 1):
                with suppress(StageError):
                    as_task(attempt_name(entry.name, number), partial(attempt, entry, number))
                    break
            run.finish_stage(entry)
        if run.releasing:
            as_task("release", run.release)

    def attempt(entry: StageEntry, number: int) -> None:
        name = attempt_name(entry.name, number)
        display.show(name, "starting")
        result = run.attempt(entry, number)
        display.attempt_finished(name, result)
        for line in [*result.notes, *(verdict.reason for verdict in result.verdicts)]:
            get_run_logger().info("%s", line)
        if result.reason:
            raise StageError(result.reason)

    def as_task(name: str, work: Callable[[], None]) -> None:
        # Pawl has its own cache, keyed by content, and its own retries.
        @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
        def step() -> None:
            task_runs.append(UUID(task_run.id))
            work()

        step()

    task_runs: list[UUID] = []
    endings: list[BaseException | None] = []
    try:
        with suppress(StageError), run:
            wait_until_ready()
            try:
                close_dead_runs(workspace)
                pipeline(run.result.run_id)
            except Exception as error:
                if error in endings:
                    raise
                reason = without_password(str(error)).partition("\n")[0]
                if not endings:
                    raise StageError(f"Prefect failed before any work: {reason}. Check it, and run again.") from None
                warn("Prefect missed the end of this run. The next `pawl run` in this workspace tells it. %s", reason)
                if endings[0]:
                    raise endings[0] from None
    finally:
        settle(task_runs)

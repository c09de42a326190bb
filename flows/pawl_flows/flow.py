"""The Prefect flow, with one task per attempt."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from uuid import UUID

from prefect import flow, get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run, task_run

from pawl.config.spec import StageEntry
from pawl.errors import StageError
from pawl.lineage.passwords import without_password
from pawl.results import attempt_name
from pawl.run.run import Run
from pawl.store.workspace import Workspace
from pawl_flows.dead_runs import RUN_TAG, close_dead_runs
from pawl_flows.orchestrator import settle
from pawl_flows.progress import Display
from pawl_flows.run_page import log_attempt, post_summary

warn = logging.getLogger("pawl.flow").warning


class Flow:
    def __init__(self, run: Run, workspace: Workspace, entries: Sequence[StageEntry], display: Display) -> None:
        self._run, self._workspace, self._entries, self._display = run, workspace, entries, display
        self._name = f"{run.result.name}-{run.result.run_id[:8]}"
        self._task_runs: list[UUID] = []

    def run_hosted(self) -> None:
        with suppress(StageError), self._run:
            with get_client(sync_client=True) as client:
                tags = [*flow_run.tags, f"{RUN_TAG}{self._run.result.run_id}"]
                client.update_flow_run(UUID(flow_run.id), name=self._name, tags=tags)
            close_dead_runs(self._workspace)
            self._stages()

    def run_alone(self, wait_until_ready: Callable[[], None]) -> None:
        endings: list[BaseException | None] = []

        # The id is not a tag, which tasks would inherit. A task with a tag cannot start while Prefect is away.
        @flow(name=self._run.result.name, flow_run_name=self._name, persist_result=False, retries=0)
        def pipeline(pawl_run: str) -> None:
            try:
                self._stages()
            except BaseException as error:
                endings.append(error)
                raise
            endings.append(None)

        try:
            with suppress(StageError), self._run:
                wait_until_ready()
                try:
                    close_dead_runs(self._workspace)
                    pipeline(self._run.result.run_id)
                except Exception as error:
                    _outlast(error, endings)
        finally:
            settle(self._task_runs)

    def _stages(self) -> None:
        run = self._run
        if not run.has_work():
            return
        try:
            self._as_task("base", run.measure_base)
            for entry in self._entries:
                run.start_stage(entry)
                for number in range(1, len(entry.attempts) + 1):
                    with suppress(StageError):
                        self._as_task(attempt_name(entry.name, number), partial(self._attempt, entry, number))
                        break
                run.finish_stage(entry)
            if run.releasing:
                self._as_task("release", run.release)
        except StageError:
            post_summary(run.result)
            raise
        post_summary(run.result)

    def _attempt(self, entry: StageEntry, number: int) -> None:
        name = attempt_name(entry.name, number)
        self._display.show(name, "starting")
        result = self._run.attempt(entry, number)
        self._display.attempt_finished(name, result)
        log_attempt(result)
        if result.reason:
            raise StageError(result.reason)

    def _as_task(self, name: str, work: Callable[[], None]) -> None:
        # Pawl has its own cache, keyed by content, and its own retries.
        @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
        def step() -> None:
            self._task_runs.append(UUID(task_run.id))
            with self._display.copied_to(partial(get_run_logger().info, "%s")):
                work()

        step()


def _outlast(error: Exception, endings: Sequence[BaseException | None]) -> None:
    """End as the stages did, whatever Prefect raised."""
    if error in endings:
        raise error
    reason = without_password(str(error)).partition("\n")[0]
    if not endings:
        raise StageError(f"Prefect failed before any work: {reason}. Check it, and run again.") from None
    warn("Prefect missed the end of this run. The next `pawl run` in this workspace tells it. %s", reason)
    if endings[0]:
        raise endings[0] from None

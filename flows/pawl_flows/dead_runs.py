"""Ends the workspace's flow runs that Prefect still takes for running: they died, or ended during an outage."""

from functools import partial
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Completed, Crashed, Failed

from pawl.results import DIED, RunResult, attempt_name
from pawl.store.locks import if_free
from pawl.store.workspace import Workspace
from pawl_flows.orchestrator import pages

RUN_TAG = "pawl-run:"
"""Of a scheduled flow run, whose parameters were fixed before it had a run of Pawl's."""
OPEN = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}


def close_dead_runs(workspace: Workspace) -> None:
    with get_client(sync_client=True) as client:
        wanted = FlowRunFilter.model_validate(OPEN)
        for flow_run in list(pages(partial(client.read_flow_runs, flow_run_filter=wanted, sort=FlowRunSort.ID_DESC))):
            tagged = "".join(tag.removeprefix(RUN_TAG) for tag in flow_run.tags if tag.startswith(RUN_TAG))
            run_id = str(flow_run.parameters.get("pawl_run", tagged))
            if run_id.isalnum() and workspace.result(run_id):
                with if_free(workspace.run_lock(run_id)) as over:
                    if over and (result := workspace.result(run_id)):
                        _close(client, flow_run, result)


def _close(client: SyncPrefectClient, flow_run: FlowRun, result: RunResult) -> None:
    died = result.status == "running" or result.reason == DIED
    ending = Crashed(message=DIED) if died else _state(result.reason)
    attempts = {
        attempt_name(stage.name, number): _state(attempt.reason)
        for stage in result.stages
        for number, attempt in enumerate(stage.attempts, 1)
    }
    ours = TaskRunFilter.model_validate(OPEN | {"flow_run_id": {"any_": [flow_run.id]}})
    for task_run in client.read_task_runs(task_run_filter=ours):
        client.set_task_run_state(task_run.id, attempts.get(task_run.name, ending).fresh_copy(), force=True)
    client.set_flow_run_state(flow_run.id, ending, force=True)


def _state(reason: str | None) -> State[Any]:
    return Failed(message=reason) if reason else Completed()

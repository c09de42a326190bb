"""Closes the records of runs that died, and delivers what earlier runs could not."""

import logging

from pawl.lineage.client import Connection
from pawl.lineage.entries import RunEnded
from pawl.lineage.outbox import Outbox
from pawl.results import DIED
from pawl.store.locks import if_free
from pawl.store.workspace import Workspace

warn = logging.getLogger(__name__).warning


def catch_up(workspace: Workspace, connection: Connection) -> None:
    for folder in sorted(workspace.outboxes.glob("*")):
        with if_free(workspace.run_lock(folder.name)) as over:
            if over and folder.exists():
                _close(workspace, Outbox(workspace, connection, folder.name), folder.name)


def _close(workspace: Workspace, outbox: Outbox, run_id: str) -> None:
    result = workspace.result(run_id)
    if result is None and not outbox.waiting():
        outbox.put(RunEnded(result=None, status="KILLED"))
    elif result and result.status == "running":
        result.status, result.reason = "failed", DIED
        outbox.put(RunEnded(result=result, status="KILLED"))
        workspace.store_result(result)
    if other := outbox.other_server():
        warn("Part of the run %s waits for another MLflow: %s.", run_id, other)
    elif reason := outbox.deliver():
        warn("Part of the run %s still waits for MLflow: %s", run_id, reason)
    outbox.close()

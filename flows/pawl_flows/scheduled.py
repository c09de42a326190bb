"""The flow that a Prefect worker starts for a schedule."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

import psutil
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from pawl.config.plan import load_plan
from pawl.errors import PawlError
from pawl_flows.environment import apply_defaults
from pawl_flows.running import run_plan
from pawl_flows.summary import printable

WORKER_PID = "PAWL_WORKER_PID"


@flow(persist_result=False, retries=0)
def pipeline(file: str, overrides: list[str], workspace: str, mlflow: str | None) -> State[None]:
    """The workspace and MLflow are those that it was scheduled with, unless the worker names its own."""
    apply_defaults()
    os.environ["PAWL_HOME"] = os.environ.get("PAWL_HOME") or workspace
    if mlflow:
        os.environ.setdefault("MLFLOW_TRACKING_URI", mlflow)
    if worker := os.environ.pop(WORKER_PID, None):
        threading.Thread(target=_stop_after, args=[int(worker)], daemon=True).start()
    try:
        result = run_plan(load_plan(file, overrides), hosted=True)
    except PawlError as error:
        print(printable(f"{file}: {error}"), file=sys.stderr)
        return Failed(message=str(error))
    if result.reason:
        return Failed(message=result.reason)
    return Completed(message=result.release.reason if result.release else None)


def _stop_after(worker: int) -> None:
    """Prefect gives a flow a process group of its own, which would outlive a worker that is killed."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(worker)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    for stream in (sys.stdout, sys.stderr):  # The worker read them, and a failed write would cut the stop short.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    os.kill(os.getpid(), signal.SIGTERM)

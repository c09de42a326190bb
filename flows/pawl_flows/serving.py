"""The commands that keep running: the worker, and the two UIs."""

import asyncio
import os
import sys
import time
import webbrowser
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import Popen
from typing import TypeVar

import httpx

from pawl.errors import InputError
from pawl.lineage.passwords import server_uri, without_password
from pawl.processes import child
from pawl.store.workspace import Workspace
from pawl_flows import standing
from pawl_flows.environment import apply_defaults

T = TypeVar("T")
START_SECONDS = 300
MLFLOW_PORT = 5000


def work(pool: str, limit: int | None) -> None:
    apply_defaults()
    from prefect.settings import get_current_settings
    from prefect.workers.process import ProcessWorker

    from pawl_flows.dead_runs import close_dead_runs
    from pawl_flows.deployments import require_pool
    from pawl_flows.orchestrator import client, using
    from pawl_flows.pool_worker import serve
    from pawl_flows.scheduled import WORKER_PID

    os.environ[WORKER_PID] = str(os.getpid())
    # Prefect starts each run in a temporary folder.
    absolute = {"PAWL_HOME": str(Workspace.location()), "MLFLOW_TRACKING_URI": server_uri() or ""}
    os.environ |= {name: value for name, value in absolute.items() if os.environ.get(name)}
    with ExitStack() as stack:
        if not get_current_settings().api.url:
            stack.enter_context(using(_start_prefect(stack, Workspace())()))
        with client(Workspace) as opened:
            require_pool(opened, pool)
            if (kind := opened.read_work_pool(pool).type) != ProcessWorker.type:
                raise InputError(f'The pool "{pool}" is for {kind} workers. Serve it with those, or name another.')
            if Workspace.exists():
                close_dead_runs(Workspace())
        _tell(f'Serving the pool "{pool}". `pawl ui` shows its runs, and Ctrl-C stops.')
        asyncio.run(serve(pool, limit))


def show_uis(browser: bool) -> None:
    apply_defaults()
    from prefect.settings import get_current_settings

    settings, mlflow = get_current_settings(), server_uri()
    has_mlflow, prefect = bool(mlflow and mlflow.startswith("http")), settings.ui_url if settings.api.url else None
    with ExitStack() as stack:
        wait_for_prefect = None if prefect else _start_prefect(stack, Workspace.existing())
        mlflow = without_password(mlflow) if mlflow and has_mlflow else _start_mlflow(stack, Workspace.existing())
        address = wait_for_prefect() if wait_for_prefect else None
        prefect = address.url if address else without_password(prefect or "")
        _tell(f"MLflow:  {mlflow}\nPrefect: {prefect}" + (f" (password {address.password})" if address else ""))
        for url in (mlflow, prefect) if browser else ():
            webbrowser.open(url)
        if address or not has_mlflow:
            _tell("Ctrl-C stops.")
            while True:
                time.sleep(3600)


def _start_prefect(stack: ExitStack, workspace: Workspace) -> Callable[[], standing.Address]:
    """Returns the function that waits for it."""
    home, log = workspace.prefect, workspace.prefect / "server.log"
    process = stack.enter_context(child("pawl_flows.server", [str(home)], log, {}))
    return lambda: _when_up("Prefect", lambda: standing.find(home, START_SECONDS), process, log)


def _start_mlflow(stack: ExitStack, workspace: Workspace) -> str:
    listener = stack.enter_context(standing.listen(MLFLOW_PORT))
    url, log = f"http://127.0.0.1:{listener.getsockname()[1]}", workspace.root / "mlflow.log"
    arguments = [str(workspace.root), str(listener.fileno())]
    process = stack.enter_context(child("pawl.lineage.server", arguments, log, {}, pass_fds=[listener.fileno()]))

    def answers() -> str | None:
        with suppress(httpx.HTTPError):
            return url if httpx.get(f"{url}/health", timeout=1, trust_env=False).is_success else None
        return None

    return _when_up("MLflow", answers, process, log)


def _when_up(name: str, probe: Callable[[], T | None], process: Popen[bytes], log: Path) -> T:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if found := probe():
            return found
        time.sleep(0.2)
    raise InputError(f"The workspace's {name} server did not start. See {log}.")


def _tell(text: str) -> None:
    print(text, file=sys.__stdout__, flush=True)

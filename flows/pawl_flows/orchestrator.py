"""Connects to Prefect: the server that PREFECT_API_URL names, else one that this process owns."""

import secrets
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
)

from pawl.errors import InputError
from pawl.lineage.passwords import without_password
from pawl.processes import child
from pawl.store.workspace import Workspace

START_SECONDS = 300
STOP_SECONDS = 20
PAGE = 200


@contextmanager
def orchestrator(workspace: Workspace) -> Iterator[Callable[[], None]]:
    """Yields a function that waits for the server, so that other work can overlap with its start."""
    if url := get_current_settings().api.url:
        _check_reachable(url)
        yield lambda: None
        return

    home, log = workspace.root / "prefect", workspace.root / "prefect" / "server.log"
    # The port is open to every local user and web page, so it gets a password.
    password = f"pawl:{secrets.token_urlsafe()}"
    with ExitStack() as stack:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            defaults = {"PAWL_SERVER_PASSWORD": password}
            arguments = [str(home), str(listener.fileno())]
            stack.enter_context(child("pawl_flows.server", arguments, log, defaults, pass_fds=[listener.fileno()]))
        stack.enter_context(temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}))

        def wait_until_ready() -> None:
            try:
                # The socket already listens, so this request is answered as soon as the server is up.
                httpx.get(f"{url}/health", timeout=START_SECONDS, trust_env=False).raise_for_status()
            except httpx.HTTPError as error:
                raise InputError(f"The embedded Prefect server did not start ({error}). See {log}.") from None

        yield wait_until_ready


def _check_reachable(url: str) -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InputError(
                f"Prefect at {without_password(url)} does not answer: {without_password(str(error))}\n"
                "Check the server, or unset PREFECT_API_URL to use an embedded one."
            )


def settle(task_runs: Sequence[UUID]) -> None:
    """Task states and logs travel in the background. Let them arrive before the server or this process goes."""
    EventsWorker.drain_all(timeout=STOP_SECONDS)
    APILogWorker.drain_all(timeout=STOP_SECONDS)
    ours = TaskRunFilter(id=TaskRunFilterId(any_=list(task_runs[-PAGE:])))
    deadline = time.monotonic() + STOP_SECONDS
    # The run's own record is complete by now, so a server that has gone away changes nothing.
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        while task_runs and time.monotonic() < deadline:
            found = client.read_task_runs(task_run_filter=ours)
            if sum(bool(run.state and run.state.is_final()) for run in found) == len(task_runs[-PAGE:]):
                return
            time.sleep(0.1)

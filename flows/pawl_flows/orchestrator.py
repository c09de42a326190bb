"""Connects to Prefect: the server that PREFECT_API_URL names, else one that this process owns."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count
from typing import TypeVar
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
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
from pawl_flows import standing

T = TypeVar("T")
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

    home, log, password = workspace.prefect, workspace.prefect / "server.log", standing.new_password()
    with ExitStack() as stack:
        with standing.listen(0) as listener:
            address = standing.Address(port=listener.getsockname()[1], password=password)
            defaults = {"PAWL_SERVER_PASSWORD": password}
            arguments = [str(home), str(listener.fileno())]
            stack.enter_context(child("pawl_flows.server", arguments, log, defaults, pass_fds=[listener.fileno()]))
        stack.enter_context(using(address))

        def wait_until_ready() -> None:
            try:
                # The socket already listens, so this request is answered as soon as the server is up.
                httpx.get(f"{address.url}/api/health", timeout=START_SECONDS, trust_env=False).raise_for_status()
            except httpx.HTTPError as error:
                raise InputError(f"The embedded Prefect server did not start ({error}). See {log}.") from None

        yield wait_until_ready


@contextmanager
def client(open_workspace: Callable[[], Workspace]) -> Iterator[SyncPrefectClient]:
    """For a short command. The workspace's standing server spares it a start."""
    with ExitStack() as stack:
        if url := get_current_settings().api.url:
            _check_reachable(url)
        elif address := standing.find((workspace := open_workspace()).prefect, START_SECONDS):
            stack.enter_context(using(address))
        else:
            stack.enter_context(orchestrator(workspace))()
        try:
            yield stack.enter_context(get_client(sync_client=True))
        except httpx.HTTPError as error:
            reason = without_password(str(error)).partition("\nFor more")[0]
            raise InputError(f"Prefect refused or went away: {reason}\nCheck the server and its credentials.") from None


def using(address: standing.Address) -> AbstractContextManager[object]:
    return temporary_settings({PREFECT_API_URL: f"{address.url}/api", PREFECT_API_AUTH_STRING: address.password})


def pages(read: Callable[..., list[T]]) -> Iterator[T]:
    for offset in count(step=PAGE):
        yield from (page := read(limit=PAGE, offset=offset))
        if len(page) < PAGE:
            return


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

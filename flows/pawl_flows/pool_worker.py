"""Prefect's process worker, which here lets its runs take a snapshot before it stops."""

import asyncio
import os
import signal
from contextlib import suppress
from typing import Any

import psutil
from prefect.workers.process import ProcessWorker

POLL_SECONDS = 0.2


async def serve(pool: str, limit: int | None) -> None:
    """Raises `KeyboardInterrupt` when it has stopped. A second signal stops it at once."""
    worker, signals, others = ProcessWorker(pool, limit=limit), list[int](), set(psutil.Process().children())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.append, number)
    poll = worker.get_and_submit_flow_runs

    async def poll_until_told() -> list[Any]:
        return [] if signals else await poll()

    # Not in a subclass, which Prefect would register in place of its own type.
    worker.get_and_submit_flow_runs = poll_until_told  # type: ignore[method-assign]
    working = asyncio.create_task(worker.start(printer=lambda *_: None))
    told: set[psutil.Process] = set()
    while not working.done() and len(signals) < 2:
        await asyncio.sleep(POLL_SECONDS)
        if signals:
            if not (runs := set(psutil.Process().children()) - others):
                break
            for run in runs - told:
                _terminate(run)
            told |= runs
    working.cancel()
    with suppress(asyncio.CancelledError):
        await working
    raise KeyboardInterrupt


def _terminate(run: psutil.Process) -> None:
    """With the flow beneath it, in the versions of Prefect that put a supervisor between."""
    with suppress(ProcessLookupError):
        (os.killpg if os.getpgid(run.pid) == run.pid else os.kill)(run.pid, signal.SIGTERM)

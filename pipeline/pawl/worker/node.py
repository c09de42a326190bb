"""Starts this machine's ranks of a job, and ends as the first of them that fails."""

import errno
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from multiprocessing.connection import wait
from pathlib import Path

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from pawl import ranks
from pawl.errors import StageError
from pawl.worker.resources import Placement

LOST_CONTACT = errno.EAGAIN
"""An exit status. It is below that of a full disk, since a launcher reports the highest."""
ARRIVAL_SECONDS = 600
BROKEN = "broken"
"""A file that ends the other nodes. A launcher may wait for them, and NCCL for the rank that has gone."""


def claim(folder: Path, placement: Placement) -> int | None:
    """This node's number, by order of arrival. `None` if a launcher started more than the job needs."""
    if not placement.remote:
        return 0
    for number in count():
        with suppress(FileExistsError):
            (folder / f"node-{number}").mkdir()
            break
    if number >= placement.nodes:
        return None
    Retrying(
        retry=retry_if_result(lambda arrived: arrived < placement.nodes),
        stop=stop_after_delay(ARRIVAL_SECONDS),
        wait=wait_fixed(0.2),
        retry_error_callback=lambda _: _too_few(placement.nodes),
    )(lambda: len(list(folder.glob("node-*"))))
    return number


def run_ranks(folder: Path, placement: Placement, node: int, work: Callable[[int], None]) -> None:
    def live(rank: int) -> None:
        threading.Thread(target=_end_with_supervisor, daemon=True).start()
        work(rank)

    first = node * placement.ranks_per_node
    forking = multiprocessing.get_context("fork")
    started = [forking.Process(target=live, args=[first + index]) for index in range(placement.ranks_per_node)]
    for process in started:
        process.start()

    def pass_on(*_: object) -> None:
        for process in started:
            process.terminate()

    signal.signal(signal.SIGTERM, pass_on)
    running, broken = started, folder / BROKEN
    while running and not any(process.exitcode for process in started):
        if placement.nodes > 1 and BROKEN in os.listdir(folder):  # noqa: PTH208
            break
        wait([process.sentinel for process in running], 1)  # A rank's own children may keep its sentinel open.
        running = [process for process in running if process.is_alive()]
    for process in running:
        process.join(1 / len(running))  # The one whose end caused the others' may not be the first to be seen.
    statuses = [LOST_CONTACT if process.exitcode is None else process.exitcode for process in started]
    status = max(statuses, key=lambda each: (each == errno.ENOSPC, each < 0, each not in (0, LOST_CONTACT), each))
    for process in running:
        process.kill()
    if status and placement.nodes > 1:
        with suppress(OSError):
            broken.touch()
    if status < 0:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def join(folder: Path, placement: Placement, rank: int) -> None:
    import torch

    size, here = placement.nodes * placement.ranks_per_node, rank % placement.ranks_per_node
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(here), "WORLD_SIZE": str(size)}  # As torchrun sets them.
    if placement.nodes == 1:
        os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    torch.set_num_threads(max(1, torch.get_num_threads() // placement.ranks_per_node))
    if placement.device == "cuda":
        torch.cuda.set_device(here)
    ranks.join(rank, size, placement.device, folder / "meeting")


def _end_with_supervisor() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
    os.killpg(0, signal.SIGKILL)


def _too_few(nodes: int) -> None:
    raise StageError(f"The launcher did not start all {nodes} nodes. It must start its command once on each.")

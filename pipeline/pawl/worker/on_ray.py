"""`python -m pawl.worker.on_ray FOLDER LOG RESOURCES` is a launcher for Ray: it starts a worker on each node.

It is a driver of its own, so Ray's threads and signal handlers stay out of the flow, and its actors end with it.
"""

import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from pawl.processes import exit_with_parent
from pawl.worker.events import EVENTS, FAILURE, Failed, Notice
from pawl.worker.launch import WORKER_DEFAULTS
from pawl.worker.node import LOST_CONTACT
from pawl.worker.resources import Resources

QUIET_SECONDS = 10
POLL_SECONDS = 0.2


class Node:
    """Ray sends this class by value. It uses nothing of Pawl, which only the worker's interpreter needs."""

    def __init__(self, python: str | None, folder: str, log: str, defaults: dict[str, str]) -> None:
        with Path(log).open("ab") as output:
            self._worker = subprocess.Popen(
                [python or sys.executable, "-P", "-u", "-m", "pawl.worker", folder],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=defaults | dict(os.environ),
                start_new_session=True,
            )

    def wait(self) -> int:
        status = self._worker.wait()
        with suppress(ProcessLookupError):
            os.killpg(self._worker.pid, signal.SIGKILL)
        return status

    def stop(self) -> None:
        self._worker.terminate()


def main(folder: Path, log: str, resources: Resources) -> int:
    try:
        ray.init(os.environ.get("RAY_ADDRESS") or "auto", log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RayError) as error:
        reason = f"No Ray cluster lets us in. Run `ray start` here, and check RAY_ADDRESS and its token. {error}"
        (folder / FAILURE).write_text(Failed(reason=reason).model_dump_json(), encoding="utf-8")
        return 1
    nodes = _start(folder, log, resources)
    told = Event()
    signal.signal(signal.SIGTERM, lambda *_: told.set())
    running = [node.wait.remote() for node in nodes]
    while running:
        if told.is_set():
            told.clear()
            ray.wait([node.stop.remote() for node in nodes])
        ended, running = ray.wait(running, timeout=POLL_SECONDS)
        try:
            statuses: list[int] = ray.get(ended)
        except RayError as error:
            print("Ray lost a node, or could not start a worker on it:", " ".join(str(error).split())[-300:])
            return LOST_CONTACT
        for status in filter(None, statuses):
            return status if status > 0 else 128 - status
    return 0


def _start(folder: Path, log: str, resources: Resources) -> list[Any]:
    cpus, gpus = resources.cpus or resources.ranks_per_node, resources.gpus or 0
    # Not strictly apart: after the loss of a node, a job goes on wherever there is room.
    group = placement_group([{"CPU": cpus, "GPU": gpus}] * resources.nodes, "SPREAD")
    if not group.wait(QUIET_SECONDS):
        notice = Notice(text=f"Waiting for Ray to have {resources.nodes} times {gpus} GPUs and {cpus} CPUs free.")
        with (folder / EVENTS).open("a", encoding="utf-8") as events:
            print(notice.model_dump_json(), file=events)
        ray.get(group.ready())
    actor: Any = ray.remote(num_cpus=cpus, num_gpus=gpus, max_concurrency=2)(Node)  # type: ignore[call-overload]
    return [
        actor.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, index)).remote(
            resources.python, str(folder), log, WORKER_DEFAULTS
        )
        for index in range(resources.nodes)
    ]


if __name__ == "__main__":
    exit_with_parent()
    os._exit(main(Path(sys.argv[1]), sys.argv[2], Resources.model_validate_json(sys.argv[3])))

"""Lends this machine's GPUs to one worker at a time, across runs, workspaces and users."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from pawl.store.locks import if_free

POLL_SECONDS = 0.5


@contextmanager
def lease(devices: Mapping[str, str], count: int, on_wait: Callable[[], None]) -> Iterator[list[str]]:
    """Waits for `count` of the devices, given as UUID to the name that CUDA knows it by, and yields the names."""
    waited = False
    while True:
        with ExitStack() as stack:
            if len(taken := _take(devices, count, stack)) == count:
                yield taken
                return
        # All are given back meanwhile, or two runs could each hold half of what they need.
        if not waited:
            on_wait()
        waited = True
        time.sleep(POLL_SECONDS)


def _take(devices: Mapping[str, str], count: int, stack: ExitStack) -> list[str]:
    taken: list[str] = []
    with _lock("choosing"):
        for uuid, name in devices.items():
            if len(taken) < count and stack.enter_context(if_free(_lock(uuid))):
                taken.append(name)
    return taken


def _lock(name: str) -> FileLock:
    # Not the temporary folder, which can differ by user or job.
    folder = Path(os.environ.get("PAWL_GPU_LOCKS") or "/tmp/pawl-gpus")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)  # Without the sticky bit, under which Linux keeps users out of each other's files.
    return FileLock(folder / f"{name}.lock", mode=0o666)

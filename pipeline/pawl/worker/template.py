"""`python -m pawl.worker.template SOCKET` imports what workers need, once, and forks one for each request there.

It computes nothing itself: a process that has run a threaded op or started CUDA cannot be forked.
"""

import ctypes
import os
import signal
import socket
import sys
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from pawl.processes import exit_with_parent, kill_group
from pawl.startup import default_variable, never_collected
from pawl.worker.__main__ import main
from pawl.worker.forks import own_packages

PRELOADED = ("pawl.engine.saving", "transformers.models.auto.tokenization_auto", "transformers.trainer_utils")
LONGEST_PATH = 4096


def preload() -> None:
    # With this, an import that calls `torch.cuda.is_available()` asks NVML and does not start CUDA.
    with default_variable("PYTORCH_NVML_BASED_CUDA_CHECK", "1"), never_collected():
        for module in (*own_packages(), *PRELOADED):
            import_module(module)
    if _cuda_has_started():
        raise SystemExit("An import started CUDA, so this process cannot be forked.")


def serve(requests: socket.socket) -> Path:
    """Returns only in a worker, with the folder of its request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Leaves no zombies.
    while True:
        folder, descriptors, *_ = socket.recv_fds(requests, LONGEST_PATH, 3)
        if not folder:
            raise SystemExit
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _become_worker(*descriptors)
            return Path(os.fsdecode(folder))
        for descriptor in descriptors:
            os.close(descriptor)


def _become_worker(lifeline: int, log: int, report: int) -> None:
    import numpy as np
    import torch

    with Connection(report, readable=False) as flow:
        if worker := os.fork():
            _report_on(worker, flow)
    os.setpgid(0, 0)
    for stream, descriptor in enumerate([lifeline, log, log]):
        os.dup2(descriptor, stream)
    os.close(lifeline)
    os.close(log)
    exit_with_parent()
    # `random` reseeds itself after a fork, and these do not.
    np.random.seed()
    torch.default_generator.seed()


def _report_on(worker: int, flow: Connection) -> NoReturn:
    """Each worker has a parent of its own for this, so that its exit status is not lost with the template."""
    try:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A machine that shuts down tells all, and the worker needs time.
        os.setpgid(worker, worker)  # The worker does so too. Whichever is first, the group exists when it is needed.
        flow.send(worker)
        flow.send(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
    finally:
        kill_group(worker)
        os._exit(0)


def _cuda_has_started() -> bool:
    """Asks the driver, since libraries other than torch can start it too. Until then, this call fails."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


if __name__ == "__main__":
    exit_with_parent()
    preload()
    main(serve(socket.socket(fileno=int(sys.argv[1]))))
    os._exit(0)  # The flow waits for this, and a normal exit would unload every module first.

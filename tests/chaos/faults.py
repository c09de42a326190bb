"""Each fault says whether it found something to strike."""

import os
import signal
import time
from contextlib import suppress

import psutil

DAMAGED = [
    "checkpoints/[!.]*/*",
    "snapshots/*/*.pt",
    "stages/*.json",
    "scores/*.json",
    "data/[!.]*/*",
    "tokens/*/*.bin",
]


def kill_flow(trial):
    trial.flow.kill()
    return True


def stop_flow(trial):
    trial.flow.send_signal(trial.random.choice([signal.SIGINT, signal.SIGTERM]))
    return True


def kill_worker(trial):
    """Or the template that workers are forked from, or a grader."""
    with suppress(psutil.NoSuchProcess, IndexError):
        trial.random.choice(psutil.Process(trial.flow.pid).children(recursive=True)).kill()
        return True
    return False


def truncate_file(trial):
    with suppress(FileNotFoundError, IndexError):
        found = [paths for pattern in DAMAGED if (paths := sorted(trial.project.home.glob(pattern)))]
        path = trial.random.choice(trial.random.choice(found))
        path.chmod(0o644)
        os.truncate(path, int(path.stat().st_size * trial.random.random()))
        trial.damaged.add(path.parent.name)
        return True
    return False


def fill_disk(trial):
    ballast = trial.project.folder / "ballast"
    with ballast.open("wb", buffering=0) as file:
        until = time.monotonic() + trial.random.uniform(0.5, 3)
        while time.monotonic() < until:
            with suppress(OSError):
                while file.write(bytes(2**20)):
                    pass
            time.sleep(0.05)
    ballast.unlink()
    return True


def kill_mlflow(trial):
    trial.servers.mlflow.kill()
    trial.servers.mlflow.start()
    return True


def kill_prefect(trial):
    trial.servers.prefect.kill()
    trial.servers.prefect.start()
    return True


WEIGHTS = {kill_flow: 3, stop_flow: 2, kill_worker: 5, truncate_file: 5, fill_disk: 3, kill_mlflow: 1, kill_prefect: 1}

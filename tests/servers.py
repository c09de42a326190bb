"""A real `prefect server` and `mlflow server` on loopback, which a test can kill and start again."""

import os
import signal
import socket
import subprocess
from contextlib import suppress

import httpx

from project import BIN
from waiting import wait_for

COMMANDS = {
    "prefect": ["server", "start", "--no-ui"],
    "mlflow": ["server", "--workers", "1"],
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, folder, program, settings):
        self._folder, self._program, self._process, self._port = folder, program, None, free_port()
        self._settings = {
            "PREFECT_HOME": str(folder),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_BACKEND_STORE_URI": "sqlite:///mlflow.db",
        } | settings
        self.url = f"http://127.0.0.1:{self._port}" + ("/api" if program == "prefect" else "")

    def start(self):
        if self._process is None:
            with (self._folder / f"{self._program}.log").open("a") as log:
                self._process = subprocess.Popen(
                    [BIN / self._program, *COMMANDS[self._program], "--host", "127.0.0.1", "--port", str(self._port)],
                    cwd=self._folder,
                    env=os.environ | self._settings,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )

    def kill(self):
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None
            wait_for(lambda: not self.answers())

    def wait(self):
        wait_for(lambda: self.answers() or self._process.poll() is not None)
        assert self.answers(), (self._folder / f"{self._program}.log").read_text()[-3000:]

    def answers(self):
        try:
            return httpx.get(f"{self.url}/health").is_success
        except httpx.TransportError:
            return False


class Servers:
    def __init__(self, folder, settings=None):
        self.folder = folder
        self.prefect, self.mlflow = (Server(folder, program, settings or {}) for program in ("prefect", "mlflow"))
        self.environment = {"PREFECT_API_URL": self.prefect.url, "MLFLOW_TRACKING_URI": self.mlflow.url}

    def start(self):
        self.prefect.start()
        self.mlflow.start()
        self.prefect.wait()
        self.mlflow.wait()

    def states(self, kind, flow):
        """The name and state of each of a flow's `flow_runs` or `task_runs`."""
        found = httpx.post(f"{self.prefect.url}/{kind}/filter", json={"flows": {"name": {"any_": [flow]}}}).json()
        return [(each["name"], each["state_type"]) for each in found]

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.prefect.kill()
        self.mlflow.kill()

"""A real `prefect server` and `mlflow server` on loopback, which a test can kill and start again."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager

import httpx

from project import BIN
from waiting import wait_for

COMMANDS = {
    "prefect": ["server", "start", "--no-ui"],
    "mlflow": ["server", "--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"],
}


class Server:
    def __init__(self, folder, program):
        self._folder, self._program, self._process = folder, program, None
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}" + ("/api" if program == "prefect" else "")

    def start(self):
        if self._process is None:
            settings = {"PREFECT_HOME": str(self._folder), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
            with (self._folder / f"{self._program}.log").open("a") as log:
                self._process = subprocess.Popen(
                    [BIN / self._program, *COMMANDS[self._program], "--host", "127.0.0.1", "--port", str(self._port)],
                    cwd=self._folder,
                    env=os.environ | settings,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )

    def kill(self):
        if self._process:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None
            wait_for(lambda: not self.answers())

    def answers(self):
        try:
            return httpx.get(f"{self.url}/health").is_success
        except httpx.TransportError:
            return False


class Servers:
    def __init__(self, folder):
        self.folder = folder
        self.prefect, self.mlflow = Server(folder, "prefect"), Server(folder, "mlflow")
        self.environment = {"PREFECT_API_URL": self.prefect.url, "MLFLOW_TRACKING_URI": self.mlflow.url}

    def start(self):
        self.prefect.start()
        self.mlflow.start()
        wait_for(lambda: self.prefect.answers() and self.mlflow.answers())

    def states(self, kind, flow):
        """The name and state of each of a flow's `flow_runs` or `task_runs`."""
        found = httpx.post(f"{self.prefect.url}/{kind}/filter", json={"flows": {"name": {"any_": [flow]}}}).json()
        return [(each["name"], each["state_type"]) for each in found]


@contextmanager
def serving(folder):
    servers = Servers(folder)
    try:
        servers.start()
        yield servers
    finally:
        servers.prefect.kill()
        servers.mlflow.kill()

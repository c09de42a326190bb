"""`python -m pawl.lineage.server WORKSPACE SOCKET` serves MLflow's UI until the process that started it ends."""

import os
import socket
import sys
from pathlib import Path
from typing import Any

from pawl.lineage.passwords import server_uri
from pawl.processes import exit_with_parent
from pawl.store.workspace import Workspace


def serve(workspace: Workspace, listener: socket.socket) -> None:
    """In one process and on a socket that is ours already, neither of which `mlflow server` offers."""
    import uvicorn
    from mlflow.server.constants import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR
    from starlette.responses import Response

    from pawl.lineage.client import Connection

    Connection(workspace)  # It makes the tables under the workspace's lock.
    os.environ[BACKEND_STORE_URI_ENV_VAR] = server_uri() or workspace.mlflow_uri
    os.environ[ARTIFACT_ROOT_ENV_VAR] = workspace.mlflow_artifacts.as_uri()
    from mlflow.server.fastapi_app import app

    async def without_assistant(scope: Any, receive: Any, send: Any) -> None:
        """MLflow's assistant runs commands for anyone on this machine, as the user who started it."""
        is_barred = "/mlflow/assistant" in scope.get("path", "")
        await (Response(status_code=404) if is_barred else app)(scope, receive, send)

    uvicorn.Server(uvicorn.Config(without_assistant, log_level="error")).run([listener])


if __name__ == "__main__":
    exit_with_parent()
    os.environ |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}
    serve(Workspace(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])))

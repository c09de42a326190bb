"""`python -m pawl_flows.server HOME [SOCKET]` serves Prefect until the process that started it ends.

Given a socket, it serves the API for one command. Without, it is the workspace's standing server.
"""

import asyncio
import os
import socket
import sys
from pathlib import Path

from filelock import FileLock

from pawl.processes import exit_with_parent
from pawl.startup import never_collected
from pawl_flows import standing


async def serve(home: Path, listener: socket.socket, password: str, lasting: bool) -> None:
    os.environ |= {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_API_AUTH_STRING": password,
        # In memory, a restart would lose the lease of a run and never give its place to the next.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_ENABLED": str(lasting),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
    }
    with never_collected():
        import uvicorn
        from prefect.server.api.server import create_app
        from prefect.server.database import provide_database_interface

        with FileLock(home / "migrations.lock"):  # Servers that start together would migrate over each other.
            await provide_database_interface().create_db()
        app = create_app(ephemeral=not lasting, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    # A machine that shuts down signals every process, and the flow still has its end to record.
    server.handle_exit = lambda sig, frame: None  # type: ignore[method-assign]
    await server.serve([listener])


if __name__ == "__main__":
    exit_with_parent()
    home = Path(sys.argv[1])
    if len(sys.argv) > 2:
        asyncio.run(serve(home, socket.socket(fileno=int(sys.argv[2])), os.environ["PAWL_SERVER_PASSWORD"], False))
    else:
        listener, address, locks = standing.take_over(home)
        asyncio.run(serve(home, listener, address.password, True))

"""`python -m pawl_flows.server HOME SOCKET` serves Prefect's API until the process that started it ends."""

import asyncio
import os
import socket
import sys
from pathlib import Path

from filelock import FileLock

from pawl.processes import exit_with_parent
from pawl.startup import never_collected


async def serve(home: Path, listener: socket.socket) -> None:
    os.environ |= {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_API_AUTH_STRING": os.environ["PAWL_SERVER_PASSWORD"],
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    with never_collected():
        import uvicorn
        from prefect.server.api.server import create_app
        from prefect.server.database import provide_database_interface

        with FileLock(home / "migrations.lock"):  # Servers that start together would migrate over each other.
            await provide_database_interface().create_db()
        app = create_app(ephemeral=True, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    # A machine that shuts down signals every process, and the flow still has its end to record.
    server.handle_exit = lambda sig, frame: None  # type: ignore[method-assign]
    await server.serve([listener])


if __name__ == "__main__":
    exit_with_parent()
    asyncio.run(serve(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))))

"""The workspace's lasting Prefect server, which schedules runs and has a UI.

`pawl worker` and `pawl ui` must share one, since a worker hears of a cancellation only from its own server. Each starts
a process for it. One serves, and the others wait to take over its address.
"""

import secrets
import socket
from contextlib import suppress
from pathlib import Path

import httpx
from filelock import BaseFileLock, FileLock
from pydantic import BaseModel, ValidationError

from pawl.store import atomic
from pawl.store.locks import if_free


class Address(BaseModel):
    port: int
    password: str

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def new_password() -> str:
    """A port is open to every local user and web page."""
    return f"pawl:{secrets.token_urlsafe()}"


def take_over(home: Path) -> tuple[socket.socket, Address, list[BaseFileLock]]:
    """Waits until no other process serves. The locks must be kept."""
    (turn := FileLock(home / "turn.lock")).acquire()
    earlier = _stored(home)
    listener = listen(earlier.port if earlier else 0)
    address = Address(port=listener.getsockname()[1], password=earlier.password if earlier else new_password())
    atomic.write_text(home / "address.json", address.model_dump_json(), mode=0o600)
    (serving := FileLock(home / "serving.lock")).acquire()
    return listener, address, [turn, serving]


def find(home: Path, patience: float) -> Address | None:
    """The address, if a server holds it. Otherwise the port may be another program's by now."""
    with if_free(FileLock(home / "serving.lock")) as nobody:
        address = None if nobody else _stored(home)
    with suppress(httpx.HTTPError):
        if address and httpx.get(f"{address.url}/api/health", timeout=patience, trust_env=False).is_success:
            return address
    return None


def listen(preferred: int) -> socket.socket:
    """On loopback, at that port if it is free."""
    with suppress(OSError):
        return socket.create_server(("127.0.0.1", preferred))
    return socket.create_server(("127.0.0.1", 0))


def _stored(home: Path) -> Address | None:
    with suppress(FileNotFoundError, PermissionError, ValidationError):
        return Address.model_validate_json((home / "address.json").read_bytes())
    return None

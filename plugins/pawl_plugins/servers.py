"""Options that name a server and its key. Options are stored, so they never hold the key itself."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

if TYPE_CHECKING:
    import httpx

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _holds_no_secret(url: str) -> str:
    if not re.fullmatch(r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d+)?(?:/[^\s@?#]*)?", url):
        raise ValueError(
            "give the base of the API, such as http://localhost:8000/v1, with no password and no query, "
            "since options are stored. `key_env` names the environment variable that holds a key."
        )
    return url


def _is_a_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z\d_]*", name):
        raise ValueError("give the name of an environment variable, in capitals, and not the key itself.")
    return name


Url = Annotated[str, AfterValidator(_holds_no_secret)]
KeyEnv = Annotated[str, AfterValidator(_is_a_name)]


def read_key(key_env: str | None) -> str:
    return os.environ.get(key_env, "").strip() if key_env else ""


def key_obstacles(key_env: str | None, url: str | None) -> list[str]:
    if key_env and not re.fullmatch(r"[!-~]+", read_key(key_env)):
        return [f"the environment variable {key_env} holds no key. Set it to the key for {url}."]
    return []


def client_for(url: str, key: str | None, **options: Any) -> httpx.Client:
    import httpx

    return httpx.Client(
        base_url=url,
        headers={"Authorization": f"Bearer {key}"} if key else None,
        trust_env=httpx.URL(url).host not in _LOOPBACK,  # What is meant for this machine must not go to a proxy.
        **options,
    )

"""The address of the user's MLflow, and a way to keep credentials out of messages and records."""

import os
import re
from pathlib import Path

SQLITE = "sqlite:///"


def server_uri() -> str | None:
    """The path of a database is made absolute, since a scheduled run starts in another folder."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or None
    is_relative = uri and uri.startswith(SQLITE) and not uri.startswith(f"{SQLITE}/")
    return f"{SQLITE}{Path.cwd()}/{uri.removeprefix(SQLITE)}" if uri and is_relative else uri


def without_password(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]\S*@", "", text)
    return re.sub(r"(?i)([?&;]\w*(?:password|pwd|token|secret|key)\w*=)[^&;\s]*", r"\1***", text)

"""The address of the user's MLflow, and a way to keep credentials out of messages and records."""

import os
import re


def server_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def without_password(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]\S*@", "", text)
    return re.sub(r"(?i)([?&;]\w*(?:password|pwd|token|secret|key)\w*=)[^&;\s]*", r"\1***", text)

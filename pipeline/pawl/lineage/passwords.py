"""Keeps the credentials in an address out of messages and records."""

import re


def without_password(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]\S*@", "", text)
    return re.sub(r"(?i)([?&;]\w*(?:password|pwd|token|secret|key)\w*=)[^&;\s]*", r"\1***", text)

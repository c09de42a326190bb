"""Markdown for MLflow's descriptions and for model cards. Text from users and models stays text."""

import html
import re
from collections.abc import Iterable, Sequence


def escaped(text: object) -> str:
    """MLflow's UI takes no backslash before `<`, `&` or `$`."""
    marked = re.sub(r"([\\`*_\[\]|~#!])", r"\\\1", " ".join(str(text).split()))
    return html.escape(marked, quote=False).replace("$", "&#36;")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(escaped, headers), ["---"] * len(headers), *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def run_link(text: str, experiment_id: str, run_id: str) -> str:
    """To a run's page in the same MLflow UI."""
    return f"[{escaped(text)}](#/experiments/{experiment_id}/runs/{run_id})"

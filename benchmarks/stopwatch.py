"""A pipeline's plugin that notes when each stage starts, and what its workers spend their time on.

Each note is a line of `stopwatch.jsonl` in the working folder.
"""

import json
import pkgutil
import sys
import time
from pathlib import Path
from typing import Any

from pawl import hookimpl

TIMED = {
    "pawl.engine.policy:load_model": "loading",
    "pawl.engine.saving:save": "saving",
    "pawl.store.folders:FolderStore.publish": "saving",
    "pawl.engine.learner:Learner.update": "work",
    "pawl.engine.policy:Policy.target_log_probs": "work",
    "pawl.engine.policy:probe": "probe",
    "pawl.data.renderer:Renderer.load": "tokenizer",
    "importlib._bootstrap:_find_and_load": "late imports",
}
"""A call inside another counts only as itself."""

seconds_in_inner_calls: list[float] = []


def note(what: str, seconds: float) -> None:
    with Path("stopwatch.jsonl").open("a") as file:
        print(json.dumps([what, seconds]), file=file)


def time_calls(target: str, what: str) -> None:
    owner_name, name = target.rsplit(".", 1) if "." in target.partition(":")[2] else target.split(":")
    owner = pkgutil.resolve_name(owner_name)
    function = getattr(owner, name)

    def timed(*arguments: Any, **options: Any) -> Any:
        started = time.perf_counter()
        seconds_in_inner_calls.append(0)
        try:
            return function(*arguments, **options)
        finally:
            seconds, inner = time.perf_counter() - started, seconds_in_inner_calls.pop()
            if seconds_in_inner_calls:
                seconds_in_inner_calls[-1] += seconds
            note(what, seconds - inner)

    setattr(owner, name, timed)


@hookimpl
def pawl_stage_started() -> None:
    note("boundary", time.perf_counter())


@hookimpl
def pawl_run_finished() -> None:
    note("boundary", time.perf_counter())


if sys.modules["__main__"].__package__ == "pawl.worker":
    for target, what in TIMED.items():
        time_calls(target, what)

"""Faults that span several keys: names that point nowhere, a broken artifact chain."""

import re
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from os.path import isdir
from pathlib import Path

from pydantic import SecretStr

from pawl.components.base import Component
from pawl.components.options import DataRef, Location, ModelRef, locate
from pawl.config.salvage import Unreadable
from pawl.config.spec import Pipeline
from pawl.errors import unknown

Fault = tuple[Location, str]
RELATIVE_MODELS = ("best", "parent")
_SECRET_KEY = re.compile(r"(api.?key|password|secret|(access|api|auth|hf).?token)$", re.IGNORECASE)


def is_external(model: str, folder: Path) -> bool:
    """Whether a name means a folder, a hub id or a registered model, and not a part of the run."""
    return "/" in model or isdir(folder / model)


def check_names(pipeline: Pipeline, folder: Path, faulty: Collection[str] = ()) -> Iterator[Fault]:
    """`faulty` are names of data and metrics that exist, but whose options could not be read."""
    yield from _check_data_names(pipeline, faulty)
    names = [entry.name for entry in pipeline.stages]
    for index, name in enumerate(names):
        if name in ("base", *RELATIVE_MODELS, *names[:index]):
            yield ("stages", index, "name"), f'"{name}" is taken. Give this stage a `name` of its own.'
    for where, model in locate(pipeline, ModelRef):
        earlier = {"stages": names[: _index(where)], "release": names}.get(str(where[0]), [])
        known = ["base", *earlier, *(RELATIVE_MODELS if where[-1] == "against" else ())]
        if where != ("model",) and model not in known:
            if model in names:
                yield where, f'the stage "{model}" has not run by then. Name base or an earlier stage.'
            elif not is_external(model, folder):
                yield (
                    where,
                    unknown("model", model, known) + " A folder, a hub id or models:/name@alias also works.",
                )
    for where, gates in pipeline.gate_sections():
        for metric in gates.keys() - pipeline.metrics.keys() - set(faulty):
            yield (*where, metric), unknown("metric", metric, pipeline.metrics)
    named_secrets = [(where, text) for where, text in locate(pipeline, str) if _SECRET_KEY.search(str(where[-1]))]
    for where, _ in [*locate(pipeline, SecretStr), *named_secrets]:
        yield where, "options are written to disk and to MLflow. Read secrets from environment variables."


def check_stages(pipeline: Pipeline) -> Iterator[Fault]:
    made: set[str] = set()
    for index, entry in enumerate(pipeline.stages):
        if isinstance(entry.stage, Unreadable):
            return  # What it makes is unknown.
        for where, component in locate(entry, Component, ("stages", index)):
            for artifact in set(component.needs) - made:
                yield (
                    where,
                    f'{component.uses} needs the artifact "{artifact}". Put a stage that makes it earlier.',
                )
        yield from ((("stages", index), fault) for fault in entry.stage.faults(pipeline.metrics))
        made.update(entry.stage.makes)


def check_resources(pipeline: Pipeline) -> Iterator[Fault]:
    yield from ((("resources",), fault) for fault in pipeline.resources.faults())
    for index, entry in enumerate(pipeline.stages):
        if entry.resources.model_fields_set:
            yield from ((("stages", index, "resources"), fault) for fault in pipeline.resources_of(entry).faults())
    if any(each.executor == "ray" for each in pipeline.sites) and not find_spec("ray"):
        yield ("resources",), 'Ray is not installed. Run `pip install "pawl-posttrain[ray]"`.'


def _check_data_names(pipeline: Pipeline, faulty: Collection[str]) -> Iterator[Fault]:
    known = pipeline.data_names
    named = [(where, name) for where, data in locate(pipeline, DataRef) for name in data.names]
    for entry, source in pipeline.data.items():
        named += [(("data", entry, "exclude"), name) for name in source.exclude]
        for name in source.hold_out:
            if known.count(name) > 1:
                yield ("data", entry, "hold_out"), f'"{name}" is taken. A hold-out makes an entry of its own.'
    yield from ((where, unknown("data", name, known)) for where, name in named if name not in (*known, *faulty))


def _index(where: Location) -> int:
    return where[1] if len(where) > 1 and isinstance(where[1], int) else 0

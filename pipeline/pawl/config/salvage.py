"""What is left of a pipeline without its faulty parts, so that one typo does not hide every other fault."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from pawl.components.kinds import Stage
from pawl.components.options import Location
from pawl.components.registry import Registry
from pawl.config.spec import Pipeline, StageEntry
from pawl.errors import StageError

if TYPE_CHECKING:
    from pawl.worker.stage_context import StageContext

ROUNDS = 3
"""Taking a key away can fault its owner, which then goes in the next round."""


class Unreadable(Stage):
    """Keeps the place and the name of a stage whose options are faulty."""

    uses = "unreadable"
    saves_weights = False

    def run(self, ctx: StageContext) -> None:
        raise StageError("The stage's options are faulty.")


def salvage(document: Mapping[str, Any], registry: Registry) -> Pipeline | None:
    left = {key: value.copy() if isinstance(value, dict | list) else value for key, value in document.items()}
    for _ in range(ROUNDS):
        try:
            return Pipeline.model_validate({"name": "unnamed"} | left, context=registry)
        except ValidationError as error:
            for fault in error.errors():
                _remove(left, fault["loc"])
    return None


def lost_names(document: Mapping[str, Any], sound: Pipeline) -> set[str]:
    """The data and metrics that went with a faulty part. Who names them has made no second mistake."""

    def keys(section: object) -> list[str]:
        return list(section) if isinstance(section, Mapping) else []

    data = document.get("data")
    sources = [source for source in (data.values() if isinstance(data, Mapping) else ()) if isinstance(source, Mapping)]
    held_out = (name for source in sources for name in keys(source.get("hold_out")))
    return {*keys(data), *held_out, *keys(document.get("metrics"))} - {*sound.data_names, *sound.metrics}


def _remove(document: dict[str, Any], where: Location) -> None:
    section = document.get(str(where[0]))
    if where[0] == "stages" and len(where) > 1 and isinstance(section, list):
        index = int(where[1])
        section[index] = _without(section[index], [key for key in where[2:] if key != "stage"][:1], index)
    elif where[0] in ("data", "metrics", "gates") and len(where) > 1 and isinstance(section, dict):
        section.pop(where[1], None)
    else:
        document.pop(str(where[0]), None)


def _without(entry: Any, keys: list[str | int], index: int) -> Any:
    given = entry if isinstance(entry, Mapping) else {"uses": entry}
    if isinstance(entry, StageEntry):
        return entry
    if keys == ["retry"] or (keys and keys[0] in given and keys[0] != "uses"):
        return {key: value for key, value in given.items() if key != keys[0]}
    return StageEntry.model_construct(stage=Unreadable(), name=str(given.get("name", given.get("uses", index))))

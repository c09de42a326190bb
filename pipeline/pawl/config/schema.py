"""A JSON Schema of the pipeline file, for editors. It accepts every short form, and leaves the rest to `pawl check`."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from pawl.components.base import Component
from pawl.components.kinds import Reward
from pawl.components.registry import Registry
from pawl.config.spec import Pipeline, StageEntry

TEXT = {"type": "string"}


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"non-serializable-default", "skipped-choice"}  # noqa: RUF012

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        kind = schema["cls"]
        if issubclass(kind, Component) and not hasattr(kind, "uses"):
            return {"kind": kind.kind}
        written = super().model_schema(schema)
        if issubclass(kind, Component):
            written["properties"] |= {"uses": TEXT} | ({"method": {"enum": list(kind.methods)}} if kind.methods else {})
            written.pop("required", None)  # A `method` or a default component may bring them.
        # A validator that comes first may take a bare string for the whole mapping.
        if any(each.info.mode == "before" for each in kind.__pydantic_decorators__.model_validators.values()):
            written["type"] = ["object", "string"]
        return written | ({"type": ["object", "string"]} if issubclass(kind, Component) else {})

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


def pipeline_schema(registry: Registry) -> dict[str, Any]:
    components = {key: next(iter(claims)) for key, claims in registry.claims.items() if len(claims) == 1}
    wanted: Any = [(each, "validation") for each in (Pipeline, StageEntry, *components.values())]
    references, whole = models_json_schema(wanted, schema_generator=_Generator)
    definitions = whole["$defs"]

    def definition(model: type) -> Any:
        return definitions[references[model, "validation"]["$ref"].rpartition("/")[2]]

    # In the file, a stage's options stand beside the keys of its entry, and a retry holds only changes.
    entry = definition(StageEntry)
    stage, neighbours = entry["properties"].pop("stage"), entry["properties"]
    neighbours["retry"]["items"] = {"type": "object"}
    entry.clear()
    entry.update(stage)
    for (kind, _), component in components.items():
        if kind == "stage":
            definition(component)["properties"] |= neighbours
    for each in definitions.values():
        if kind := each.pop("kind", None):
            named = {name: references[it, "validation"] for (its, name), it in components.items() if its == kind}
            each.update(_choice(named, is_open=kind == Reward.kind))
    return {"$schema": GenerateJsonSchema.schema_dialect, **definition(Pipeline), "$defs": definitions}


def _choice(named: dict[str, Any], is_open: bool) -> dict[str, Any]:
    """A reward may also be a function, a list, or a mapping by source."""
    name = {"anyOf": [{"enum": sorted(named)}, *([TEXT | {"pattern": ":"}] if is_open else [])]}
    options = [
        {"if": {"type": "object", "properties": {"uses": {"const": uses}}, "required": ["uses"]}, "then": reference}
        for uses, reference in named.items()
    ]
    return {"if": TEXT, "then": name, "properties": {"uses": name}, "allOf": options}

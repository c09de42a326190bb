"""A JSON Schema of the pipeline file, for editors. It accepts every short form, and leaves the rest to `pawl check`."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from pawl.components.base import Component
from pawl.components.kinds import Reward
from pawl.components.parts import Teacher
from pawl.components.registry import Registry
from pawl.config.rounds import SHARED_KEYS
from pawl.config.spec import Pipeline, StageEntry

TEXT = {"type": "string"}
OTHER_NAMES = {Reward.kind: ":", Teacher.kind: "/|^base$"}


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"non-serializable-default", "skipped-choice"}  # noqa: RUF012

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        kind = schema["cls"]
        if issubclass(kind, Component) and not hasattr(kind, "uses"):
            return {"kind": kind.kind}
        written = super().model_schema(schema)
        if issubclass(kind, Component):
            written["properties"] |= {"uses": TEXT} | (
                {"method": {"enum": names}} if (names := kind.method_names()) else {}
            )
            written.pop("required", None)  # A `method` or a default component may bring them.
        # A validator that comes first may take a bare string for the whole mapping.
        if any(each.info.mode == "before" for each in kind.__pydantic_decorators__.model_validators.values()):
            written["type"] = ["object", "string"]
        return written | ({"type": ["object", "string"]} if issubclass(kind, Component) else {})

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        written = super().function_before_schema(schema)
        is_several = written.get("type") == "array" and "items" in written
        return {"anyOf": [written, written["items"], {"type": "null"}]} if is_several else written

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


def pipeline_schema(registry: Registry) -> dict[str, Any]:
    components = {key: next(iter(claims)) for key, claims in registry.claims.items() if len(claims) == 1}
    classes = [each for component in components.values() for each in (component, *component.variants())]
    wanted: Any = [(each, "validation") for each in (Pipeline, StageEntry, *classes)]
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
    for component in classes:
        if component.kind == "stage":
            definition(component)["properties"] |= neighbours

    def by_method(component: type[Component]) -> Any:
        chosen = references[component, "validation"]
        for variant in component.variants():
            chosen = {"if": _has("method", variant.variant), "then": references[variant, "validation"], "else": chosen}
        return chosen

    for each in definitions.values():
        if kind := each.pop("kind", None):
            named = {name: by_method(it) for (its, name), it in components.items() if its == kind}
            each.update(_choice(named, OTHER_NAMES.get(kind)))
    stages = definition(Pipeline)["properties"]["stages"]
    group = {key: neighbours[key] for key in SHARED_KEYS} | {
        "repeat": {"type": ["integer", "array"]},
        "stages": {"type": "array", "items": stages["items"]},
    }
    is_group = {"type": "object", "required": ["repeat"]}
    stages["items"] = {
        "if": is_group,
        "then": {"properties": group, "additionalProperties": False},
        "else": stages["items"],
    }
    return {"$schema": GenerateJsonSchema.schema_dialect, **definition(Pipeline), "$defs": definitions}


def _choice(named: dict[str, Any], other_names: str | None) -> dict[str, Any]:
    """A reward may also be a function, a list, or a mapping by source, and a teacher may be a model."""
    name = {"anyOf": [{"enum": sorted(named)}, *([TEXT | {"pattern": other_names}] if other_names else [])]}
    options = [{"if": _has("uses", uses), "then": reference} for uses, reference in named.items()]
    return {"if": TEXT, "then": name, "properties": {"uses": name}, "allOf": options}


def _has(key: str, value: object) -> dict[str, Any]:
    return {"type": "object", "properties": {key: {"const": value}}, "required": [key]}

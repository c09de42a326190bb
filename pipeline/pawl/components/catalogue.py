"""Every component that a registry knows, with its options. `pawl plugins --json` prints a `Catalogue`."""

import inspect
import json
import re

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from pawl.components.base import Component
from pawl.components.hooks import HOOK_OF_KIND
from pawl.components.registry import Origin, Registry
from pawl.errors import InputError, unknown


class Option(BaseModel):
    name: str
    type: str
    default: str
    """As JSON, or `required`."""
    description: str


class Entry(BaseModel):
    kind: str
    name: str
    package: str
    version: str
    description: str
    options: list[Option]
    methods: list[str]


class Catalogue(BaseModel):
    components: list[Entry]
    faults: list[str]
    """Plugins that did not load, and names that two of them claim."""


def catalogue(registry: Registry, name: str | None = None) -> Catalogue:
    keys = sorted(registry.claims, key=lambda key: (list(HOOK_OF_KIND).index(key[0]), key[1]))
    if name is not None and name not in (names := [known for _, known in keys]):
        raise InputError(" ".join([f"There is {unknown('component', name, names)}", *registry.broken]))
    keys = [key for key in keys if name in (None, key[1])]
    return Catalogue(
        components=[_entry(*claim) for key in keys for claim in registry.claims[key].items()],
        faults=[*registry.broken, *filter(None, (registry.clash(*key) for key in keys))],
    )


def _entry(component: type[Component], origin: Origin) -> Entry:
    return Entry(
        kind=component.kind,
        name=component.uses,
        package=origin.package,
        version=origin.version,
        description=inspect.cleandoc(component.__doc__ or ""),
        options=[_option(name, field) for name, field in component.model_fields.items()],
        methods=list(component.methods),
    )


def _option(name: str, field: FieldInfo) -> Option:
    default = field.get_default(call_default_factory=True, validated_data={})
    written = to_jsonable_python(default.uses if isinstance(default, Component) else default, serialize_unknown=True)
    kind = re.sub(r"\b(\w+\.)+", "", inspect.formatannotation(field.annotation))
    return Option(
        name=name,
        type=re.sub(r"Annotated\[([^,]+), [^\]]*\]", r"\1", re.sub(r"^Optional\[(.*)\]$", r"\1 | None", kind)),
        default="required" if field.is_required() else json.dumps(written),
        description=field.description or "",
    )

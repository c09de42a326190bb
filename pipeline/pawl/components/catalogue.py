"""Every component that a registry knows, with its options. `pawl plugins --json` prints a `Catalogue`."""

import inspect
import json
import re
from operator import attrgetter
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from pawl.components.base import Component
from pawl.components.hooks import HOOK_OF_KIND
from pawl.components.options import replaced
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
    methods: dict[str, dict[str, Any]]
    """The options that each preset stands for."""
    method: str | None
    """Set if it is a method with options of its own."""


class Catalogue(BaseModel):
    components: list[Entry]
    faults: list[str]
    """Plugins that did not load, and names that two of them claim."""


def catalogue(registry: Registry, name: str | None = None) -> Catalogue:
    keys = sorted(registry.claims, key=lambda key: (list(HOOK_OF_KIND).index(key[0]), key[1]))
    names = {key: [key[1], *(each for it in registry.claims[key] for each in it.method_names())] for key in keys}
    if name is not None and not (keys := [key for key in keys if name in names[key]]):
        known = {each for own in names.values() for each in own}
        raise InputError(" ".join([f"There is {unknown('component', name, sorted(known))}", *registry.broken]))
    return Catalogue(
        components=[
            _entry(each, origin)
            for key in keys
            for component, origin in registry.claims[key].items()
            for each in (component, *component.variants())
            if name in (None, each.uses, each.variant, *(() if each.variant else each.methods))
        ],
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
        methods={name: dict(preset) for name, preset in component.methods.items() if not component.variant},
        method=component.variant,
    )


def _option(name: str, field: FieldInfo) -> Option:
    default = field.get_default(call_default_factory=True, validated_data={})
    written = to_jsonable_python(replaced(default, Component, attrgetter("uses")), serialize_unknown=True)
    kind = re.sub(r"\b(\w+\.)+", "", inspect.formatannotation(field.annotation))
    return Option(
        name=name,
        type=re.sub(r"Annotated\[([^,]+), [^\]]*\]", r"\1", re.sub(r"^Optional\[(.*)\]$", r"\1 | None", kind)),
        default="required" if field.is_required() else json.dumps(written),
        description=field.description or "",
    )

"""Frozen option sets, and the references through which they name data and models."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, InitErrorDetails, PydanticCustomError, core_schema

from pawl.errors import unknown

T = TypeVar("T")
Location = tuple[str | int, ...]


class Options(BaseModel):
    """Fields are options. An unknown key is an error that names the nearest valid one."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_default=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    neighbour_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that stand in the same mapping of the file, but that someone else reads."""

    @classmethod
    def valid_keys(cls) -> list[str]:
        return [*cls.model_fields, *cls.neighbour_keys]

    @model_validator(mode="wrap")
    @classmethod
    def _suggest_keys(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(value)
        except ValidationError as error:
            raise invalid(*map(cls._reword, error.errors())) from None

    @classmethod
    def _unknown_key(cls, key: object) -> str:
        return unknown("key", key, cls.valid_keys())

    @classmethod
    def _reword(cls, fault: ErrorDetails) -> tuple[Location, str]:
        message = fault["msg"].removeprefix("Value error, ")
        match fault["type"]:
            case "extra_forbidden" | "invalid_key":
                message = cls._unknown_key(fault["loc"][-1])
            case "missing":
                message = "this key is required."
            case "model_type":
                message = f"expected a mapping with keys among {', '.join(cls.valid_keys())}."
            case "reworded" | "value_error":
                pass
            case _:
                message = f"{message}, not {repr(fault['input'])[:80]}."
        return fault["loc"], message


def invalid(*faults: tuple[Location, str]) -> ValidationError:
    """An error that a validator raises to blame keys beneath the mapping that it validates."""
    details = [
        InitErrorDetails(type=PydanticCustomError("reworded", "{text}", {"text": text}), loc=where, input=None)
        for where, text in faults
    ]
    return ValidationError.from_exception_data("options", details)


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise ValueError(f"{name!r} cannot be a name. Use up to 100 letters, digits, '_', '-' and '.'.")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]
"""Safe as a file name and as an MLflow key."""


def _listed(given: object) -> object:
    return given if isinstance(given, list | tuple) else () if given is None else (given,)


Several = Annotated[tuple[T, ...], BeforeValidator(_listed)]
"""A list, which may be written as its only item."""


class DataRef(str):
    """An option that names an entry of `data`, a list of them, or a weighted mix. It joins the key and the lineage.

    A list is held as "math+code", and a mix as "math:0.6+code:0.4". A name can hold neither sign.
    """

    @property
    def names(self) -> list[str]:
        return [part.partition(":")[0] for part in self.split("+")]

    @property
    def weights(self) -> dict[str, float] | None:
        parts = (part.partition(":") for part in self.split("+"))
        return {name: float(weight) for name, _, weight in parts} if ":" in self else None

    @classmethod
    def _of(cls, value: object) -> Self:
        if isinstance(value, Mapping):
            if not all(type(weight) in (int, float) and 1e-9 < weight < 1e15 for weight in value.values()):
                raise ValueError("a mix gives each name a weight above 0, such as {math: 0.6, code: 0.4}.")
            value = [f"{name}:{weight}" for name, weight in value.items()]
        text = "+".join(map(str, value)) if isinstance(value, list) else value
        if not (isinstance(text, str) and re.fullmatch(r"[^:+]+(\+[^:+]+)*|([^:+]+:[\d.e-]+(\+|$))+(?<!\+)", text)):
            raise ValueError("expected the name of an entry of `data`, a list of names, or {name: weight, ...}.")
        if len(set(cls(text).names)) < len(cls(text).names):
            raise ValueError("a name stands twice. To repeat rows, give weights.")
        return cls(text)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls._of, core_schema.any_schema())


class ModelRef(str):
    """An option that names a model: `base`, an earlier stage, a folder, a hub id or `models:/name@alias`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema(min_length=1))


def locate(value: object, kind: type[T], where: Location = ()) -> Iterator[tuple[Location, T]]:
    """Every `kind` in a tree of options, the root included, with the keys that lead to it."""
    if isinstance(value, kind):
        yield where, value
    children: Mapping[Any, object] = {}
    if isinstance(value, BaseModel | Mapping):
        children = dict(value)
    elif isinstance(value, list | tuple):
        children = dict(enumerate(value))
    for key, child in children.items():
        yield from locate(child, kind, (*where, key))


def find(value: object, kind: type[T]) -> list[T]:
    return [found for _, found in locate(value, kind)]


def replaced(value: Any, kind: type[T], change: Callable[[T], T]) -> Any:
    """A tree of options with `change` applied to every `kind` in it."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, list | tuple):
        return type(value)(replaced(each, kind, change) for each in value)
    if not isinstance(value, BaseModel | Mapping):
        return value
    changes = {key: new for key, old in dict(value).items() if (new := replaced(old, kind, change)) != old}
    return value.model_copy(update=changes) if isinstance(value, BaseModel) else {**value, **changes}


def merge(base: Any, changes: Any) -> Any:
    """Lay `changes` over `base`, key by key. Choosing another component drops the old one's options."""
    if isinstance(base, Mapping) and isinstance(changes, Mapping) and "uses" in changes.keys() - base.keys():
        return changes
    if isinstance(base, str) and isinstance(changes, Mapping):
        base = {"uses": base}
    if isinstance(base, Mapping) and isinstance(changes, str) and base.get("uses") == changes:
        return base
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    if "uses" in base and changes.get("uses", base["uses"]) != base["uses"]:
        return changes
    # A mix of data is one value: another mix replaces it.
    return {**base, **{key: new if key == "data" else merge(base.get(key), new) for key, new in changes.items()}}

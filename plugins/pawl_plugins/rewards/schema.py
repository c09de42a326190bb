"""The reward for replies that must be JSON of a given shape."""

from __future__ import annotations

import json
import math
import re
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, field_validator, model_validator

from pawl import Grade, InputError, Reply, Row
from pawl_plugins.rewards.rule import CORRECT, UNREADABLE, WRONG, GoldError, Rule, brief, faults_of
from pawl_plugins.rewards.thinking import without_thinking

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_DEEPEST = 64
"""Levels of nesting that are read. The validator recurses, and must not run out of stack."""
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_deadline: ContextVar[float] = ContextVar("deadline")

# What the option hides is a deprecated method of pydantic's.
warnings.filterwarnings("ignore", 'Field name "schema" in "JsonSchema"')


class JsonSchema(Rule):
    """1 if the reply, bare or as one fenced block, is strict JSON that is valid under the schema."""

    uses = "json_schema"
    packages = ("jsonschema", "regex")

    schema: dict[str, Any] | Path | None = None  # type: ignore[assignment]
    """The schema of every row, or a JSON file that holds it."""
    column: str | None = None
    """The column that holds each row's own schema."""
    timeout: float = Field(default=5.0, ge=0.01, le=3600)
    """Seconds of CPU time for one reply. Past them, grading has failed."""

    @field_validator("schema", mode="before")
    @classmethod
    def _check_schema(cls, schema: Any) -> Any:
        if not isinstance(schema, dict | str | Path | None):
            raise ValueError("expected a JSON Schema as a mapping, or the name of a file that holds one.")
        if isinstance(schema, dict):
            try:
                _validator(text := json.dumps(schema))
            except (GoldError, TypeError) as error:
                raise ValueError(f"{error}.") from None
            return json.loads(text)  # YAML's keys may be numbers.
        return schema

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.schema is None) == (self.column is None):
            raise ValueError("give either `schema` or `column`.")
        return self

    def columns(self) -> Collection[str]:
        return () if self.column is None else (self.column,)

    def obstacles(self, folder: Path) -> Iterable[str]:
        if isinstance(self.schema, Path):
            try:
                _validator(_read(folder / self.schema))
            except (OSError, UnicodeError, GoldError) as error:
                yield f"Cannot use {self.schema}: {error}. Point `schema` at a JSON Schema."

    def gold_faults(self, rows: Sequence[Row]) -> list[str | None]:
        return [None] * len(rows) if self.column is None else faults_of(self.judge, rows)

    def grade(self, replies: Sequence[Reply]) -> list[Grade]:
        for obstacle in self.obstacles(Path()):
            raise InputError(obstacle)
        return super().grade(replies)

    def judge(self, row: Row, completion: str) -> Grade:
        validator = _validator(self._schema_text(row))
        reply = without_thinking(completion)
        try:
            value = _strict_json(fenced[1] if (fenced := _FENCED.fullmatch(reply)) else reply)
        except ValueError:
            return UNREADABLE
        _deadline.set(time.thread_time() + self.timeout)
        try:
            return CORRECT if validator.is_valid(value) else WRONG
        except TimeoutError:
            raise TimeoutError(f"validation took over {self.timeout:g} s") from None

    def _schema_text(self, row: Row) -> str:
        if isinstance(self.schema, Path):
            return _read(self.schema)
        schema = self.schema if self.column is None else row[self.column]
        return schema if isinstance(schema, str) else json.dumps(schema)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _strict_json(text: str) -> Any:
    real, whole = partial(_finite, float), partial(_finite, int)
    try:
        value = json.loads(text, object_pairs_hook=_unrepeated, parse_constant=real, parse_float=real, parse_int=whole)
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    level = [value]
    for _ in range(_DEEPEST):
        nests = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for nest in nests for item in nest]):
            return value
    raise ValueError("it nests too deeply")


def _finite(kind: Callable[[str], float], text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError("a number is not finite")
    return kind(text)


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


@lru_cache(maxsize=10_000)
def _validator(text: str) -> Validator:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.jsonschema import specification_with

    try:
        schema = _strict_json(text)
    except ValueError as error:
        raise GoldError(f"the schema is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise GoldError(f"the schema {brief(schema)} is not a mapping")
    # Left in, `$schema` would bring back the untimed validator at a reference to the root.
    draft = validator_for({"$schema": str(schema.pop("$schema", ""))}, default=Draft202012Validator)
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        raise GoldError(f"the schema is invalid at {error.json_path}: {error.message[:100]}") from None
    if schema and schema.keys().isdisjoint(draft.VALIDATORS):
        raise GoldError(f"none of the schema's keys {brief(list(schema))} is a constraint, so any JSON would pass")
    offline: Registry[Any] = Registry()  # The default registry fetches what it lacks.
    root = specification_with(draft.META_SCHEMA["$schema"]).create_resource(schema)
    _check_references(root, offline.resolver_with_root(root))
    return _timed(draft)(schema, registry=offline)


def _check_references(resource: Any, resolver: Any) -> None:
    """The validator alone would meet a broken reference only on the replies that lead it there."""
    from referencing.exceptions import Unresolvable

    keywords = resource.contents if isinstance(resource.contents, dict) else {}
    for reference in filter(None, map(keywords.get, ("$ref", "$dynamicRef"))):
        try:
            target = resolver.lookup(reference).contents
        except (Unresolvable, ValueError):
            raise GoldError(f"the schema refers to {brief(reference)}, which it does not hold") from None
        if target is keywords:
            raise GoldError(f"the schema's reference {brief(reference)} leads only to itself")
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))


@cache
def _timed(draft: type[Validator]) -> type[Validator]:
    """A pattern, or a choice that recurses, can take time exponential in the reply."""
    from jsonschema.validators import extend

    keywords = {**draft.VALIDATORS, "pattern": _pattern}
    timed: type[Validator] = extend(draft, {name: partial(_in_time, check) for name, check in keywords.items()})  # type: ignore[no-untyped-call]
    return timed


def _in_time(check: Callable[..., Any], *arguments: Any) -> Any:
    _seconds_left()
    return check(*arguments)


def _pattern(validator: Validator, pattern: str, value: Any, schema: Any) -> Iterator[Exception]:
    import regex
    from jsonschema import ValidationError

    if isinstance(value, str) and not regex.search(pattern, value, timeout=_seconds_left()):
        yield ValidationError("no match")


def _seconds_left() -> float:
    if (seconds := _deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return seconds

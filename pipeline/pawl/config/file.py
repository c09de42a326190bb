"""Reads a pipeline file, and applies `--set` to it."""

from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from pawl.errors import InputError, unknown

MAX_BYTES = 256 * 1024
MAX_NESTING = 32
MAX_VALUES = 20_000
MAX_CHARACTERS = 1_000_000
"""This and `MAX_VALUES` hold with every alias written out."""


def read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def override(document: Any, assignment: str) -> Any:
    """Apply `stages.sft.lr=1e-5`. A stage is named by its name or its index."""
    keys, equals, text = assignment.partition("=")
    if not equals or not keys:
        raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as stages.sft.lr=1e-5.")
    try:
        value = parse(text.encode(), "the value")
        return _replaced(document, keys.split("."), value, "path" if keys.startswith("data.") else "uses")
    except InputError as error:
        raise InputError(f"--set {keys}: {error}") from None


def entry_name(item: Any) -> str:
    return str(item.get("name", item.get("uses", "repeat")) if isinstance(item, dict) else item)


def _group_of(item: Any) -> list[Any]:
    return (
        item["stages"] if isinstance(item, dict) and "repeat" in item and isinstance(item.get("stages"), list) else []
    )


def parse(content: bytes, source: str) -> Any:
    """YAML 1.2, where 2e-5 is a number, `no` is text, and a repeated key is an error."""
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{source} is larger than {MAX_BYTES // 1024} KiB. Keep data and templates in their own files."
        )
    try:
        _check_extent(YAML(typ="safe", pure=True).compose(content), source)
        return YAML(typ="safe", pure=True).load(content)
    except RecursionError:
        raise _too_deep(source) from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{source}{place}: not valid YAML: {getattr(error, 'problem', None) or error}.") from None


def _check_extent(root: Node | None, source: str) -> None:
    """Before values are built, since a few lines of aliases can stand for billions of them."""
    waiting, values, characters = [(root, 0)] if root else [], 1, 0
    while waiting:
        node, depth = waiting.pop()
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        elif depth >= MAX_NESTING:
            raise _too_deep(f"{source}, line {node.start_mark.line + 1},")
        else:
            children = list(chain(*node.value)) if isinstance(node, MappingNode) else node.value
            values += len(children)
            waiting += [(child, depth + 1) for child in children]
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            raise InputError(
                f"{source} has more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters with its aliases "
                "written out. Use fewer."
            )


def _too_deep(source: str) -> InputError:
    return InputError(f"{source} is nested more than {MAX_NESTING} levels deep, or an alias holds itself. Flatten it.")


def _replaced(node: Any, keys: list[str], value: Any, bare_key: str) -> Any:
    """A copy, since a YAML alias may share the node. A bare string stands for `{bare_key: string}`."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(node, list):
        names = list(map(entry_name, node))
        places = {str(index): index for index in range(len(node))} | {name: names.index(name) for name in names}
        members = {entry_name(each): index for index, item in enumerate(node) for each in _group_of(item)}
        if key in members and key not in places:
            return _replaced(node, [str(members[key]), "stages", *keys], value, bare_key)
        if key not in places:
            raise InputError(unknown("entry", key, [*places, *members]))
        return [
            _replaced(item, rest, value, bare_key) if index == places[key] else item for index, item in enumerate(node)
        ]
    node = {bare_key: node} if isinstance(node, str) else node or {}
    if not isinstance(node, dict):
        raise InputError(f'there is no "{key}" in the single value {node!r}.')
    return {**node, key: _replaced(node.get(key), rest, value, bare_key)}

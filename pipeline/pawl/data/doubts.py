"""Columns that the model may need and would not be shown. Guessing either way could be silently wrong."""

from collections.abc import Mapping, Sequence
from typing import Any

from pawl.data.columns import BEFORE_PROMPT, PICTURES, Shape, cell
from pawl.data.readers.text import folded
from pawl.data.rows import Message
from pawl.errors import InputError


def refuse_doubts(record: Mapping[str, Any], shape: Shape, prompt: Sequence[Message]) -> None:
    """Raises `InputError` with the mapping for each reading, unless the prompt holds their text already."""
    shown = " ".join(turn["content"] for turn in prompt)
    unshown = [column for column in shape.doubtful if not _is_within(cell(record, column), shown)]
    role = next((role for role in ("text", "messages") if role in shape.roles), "prompt")
    own = shape.prompt if role == "prompt" else [shape.roles[role]]
    if not unshown or not own:  # That there is no prompt is the greater fault.
        return
    first, leave_out = unshown[0], f"`{role}: {_as_yaml(own)}` to leave it out"
    if pictures := [column for column in unshown if folded(column) in PICTURES]:
        raise InputError(f"it has `{pictures[0]}`, and Pawl trains on text alone. Say {leave_out}.")
    if role == "text":
        raise InputError(f"`{first}` may be the reply. Say `prompt: {own[0]}, response: {first}`, or {leave_out}.")
    before = [column for column in unshown if folded(column) in BEFORE_PROMPT]
    joined = _as_yaml([*before, *own, *(column for column in unshown if column not in before)])
    raise InputError(f"`{first}` may belong in the prompt. Say `prompt: {joined}` to show it, or {leave_out}.")


def _as_yaml(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"[{', '.join(names)}]"


def _is_within(value: Any, text: str) -> bool:
    if isinstance(value, Mapping):
        return _is_within(value.get("text", value.get("content", list(value.values()))), text)
    if isinstance(value, list):
        return all(_is_within(item, text) for item in value)
    return value is None or str(value).strip() in text

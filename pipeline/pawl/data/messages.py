"""Turns, tool calls and tools, from the ways in which people write them to the one that chat templates read."""

import json
import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from pawl.data.rows import Message
from pawl.errors import InputError, unknown

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
WEIGHT_KEYS = ("weight", "loss_weight", "loss_mask", "loss", "train")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_TRANSCRIPT_ROLE = re.compile(r"\n\n(Human|Assistant): ?")


def read_messages(value: Any) -> list[Message]:
    turns = _parsed(value, "the conversation")
    turns = [turns] if isinstance(turns, Mapping) else turns
    if not isinstance(turns, list) or not turns or not all(isinstance(turn, Mapping) for turn in turns):
        raise InputError("a conversation must be a list of turns, each with `role` and `content`.")
    messages: list[dict[str, Any]] = []
    for number, turn in enumerate(turns, 1):
        try:
            messages.append(_message({key: value for key, value in turn.items() if value is not None}))
        except InputError as error:
            raise InputError(f"turn {number}: {error}") from None
    _number_calls(messages)
    return list(messages)


def as_turns(value: Any) -> list[Message] | None:
    """The turns that a cell holds, as a list or as its JSON text. `None` if it is plain text or a number."""
    if isinstance(value, list | Mapping):
        return read_messages(value)
    if isinstance(value, str) and re.match(r"""\s*\[\s*\{\s*["'](role|content|from)["']\s*:""", value):
        return read_messages(value)
    return None


def read_transcript(text: str) -> list[Message] | None:
    """The turns of "\\n\\nHuman: ... \\n\\nAssistant: ...", in which some preference data is written."""
    before, *parts = _TRANSCRIPT_ROLE.split(text)
    turns = [{"role": role, "content": said} for role, said in zip(parts[::2], parts[1::2], strict=True)]
    return None if before or not turns else read_messages(turns)


def read_tools(value: Any) -> list[dict[str, Any]]:
    tools = _parsed(value, "`tools`")
    tools = [_parsed(tool, "a tool") for tool in (tools if isinstance(tools, list) else [tools])]
    return [{"type": "function", "function": _function(tool, "tool")} for tool in tools]


def _message(turn: Mapping[str, Any]) -> dict[str, Any]:
    if "role" not in turn and "from" not in turn:
        keys = ", ".join(map(str, turn))[:80]
        raise InputError(f"expected text, or a turn with `role` and `content`, and not an object with the keys {keys}.")
    speaker = str(turn.get("role", turn.get("from", ""))).strip().lower()
    if speaker not in ROLES:
        raise InputError(unknown("role", speaker, ROLES))
    said = turn.get("content", turn.get("value"))
    parts = _parts({"type": "tool_call", "value": said} if speaker == "function_call" else said, ROLES[speaker])
    message: dict[str, Any] = {"role": ROLES[speaker], "content": "".join(parts["text"])}
    message |= {key: turn[key] for key in ("name", "tool_call_id") if key in turn}
    if message["role"] != "assistant":
        if said is None or parts["tool_call"] or parts["reasoning"] or turn.get("tool_calls"):
            raise InputError(f"a turn of the {message['role']} must hold text as its `content`, and nothing else.")
        return message

    reasoning = [*(turn[key] for key in REASONING_KEYS if turn.get(key)), *parts["reasoning"]]
    if reasoning:
        message["reasoning_content"] = _text(reasoning[0], "the reasoning")
    written = [*parts["tool_call"], *(turn[key] for key in ("tool_calls", "function_call") if turn.get(key))]
    if calls := [call for each in written for call in _calls(each)]:
        message["tool_calls"] = calls
    message["content"] = message["content"] or _text(turn.get("refusal", ""), "`refusal`")
    weight = next((turn[key] for key in WEIGHT_KEYS if key in turn), 1)
    if weight not in (0, 1):
        raise InputError(f"a weight is 1 to learn the turn or 0 to keep it as context, not {weight!r}.")
    if weight and not (message["content"].strip() or calls or reasoning):
        raise InputError("the assistant says nothing. Fill it in, or give the turn a `weight` of 0.")
    return message if weight else message | {"weight": 0}


def _parts(said: Any, role: str) -> dict[str, list[Any]]:
    parts: dict[str, list[Any]] = {"text": [], "reasoning": [], "tool_call": []}
    listed = said if isinstance(said, list) else [] if said is None else [said]
    if role == "tool" and not (listed and all(map(_is_text_part, listed))) and isinstance(said, list | Mapping):
        listed = [json.dumps(said, ensure_ascii=False)]  # A result that is an object, and not its text.
    for part in listed:
        part = part if isinstance(part, Mapping) else {"text": part}
        kind = str(part.get("type", "text"))
        kind = {"input_text": "text", "output_text": "text", "refusal": "text", "thinking": "reasoning"}.get(kind, kind)
        if kind not in parts:
            raise InputError(f'a content part of type "{kind}" is not text, and Pawl trains on text. Remove it.')
        value = next((part[key] for key in ("text", "value", "refusal", "thinking") if key in part), None)
        parts[kind].append(value if kind == "tool_call" else _text(value, "`content`"))
    return parts


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "text"


def _text(value: object, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"{what} must be text, not {repr(value)[:60]}.")
    return str(value)


def _calls(written: Any) -> list[dict[str, Any]]:
    parsed, calls = _parsed(written, "a tool call"), []
    for call in parsed if isinstance(parsed, list) else [parsed]:
        function = _function(call, "tool call")
        # Parsed, since most templates would write a string as JSON again, and the model would learn the escapes.
        arguments = _parsed(function.get("arguments", function.get("parameters")) or {}, "`arguments`")
        if not isinstance(arguments, Mapping):
            raise InputError(f"the `arguments` of {function['name']} must be an object, not {repr(arguments)[:60]}.")
        function = {"name": function["name"], "arguments": arguments}
        calls.append({"id": call.get("id"), "type": "function", "function": function})
    return calls


def _function(wrapped: Any, what: str) -> Mapping[str, Any]:
    function = wrapped.get("function", wrapped) if isinstance(wrapped, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InputError(f"a {what} must be an object with a `name`, not {repr(wrapped)[:60]}.")
    return function


def _number_calls(messages: Sequence[dict[str, Any]]) -> None:
    """Some templates demand ids, of nine characters. Results without one answer the calls in order."""
    count, waiting = 0, deque[str]()
    for message in messages:
        if "tool_calls" in message:
            waiting.clear()
        for call in message.get("tool_calls", ()):
            count += 1
            call["id"] = call["id"] or f"call{count:05}"
            waiting.append(call["id"])
        if message["role"] == "tool" and waiting:
            message.setdefault("tool_call_id", waiting.popleft())


def _parsed(value: Any, what: str) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise InputError(f"{what} must be JSON, not {value[:60]!r}.") from None

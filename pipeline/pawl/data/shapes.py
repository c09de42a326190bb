"""From a record of any known shape to a row."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from os.path import commonprefix
from string import ascii_uppercase
from typing import Any

from pawl.data.columns import Shape, cell
from pawl.data.messages import as_turns, read_messages, read_tools, read_transcript
from pawl.data.rows import TYPED_ANSWER, Message, as_context, is_learnt, prompt_messages
from pawl.errors import InputError

Prompt = str | list[Message]
_OWN_NAMES = ("prompt", "response", "answer", "messages", "tools")


def to_row(record: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
    """The row has no `prompt` if the record has none."""
    _refuse_unshown(record, shape)
    given = {role: value for role, column in shape.roles.items() if (value := cell(record, column)) is not None}
    row = {column: value for column, value in record.items() if column not in _OWN_NAMES}
    if "answer" in given:
        structured = isinstance(given["answer"], list | Mapping)
        row["answer"] = given["answer"] if structured else _text(given["answer"], "answer")
        if shape.roles["answer"] == "answer" and isinstance(given["answer"], int | float):
            row[TYPED_ANSWER] = given["answer"]
        if not structured and not {"response", "messages", "chosen"} & set(shape.roles):
            given["response"] = row["answer"]
    if "tools" in given and (tools := read_tools(given["tools"])):
        row["tools"] = tools
    if "text" in given:
        row["text"] = _text(given["text"], "text")

    prompt = read_messages(given["messages"]) if "messages" in given else _prompt(record, shape)
    reply = given.get("response")
    if "chosen" in given and "rejected" in given:
        prompt, row["chosen"], row["rejected"] = _pair(prompt, given["chosen"], given["rejected"])
        reply = row["chosen"] if reply is None else reply
    if prompt is None:
        return row
    if "system" in given:
        prompt = _with_system(prompt, _text(given["system"], "system"))
    if "messages" in given and not isinstance(prompt, str) and (reply is None or prompt[-1]["role"] == "assistant"):
        return row | _from_conversation(prompt)
    return row | _from_exchange(prompt, reply)


def _refuse_unshown(record: Mapping[str, Any], shape: Shape) -> None:
    for column in shape.unshown:
        if cell(record, column) is None:
            continue
        role, name = ("prompt", shape.prompt[0]) if shape.prompt else ("messages", shape.roles.get("messages"))
        if column.lower().startswith("image"):
            raise InputError(f"Pawl trains on text alone. To leave `{column}` out, say `{role}: {name}`.")
        order = [name, column] if column.lower() in ("choices", "options") else [column, name]
        raise InputError(
            f"`{column}` may belong in the prompt. Say `prompt: [{order[0]}, {order[1]}]` to show it, "
            f"or `prompt: {name}` to leave it out."
        )


def _text(value: object, role: str) -> str:
    if not isinstance(value, str | int | float | Decimal):
        raise InputError(f"`{role}` must be text or a number, not {repr(value)[:60]}. Name another column.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _prompt(record: Mapping[str, Any], shape: Shape) -> Prompt | None:
    values = [value for column in shape.prompt if (value := cell(record, column)) is not None]
    if not values:
        return None
    if len(shape.prompt) == 1 and (turns := as_turns(values[0])):
        return turns
    text = "\n\n".join(map(_paragraph, values))
    if (history := cell(record, shape.history)) is None:
        return text
    if not (isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history)):
        raise InputError("`history` must be a list of [prompt, response] pairs.")
    said = [*(each for pair in history for each in pair), text]
    return read_messages([{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(said)])


def _paragraph(value: Any) -> str:
    """A list is one of choices, each on a line after its letter."""
    options = value.get("text", value) if isinstance(value, Mapping) else value
    if not isinstance(options, list) or len(options) > len(ascii_uppercase):
        return _text(value, "prompt")
    return "\n".join(
        f"{label}. {_text(option, 'prompt')}" for label, option in zip(ascii_uppercase, options, strict=False)
    )


def _with_system(prompt: Prompt, system: str) -> list[Message]:
    messages = prompt_messages({"prompt": prompt})
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": system}, *messages]
    if messages[0]["content"].strip() != system.strip():
        raise InputError("the row has a system column and another system turn. Remove one.")
    return messages


def _pair(prompt: Prompt | None, *sides: Any) -> tuple[Prompt | None, list[Message], list[Message]]:
    """The shared prompt, and the two ways in which it goes on."""
    chosen, rejected = (
        as_turns(side) or read_transcript(text := _text(side, "chosen")) or [{"role": "assistant", "content": text}]
        for side in sides
    )
    if chosen[0]["role"] == rejected[0]["role"] == "assistant":
        return prompt, chosen, rejected
    shared = len(commonprefix([list(map(repr, side[:-1])) for side in (chosen, rejected)]))  # noqa: RUF071
    if not shared or {chosen[shared]["role"], rejected[shared]["role"]} != {"assistant"}:
        raise InputError("the chosen and the rejected conversation must be the same up to an assistant's turn.")
    return chosen[:shared], chosen[shared:], rejected[shared:]


def _from_exchange(prompt: Prompt, reply: Any) -> dict[str, Any]:
    if not isinstance(prompt, str) and prompt[-1]["role"] == "assistant":
        raise InputError("the prompt ends with an assistant turn. Name the column with `messages:` to learn that turn.")
    if reply is None:
        return {"prompt": prompt}
    # A reply that is text stays text, even if it reads like turns.
    if not isinstance(reply, list | Mapping):
        return {"prompt": prompt, "response": _text(reply, "response")}
    turns = read_messages(reply)
    if turns[0]["role"] != "assistant":
        raise InputError("the response must start with an assistant turn. Name a whole conversation with `messages:`.")
    messages = [*as_context(prompt_messages({"prompt": prompt})), *turns]
    return _from_conversation(messages) | {"prompt": prompt}


def _from_conversation(turns: Sequence[Message]) -> dict[str, Any]:
    # An opening greeting answers nothing, so no served prompt leads to it.
    messages = [*as_context(turns[:1]), *turns[1:]]
    last = messages[-1]
    if last["role"] != "assistant":
        return {"messages": messages, "prompt": messages}
    if len(messages) == 1:
        raise InputError("the conversation holds only the assistant's turn. Put a user or system turn first.")
    response = {"response": last["content"]} if is_learnt(last) and last["content"].strip() else {}
    return {"messages": messages, "prompt": messages[:-1], **response}

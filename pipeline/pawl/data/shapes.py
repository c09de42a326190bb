"""From a record of any known shape to a row."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from os.path import commonprefix
from string import ascii_uppercase
from typing import Any

from pawl.data.columns import Shape, cell
from pawl.data.doubts import refuse_doubts
from pawl.data.messages import as_turns, read_messages, read_tools, read_transcript
from pawl.data.rows import TYPED_ANSWER, Message, as_context, is_learnt, prompt_messages
from pawl.errors import InputError

Prompt = str | list[Message]
DROP_ADVICE = "Or set `drop_bad_rows: true` on the data."
_PAIR = ("user", "assistant")
_OWN_NAMES = ("prompt", "response", "answer", "messages", "tools")


def to_row(record: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
    """The row has no `prompt` if the record has none."""
    given = {role: value for role, column in shape.roles.items() if (value := cell(record, column)) is not None}
    row = {column: value for column, value in record.items() if column not in _OWN_NAMES} | _side_columns(given)
    prompt = read_messages(given["messages"]) if "messages" in given else _prompt(record, shape, given.get("history"))
    if shape.doubtful:
        refuse_doubts(record, shape, prompt_messages({"prompt": prompt or ""}))
    reply, overrules = _reply(record, shape, given), shape.reply_is_named
    if "chosen" in given and "rejected" in given:
        prompt, row["chosen"], row["rejected"] = _pair(prompt, given["chosen"], given["rejected"])
        reply, overrules = reply if shape.reply_is_named else row["chosen"], True
    if prompt is None:
        return row
    if "system" in given:
        prompt = _with_system(prompt, _text(given["system"], "system"))
    if "messages" in given and not isinstance(prompt, str):
        has_reply = prompt[-1]["role"] == "assistant"
        if not overrules and (has_reply or reply is None):
            return row | _from_conversation(prompt)
        prompt = prompt[:-1] if has_reply and len(prompt) > 1 else prompt
    return row | _from_exchange(prompt, reply)


def _side_columns(given: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if (answer := given.get("answer")) is not None:
        found["answer"] = answer if isinstance(answer, list | Mapping) else _text(answer, "answer")
        found |= {TYPED_ANSWER: answer} if isinstance(answer, int | float) else {}
    if "tools" in given and (tools := read_tools(given["tools"])):
        found["tools"] = tools
    if "text" in given:
        found["text"] = _text(given["text"], "text")
    return found


def _reply(record: Mapping[str, Any], shape: Shape, given: Mapping[str, Any]) -> Any:
    if "response" in shape.roles:
        if given.get("label") is False and not shape.reply_is_named:
            raise InputError(f"`label` marks this reply as one to avoid. Remove the row. {DROP_ADVICE}")
        return given.get("response")
    answer = given.get("answer")
    is_index = str(answer).isdigit() and any(isinstance(record.get(name), list) for name in ("choices", "options"))
    return None if "messages" in shape.roles or is_index or isinstance(answer, list | Mapping) else answer


def _text(value: object, role: str) -> str:
    if not isinstance(value, str | int | float | Decimal):
        raise InputError(f"`{role}` must be text or a number, not {repr(value)[:60]}. Name another column.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _prompt(record: Mapping[str, Any], shape: Shape, history: Any) -> Prompt | None:
    values = {column: value for column in shape.prompt if (value := cell(record, column)) is not None}
    if not values:
        return None
    if len(shape.prompt) == 1 and (turns := as_turns(*values.values())):
        return turns
    text = "\n\n".join(_paragraph(column, value, len(shape.prompt) > 1) for column, value in values.items())
    if not isinstance(history, list):
        return text
    if all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        history = [{"role": r, "content": said} for pair in history for r, said in zip(_PAIR, pair, strict=True)]
    return read_messages([*history, {"role": "user", "content": text}])


def _paragraph(column: str, value: Any, joined: bool) -> str:
    """A list is one of choices, each on a line after its letter. So is a column that a letter names."""
    options = value.get("text", value) if isinstance(value, Mapping) else value
    if isinstance(options, list) and len(options) <= len(ascii_uppercase):
        lettered = zip(ascii_uppercase, options, strict=False)
        return "\n".join(f"{letter}. {_text(option, 'prompt')}" for letter, option in lettered)
    is_option = joined and len(column) == 1 and column.upper() in "ABCDEFGHIJ"
    return (f"{column.upper()}. " if is_option else "") + _text(value, "prompt")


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
    # After a prompt that is text, a reply that is text stays so even if it reads like turns.
    turns = None if isinstance(prompt, str) and isinstance(reply, str) else as_turns(reply)
    if turns is None:
        return {"prompt": prompt, "response": _text(reply, "response")}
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

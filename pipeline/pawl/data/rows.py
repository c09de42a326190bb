"""A row holds all of its source's columns, and Pawl's names for those that it reads."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

Message = Mapping[str, Any]
"""`role` and `content` are text. An assistant's may have `reasoning_content`, `tool_calls` and a `weight` of 0."""
Row = Mapping[str, Any]
"""`prompt` is text or a list of messages, and `response` is text. Plain `text` has neither."""

Form = Literal["prompts", "conversations", "pairs"]
"""What is rendered of a row."""

SIDES = ("chosen", "rejected")
SOURCE = "pawl_source"
"""The column that names the entry of `data` which a row came from."""
TYPED_ANSWER = "pawl_typed_answer"
"""Keeps a gold answer that the file has as a number or a boolean."""


def prompt_messages(row: Row) -> list[Message]:
    prompt = row["prompt"]
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)


def conversation(row: Row) -> list[Message]:
    """The whole exchange. Assistant turns inside a `prompt` are context, and so get a weight of 0."""
    if "messages" in row:
        return list(row["messages"])
    reply = [{"role": "assistant", "content": row["response"]}] if "response" in row else []
    return [*as_context(prompt_messages(row)), *reply]


def sides(row: Row) -> list[Row]:
    """A preference pair as two conversations, the chosen one first."""
    return [{**row, "messages": [*as_context(prompt_messages(row)), *row[side]]} for side in SIDES]


def as_context(messages: Sequence[Message]) -> list[Message]:
    return [{**message, "weight": 0} if message["role"] == "assistant" else message for message in messages]


def is_learnt(message: Message) -> bool:
    return bool(message["role"] == "assistant" and message.get("weight", 1))


def has_lesson(row: Row) -> bool:
    """Whether supervised training finds anything to learn in it."""
    return "prompt" not in row or any(map(is_learnt, conversation(row)))

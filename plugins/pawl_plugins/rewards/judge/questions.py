"""What is put to a judge. Judged text is escaped, so that it cannot pass for the frame around it."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pawl import Grade

Question = tuple[str, ...]
"""The turns of a conversation: the user's, and for a guard the assistant's too."""

# An endpoint does not tell its special tokens, so these are the shapes that they commonly take.
_CONTROL_TOKENS = (
    r"<[|\uff5c]",
    r"<\w+\|>",
    r"</?(?:s|bos|eos|think|tool_call|tool_response|(?:start|end)_of_\w+)>",
    r"\[/?(?:INST|SYSTEM_PROMPT|TOOL_\w+)\]",
    r"<</?SYS>>",
)


@dataclass(frozen=True)
class Respondent:
    """A started judge."""

    ask: Callable[[Sequence[Question]], list[str | Grade]]
    """For each question, the whole answer, or a grade that says why there is none."""
    special_tokens: Sequence[str] = ()


def messages(question: Question) -> list[dict[str, str]]:
    return [{"role": role, "content": text} for role, text in zip(("user", "assistant"), question, strict=False)]


def column_text(value: object) -> str:
    """A column as the judge reads it. Several messages become JSON, which keeps roles and tool calls."""
    match value:
        case str(text) | [{"role": "user", "content": str(text)}]:
            return text
        case _:
            return json.dumps(value, ensure_ascii=False, default=str)


def escaper(patterns: Iterable[str]) -> Callable[[str], str]:
    """Breaks each match, and each control token, by writing its first character as an HTML entity."""
    first_character = re.compile(f"(?={'|'.join((*_CONTROL_TOKENS, *patterns))}).", re.IGNORECASE)
    return lambda text: first_character.sub(lambda found: f"&#{ord(found[0])};", text)


CUT_OFF = Grade(None, "ungraded", "the judge was cut off; raise its `max_tokens`")
TOO_LONG = Grade(None, "ungraded", "the text is too long for the judge's context")

"""Which column means what: by the user's mapping, else by the names that data sets commonly use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import Field

from pawl.components.options import Options
from pawl.data.readers.text import folded
from pawl.errors import InputError

NAMES = {
    "prompt": [["prompt"], ["question", "problem", "instruction", "query"], ["input"], ["text"]],
    "response": [["response"], ["completion", "output"], ["solution"]],
    "answer": [["answer"], ["ground_truth", "final_answer", "expected_answer", "answerkey", "target"], ["solution"]],
    "messages": [["messages"], ["conversations", "conversation"]],
    "chosen": [["chosen"], ["chosen_messages", "chosen_response", "response_chosen"]],
    "rejected": [["rejected"], ["rejected_messages", "rejected_response", "response_rejected"]],
    "system": [["system"], ["system_prompt"]],
    "tools": [["tools"], ["functions"]],
}
"""For each role, ranks of names. The first rank with a match decides, and two matches in it are ambiguous."""
_KNOWN = {name for ranks in NAMES.values() for rank in ranks for name in rank}
ALPACA_INPUTS = ("input", "context")
BEFORE_PROMPT = ("context", "passage", "article", "story", "history")
AFTER_PROMPT = ("input", "question", "instruction", "choices", "options", "endings", *"abcde")
"""With `BEFORE_PROMPT`, columns without which a prompt may make no sense."""
BESIDE_TEXT = ("code", "summary", "highlights", "translation")
"""Columns that make `text` a prompt, and no document."""
PICTURES = ("image", "images")


@dataclass(frozen=True)
class Shape:
    """The columns of one kind of record."""

    roles: Mapping[str, str]
    prompt: Sequence[str]
    """Joined by blank lines."""
    reply_is_named: bool
    doubtful: Sequence[str]
    """Columns that the model may need, which no mapping has said to show or to leave out."""

    def lenient(self) -> "Shape":
        """For rows that no model will be shown."""
        return replace(self, doubtful=())


class Columns(Options):
    prompt: str | tuple[str, ...] | None = Field(None, min_length=1)
    """Several are joined by blank lines."""
    response: str | None = None
    answer: str | None = None
    messages: str | None = None
    chosen: str | None = None
    rejected: str | None = None
    system: str | None = None
    tools: str | None = None
    text: str | None = None
    """A document to learn whole."""

    @cached_property
    def named(self) -> list[str]:
        given = [getattr(self, role) for role in (*NAMES, "text")]
        return [name for each in given if each for name in ([each] if isinstance(each, str) else each)]

    def is_column(self, cell: str) -> bool:
        """Whether a cell could name a column that Pawl reads."""
        return folded(cell) in _KNOWN or folded(cell) in map(folded, self.named)

    def shape(self, columns: Sequence[str]) -> Shape:
        # Exact names win over those that differ by case or spaces.
        own = {folded(column): column for column in columns} | {column: column for column in columns}
        roles = self._roles(own)
        found = roles.pop("prompt", None)
        given = [self.prompt] if isinstance(self.prompt, str) else self.prompt
        prompt = [_column(name, own) for name in given] if given else [found] if found else []
        if found and not given and folded(found) == "instruction":
            prompt += [own[name] for name in ALPACA_INPUTS if name in own and own[name] not in roles.values()]
        doubts: Sequence[str] = ()
        if not (self.prompt or self.messages or self.text):
            doubts = BESIDE_TEXT if "text" in roles else () if "messages" in roles else BEFORE_PROMPT + AFTER_PROMPT
            doubts = [name for name in (*doubts, *PICTURES) if len(name) > 1 or {"a", "b", "c"} <= own.keys()]
        used = {*prompt, *roles.values()} - {roles.get("history")}
        doubtful = [own[name] for name in dict.fromkeys(doubts) if name in own and own[name] not in used]
        return Shape(roles, prompt, bool(self.response), doubtful)

    def _roles(self, own: Mapping[str, str]) -> dict[str, str]:
        if self.text:
            return {"text": _column(self.text, own)}
        taken = {_column(name, own) for name in self.named}
        roles = {}
        for role, ranks in NAMES.items():
            if isinstance(given := getattr(self, role), str):
                roles[role] = _column(given, own)
            elif not given and (found := _recognised(role, ranks, own, set() if role == "answer" else taken)):
                roles[role] = found
        if self.prompt and not self.messages:
            roles.pop("messages", None)
        if "answer" not in roles and "reward_model" in own:
            roles["answer"] = "reward_model.ground_truth"
        if ("chosen" in roles) != ("rejected" in roles):
            roles = {role: column for role, column in roles.items() if role not in ("chosen", "rejected")}
        if not self.prompt and folded(roles.get("prompt", "")) == "text" and not {"response", "answer"} & set(roles):
            roles["text"] = roles.pop("prompt")
        return roles | {role: own[role] for role in ("history", "label") if role in own and own[role] not in taken}


def _column(name: str, own: Mapping[str, str]) -> str:
    return own.get(name) or own.get(folded(name), name)


def _recognised(role: str, ranks: list[list[str]], own: Mapping[str, str], taken: set[str]) -> str | None:
    for rank in ranks:
        # A column with the role's own name keeps that role, even if the mapping gives it another too.
        found = [own[name] for name in rank if name in own and (name == role or own[name] not in taken)]
        if len(found) > 1:
            raise InputError(f"both `{found[0]}` and `{found[1]}` could be the {role}. Choose one with `{role}:`.")
        if found:
            return found[0]
    return None


def cell(record: Mapping[str, Any], column: str | None) -> Any:
    """The value of a column, or of `column.key` inside it. `None` if it is absent or blank."""
    value: Any = record.get(column) if column else None
    if value is None and column and "." in column:
        value = record
        for key in column.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
    blank = not value.strip() if isinstance(value, str) else value != value or value == []  # NaN is pandas' blank.
    return None if blank else value

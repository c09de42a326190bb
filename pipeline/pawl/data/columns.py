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
CONTEXT = ("input", "context", "passage", "choices", "options")
"""Columns without which a question may make no sense."""


@dataclass(frozen=True)
class Shape:
    """The columns of one kind of record."""

    roles: Mapping[str, str]
    prompt: Sequence[str]
    """Joined by blank lines."""
    history: str | None
    unshown: Sequence[str]
    """Columns that may or may not belong in the prompt."""

    def lenient(self) -> "Shape":
        """For rows that no model will be shown."""
        return replace(self, unshown=())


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

    @cached_property
    def named(self) -> list[str]:
        given = [getattr(self, role) for role in NAMES]
        return [name for each in given if each for name in ([each] if isinstance(each, str) else each)]

    def is_column(self, cell: str) -> bool:
        """Whether a cell could name a column that Pawl reads."""
        return folded(cell) in _KNOWN or folded(cell) in map(folded, self.named)

    def shape(self, columns: Sequence[str]) -> Shape:
        # Exact names win over those that differ by case or spaces.
        own = {folded(column): column for column in columns} | {column: column for column in columns}
        taken = {own.get(folded(name)) for name in self.named}
        roles = {}
        for role, ranks in NAMES.items():
            if isinstance(given := getattr(self, role), str):
                roles[role] = own.get(given) or own.get(folded(given), given)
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

        prompt = [roles.pop("prompt")] if "prompt" in roles else []
        if isinstance(self.prompt, tuple):
            prompt = [own.get(name) or own.get(folded(name), name) for name in self.prompt]
        unshown = [] if self.prompt or self.messages else [own[name] for name in ("image", "images") if name in own]
        context = [own[name] for name in CONTEXT if name in own and own[name] not in (*prompt, *taken)]
        first = folded(prompt[0]) if prompt and not self.prompt and "messages" not in roles else "prompt"
        if first == "instruction":
            prompt += context
        elif first != "prompt":
            unshown += context
        return Shape(roles, prompt, own.get("history") if first == "instruction" else None, unshown)


def _recognised(role: str, ranks: list[list[str]], own: Mapping[str, str], taken: set[str | None]) -> str | None:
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

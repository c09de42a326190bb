"""Rewards for the shape of a completion."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from pydantic import Field, field_validator, model_validator

from pawl import Grade, Name, Row
from pawl_plugins.rewards.exact import Exact
from pawl_plugins.rewards.rule import CORRECT, UNREADABLE, WRONG, Rule, gold_texts, normal
from pawl_plugins.rewards.thinking import without_thinking

if TYPE_CHECKING:
    import regex


class Regex(Exact):
    """1 if the reply holds a match and, where the pattern has a group, that captures the row's `answer`."""

    uses = "regex"
    packages = ("regex",)

    pattern: str = Field(min_length=1)
    """Searched for anywhere in the reply. It may have one capture group."""
    timeout: float = Field(default=1.0, ge=0.01, le=3600)
    """Seconds for one reply. Past them, grading has failed."""

    @field_validator("pattern")
    @classmethod
    def _check_pattern(cls, pattern: str) -> str:
        import regex

        try:
            groups = regex.compile(pattern).groups
        except regex.error as error:
            raise ValueError(f"this is no regular expression: {error}.") from None
        if groups > 1:
            raise ValueError(f"{groups} groups capture, and only the answer's may. Write the others as (?:...).")
        return pattern

    def columns(self) -> Collection[str]:
        return ("answer",) if self._compiled().groups else ()

    def judge(self, row: Row, completion: str) -> Grade:
        pattern = self._compiled()
        golds = gold_texts(row) if pattern.groups else None
        if not (reply := without_thinking(completion)):
            return UNREADABLE
        matches = pattern.finditer(reply, timeout=self.timeout)
        try:
            if golds is None:
                return CORRECT if any(matches) else WRONG
            return self._compare(golds, [capture for match in matches for capture in match.captures(1)])
        except TimeoutError:
            raise TimeoutError(f"the pattern took over {self.timeout:g} s") from None

    def answer(self, row: Row, completion: str) -> str | None:
        with suppress(TimeoutError):
            matches = self._compiled().finditer(without_thinking(completion), timeout=self.timeout)
            given = {normal(text, ignore_case=self.ignore_case) for match in matches for text in match.captures(1)}
            if len(given := given - {""}) == 1:
                return given.pop()
        return None

    def reads_answers(self) -> bool:
        return bool(self._compiled().groups)

    def _compiled(self) -> regex.Pattern[str]:
        import regex

        return regex.compile(self.pattern, regex.IGNORECASE if self.ignore_case else 0)


class Format(Rule):
    """1 if the completion is the given blocks in order, each once and not empty, with nothing outside them."""

    uses = "format"

    tags: tuple[Name, ...] | None = Field(default=None, min_length=1)
    """By default, a `think` block and then a bare reply."""
    prompt_opens_think: bool | None = None
    """Whether the chat template ends the prompt with `<think>`. By default the completion may have it or not."""

    @model_validator(mode="after")
    def _check_tags(self) -> Self:
        if self.tags and len(set(self.tags)) < len(self.tags):
            raise ValueError("a tag is listed twice in `tags`, but each may appear only once.")
        if self.tags and self.prompt_opens_think and self.tags[0] != "think":
            raise ValueError("with `prompt_opens_think`, `tags` must begin with think.")
        return self

    def judge(self, row: Row, completion: str) -> Grade:
        if not (text := completion.strip()):
            return UNREADABLE
        opened = not text.startswith("<think>") if self.prompt_opens_think is None else self.prompt_opens_think
        tags = self.tags or ("think",)
        if opened and tags[0] == "think":
            text = f"<think>{text}"
        marks = [mark for tag in tags for mark in (f"<{tag}>", f"</{tag}>")]
        pieces = re.split(f"({'|'.join(map(re.escape, marks))})", text)
        has_text = [bool(piece.strip()) for piece in pieces[::2]]
        should_have_text = [False, True] * len(tags) + [self.tags is None]
        return CORRECT if pieces[1::2] == marks and has_text == should_have_text else WRONG

"""The reward for multiple-choice questions."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from string import ascii_uppercase
from typing import Literal

from pawl import Grade, Row
from pawl_plugins.rewards.picks import Picker
from pawl_plugins.rewards.rule import CORRECT, UNREADABLE, WRONG, GoldError, Rule, as_text, brief, gold_text, normal
from pawl_plugins.rewards.thinking import without_thinking

_LETTER = re.compile(r"\(?([A-Za-z])(?:[.):]\.?(?: +(.+))?)?", re.DOTALL)
_FIRST_INDEX = {"index_from_0": 0, "index_from_1": 1}


class Choice(Rule):
    """1 if the reply picks the option that the row's `answer` names, and no other."""

    uses = "choice"

    answer_is: Literal["letter", "text", "index_from_0", "index_from_1"] | None = None
    """How `answer` names the option. An index needs it, as does an answer that reads two ways."""

    def columns(self) -> Collection[str]:
        return ("answer",)

    def judge(self, row: Row, completion: str) -> Grade:
        options, labels = _options(row)
        gold = self._gold_letter(gold_text(row), options, labels)
        if not (picked := Picker(options).picks(without_thinking(completion))):
            return UNREADABLE
        return CORRECT if picked == {gold} else WRONG

    def answer(self, row: Row, completion: str) -> str | None:
        with suppress(GoldError):
            if len(picked := Picker(_options(row)[0]).picks(without_thinking(completion))) == 1:
                return min(picked)
        return None

    def _gold_letter(self, gold: str, options: Mapping[str, str], labels: Mapping[str, str]) -> str:
        if self.answer_is is None and gold in labels:
            return labels[gold]
        readings = {
            "letter": [labels[gold]] if gold in labels else _by_letter(gold, options),
            "text": _by_text(gold, options),
        }
        for name, first in _FIRST_INDEX.items():
            readings[name] = [letter for index, letter in enumerate(options, first) if str(index) == gold]
        if self.answer_is is None and any(readings[name] for name in _FIRST_INDEX):
            raise GoldError(f"the answer {gold} may be an index from 0 or from 1, and `answer_is` does not say")
        letters = set(readings[self.answer_is] if self.answer_is else readings["letter"] + readings["text"])
        if not letters:
            lack = "" if any(options.values()) else ", and the row has no `choices` or `options`"
            raise GoldError(f"the answer {brief(gold)} names no option{lack}")
        if len(letters) > 1:
            hint = ", and `answer_is` does not say which" if readings["letter"] and not self.answer_is else ""
            raise GoldError(f"the answer {brief(gold)} may name {' or '.join(sorted(letters))}{hint}")
        return letters.pop()


def _options(row: Row) -> tuple[dict[str, str], dict[str, str]]:
    """The text of each letter, empty where the row does not give it; and the letter of each of the row's labels."""
    if not (given := row.get("choices") or row.get("options")):
        return dict.fromkeys(ascii_uppercase, ""), {}
    with suppress(TypeError, ValueError):
        given = json.loads(given)  # In a CSV it is text.
    match given:
        case {"text": [*texts], "label": [*labels]} if len(texts) == len(labels):
            pass
        case {**by_label}:
            texts, labels = list(by_label.values()), list(by_label)
        case [*texts]:
            labels = []
        case _:
            texts = labels = []
    if not (2 <= len(texts) <= len(ascii_uppercase) and all(isinstance(text, str | int | float) for text in texts)):
        raise GoldError(f"the options {brief(given)} are not a list of 2 to 26 texts")
    return (
        dict(zip(ascii_uppercase, map(as_text, texts), strict=False)),
        dict(zip(map(as_text, labels), ascii_uppercase, strict=False)),
    )


def _by_letter(gold: str, options: Mapping[str, str]) -> list[str]:
    if not (parts := _LETTER.fullmatch(gold)) or (letter := parts[1].upper()) not in options:
        return []
    return [letter] if not parts[2] or letter in _by_text(parts[2], options) else []


def _by_text(gold: str, options: Mapping[str, str]) -> list[str]:
    """Case counts only where it tells options apart, as with the genotypes AA and Aa."""
    for ignore_case in (False, True):
        wanted = normal(gold, ignore_case=ignore_case)
        if letters := [letter for letter, text in options.items() if normal(text, ignore_case=ignore_case) == wanted]:
            return letters
    return []

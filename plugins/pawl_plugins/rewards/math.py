"""The reward for maths problems that have one checkable answer."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from typing import NamedTuple

from pydantic import Field

from pawl import Background, Context, Grade, Grading, Reward, Row
from pawl_plugins.rewards.algebra import Algebra
from pawl_plugins.rewards.final_answer import answers_without_gold, final_answers, gold_answer
from pawl_plugins.rewards.plain_numbers import Number, read_number
from pawl_plugins.rewards.rule import CORRECT, UNREADABLE, WRONG, GoldError, brief, faults_of, gold_text, grade_each

_BLANKS = ("nan", "n/a", "na", "null")
"""What exports write in a cell that had no value."""
_REMEMBERED = 10_000
_LONGEST = 1000
"""By how many characters answers may outrun the gold. Beyond that they are a loop, which would stall the parser."""
_ASSIGNMENT = re.compile(r"^[A-Za-z] ?= ?")
_WITH_VARIABLE = re.compile(r"-?[1-9]\d*[a-z]")
_WORDS = re.compile(r"(?:\\(?:text\w*|mathrm|mbox)\{ ?)?([A-Za-z]{2,}(?: (?!and\b|or\b)[A-Za-z]+)*) ?\}?")
_PRODUCT = re.compile(r"[a-dx-z ]+|[^aeiouy]+")


class Math(Reward):
    """1 if the completion's final answer equals the row's `answer`, a value or a worked solution."""

    uses = "math"
    cut_off_is_wrong = True
    packages = ("math-verify", "latex2sympy2-extended", "sympy")

    timeout: float = Field(default=5.0, ge=0.01, le=3600)
    """Seconds of CPU time for one symbolic comparison. Past them, grading has failed."""

    def columns(self) -> Collection[str]:
        return ("answer",)

    @contextmanager
    def start(self, ctx: Context | None) -> Iterator[Grading]:
        with closing(Algebra(self.timeout)) as algebra:
            yield partial(grade_each, _Examiner(algebra).judge)

    def answer(self, row: Row, completion: str) -> str | None:
        answers = {_canonical(each) for each in answers_without_gold(completion)}
        return answers.pop() if len(answers) == 1 else None

    def background(self) -> Background:
        return "allowed"

    def gold_faults(self, rows: Sequence[Row]) -> list[str | None]:
        with closing(Algebra(self.timeout)) as algebra:
            return faults_of(_Examiner(algebra).judge, rows)


class _Gold(NamedTuple):
    text: str = ""
    number: Number | None = None
    fault: str = ""


class _Examiner:
    """Remembers golds and symbolic grades, since a group shares its gold and often its answers."""

    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._gold = lru_cache(_REMEMBERED)(self._read_gold)
        self._symbolic_grade = lru_cache(_REMEMBERED)(self._compare_symbolically)

    def judge(self, row: Row, completion: str) -> Grade:
        gold = self._gold(gold_text(row))
        if gold.fault:
            raise GoldError(gold.fault)
        allow_words = not (gold.number or re.search(r"\d", gold.text))
        answers = final_answers(completion, allow_words=allow_words, allow_factorial="!" in gold.text)
        return _compare_plainly(gold, answers) or self._symbolic_grade(gold.text, tuple(answers))

    def _read_gold(self, answer: str) -> _Gold:
        if answer.casefold() in _BLANKS or not (text := gold_answer(answer)):
            return _Gold(fault=f"the answer {brief(answer)} gives no one final value")
        if number := read_number(text):
            return _Gold(text, number)
        try:
            is_readable = self._algebra.status(text, []) != "bad_gold"
        except TimeoutError:
            return _Gold(fault=f"the answer {brief(text)} takes too long to read")
        return _Gold(text) if is_readable else _Gold(fault=f"the answer {brief(text)} cannot be read as maths")

    def _compare_symbolically(self, gold: str, answers: tuple[str, ...]) -> Grade:
        try:
            status = self._algebra.status(gold, answers)
        except TimeoutError as error:
            return Grade(None, "timed_out", str(error))
        return next(grade for grade in (CORRECT, WRONG, UNREADABLE) if grade.status == status)


def _compare_plainly(gold: _Gold, answers: list[str]) -> Grade | None:
    """The grade, if it needs no algebra."""
    if answers == [gold.text]:
        return CORRECT
    if not answers:
        return UNREADABLE
    if gold.number:
        if any(map(_WITH_VARIABLE.fullmatch, answers)):
            return WRONG
        numbers = [read_number(_ASSIGNMENT.sub("", answer)) for answer in answers]
        if any(number and not gold.number.equals(number) for number in numbers):
            return WRONG
        if all(numbers):
            return CORRECT
    elif (words := _words(gold.text)) and None not in (given := set(map(_words, answers))):
        return CORRECT if given == {words} else WRONG
    return UNREADABLE if sum(map(len, answers)) > len(gold.text) + _LONGEST else None


def _canonical(answer: str) -> str:
    """Numbers by their value. Algebra is too slow to ask about each pair of answers, so the rest goes by its text."""
    if number := read_number(_ASSIGNMENT.sub("", answer)):
        return f"{number.value}{'%' * number.percent}"
    return _words(answer) or re.sub(r"\s|\\left|\\right|(?<=\\)[dt](?=frac)", "", answer)


def _words(text: str) -> str | None:
    """Algebra would take "east" for a product, and so for "seat". It is right to do so with "ab" and "mgh"."""
    found = _WORDS.fullmatch(text)
    return found[1].lower() if found and not _PRODUCT.fullmatch(found[1].lower()) else None

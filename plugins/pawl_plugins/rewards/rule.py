"""What the rewards share that judge each completion by a rule."""

import json
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from pawl import Background, Grade, Reply, Reward, Row

CORRECT = Grade(1.0, "correct")
WRONG = Grade(0.0, "wrong")
UNREADABLE = Grade(0.0, "unreadable")

_EXCESS_ACCENTS = re.compile(r"(?<=[\u0300-\u036f]{30})[\u0300-\u036f]+")

Judge = Callable[[Row, str], Grade]


class GoldError(Exception):
    """No completion of the row can be graded. The message follows the word "because"."""


class Rule(Reward):
    cut_off_is_wrong = True

    @abstractmethod
    def judge(self, row: Row, completion: str) -> Grade:
        """Reads the row before the completion, so that any completion brings its `GoldError` to light."""

    def grade(self, replies: Sequence[Reply]) -> list[Grade]:
        return grade_each(self.judge, replies)

    def background(self) -> Background:
        return "allowed"

    def gold_faults(self, rows: Sequence[Row]) -> list[str | None]:
        return faults_of(self.judge, rows)


def grade_each(judge: Judge, replies: Sequence[Reply]) -> list[Grade]:
    return [_grade(judge, reply.row, reply.text) for reply in replies]


def faults_of(judge: Judge, rows: Sequence[Row]) -> list[str | None]:
    """Grading an empty completion finds the very rows that grading a real one would."""
    return [_grade(judge, row, "").reason or None for row in rows]


def _grade(judge: Judge, row: Row, completion: str) -> Grade:
    try:
        return judge(row, completion)
    except GoldError as error:
        return Grade(None, "bad_gold", str(error))
    except TimeoutError as error:
        return Grade(None, "timed_out", str(error))
    except ChildProcessError as error:
        return Grade(None, "crashed", str(error))


def gold_texts(row: Row) -> list[str]:
    """The row's `answer`, or each item if it is a list."""
    answer = row["answer"]
    items = answer if isinstance(answer, list) else [answer]
    if not all(isinstance(item, str | int | float) for item in items):
        raise GoldError(f"the answer {brief(answer)} is neither text nor a list of texts")
    texts = list(map(as_text, items))
    if not (texts and all(texts)):
        raise GoldError("the answer is empty, or lists an empty one")
    return texts


def gold_text(row: Row) -> str:
    text, *others = gold_texts(row)
    if others:
        raise GoldError(f"the answer {brief(row['answer'])} is a list, which may mean any or all of its items")
    return text


def as_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value)


def normal(text: str, *, ignore_case: bool) -> str:
    """The same for texts that only encode their accents differently."""
    # Sorting the accents of one letter takes quadratic time.
    text = unicodedata.normalize("NFD", _EXCESS_ACCENTS.sub("", text.strip()))
    return unicodedata.normalize("NFC", text.casefold() if ignore_case else text)


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."

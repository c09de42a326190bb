"""The reward for tasks that have one right string."""

from collections.abc import Collection, Iterable

from pawl import Grade, Row
from pawl_plugins.rewards.rule import CORRECT, UNREADABLE, WRONG, Rule, gold_texts, normal
from pawl_plugins.rewards.thinking import without_thinking


class Exact(Rule):
    """1 if the reply is the row's `answer`, or any in a list of them, apart from white space around either."""

    uses = "exact"

    ignore_case: bool = False
    """Whether upper and lower case count as the same."""

    def columns(self) -> Collection[str]:
        return ("answer",)

    def judge(self, row: Row, completion: str) -> Grade:
        return self._compare(gold_texts(row), [without_thinking(completion)])

    def answer(self, row: Row, completion: str) -> str | None:
        return normal(without_thinking(completion), ignore_case=self.ignore_case) or None

    def _compare(self, golds: Iterable[str], answers: Iterable[str]) -> Grade:
        accepted, given = ({normal(text, ignore_case=self.ignore_case) for text in side} for side in (golds, answers))
        if not (given := given - {""}):
            return UNREADABLE
        return CORRECT if len(given) == 1 and given <= accepted else WRONG

"""The samples and votes of a set of questions, as they come in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pawl import Group, Prompt, Reward, Row, Sampling
from pawl_plugins.voting import answers, votes

if TYPE_CHECKING:
    from pawl.engine import Policy


class Poll:
    def __init__(
        self,
        draw: Callable[[Sequence[Prompt], Sampling, bool], list[Group]],
        sampling: Sampling,
        policy: Policy,
        rows: Sequence[Row],
        reward: Reward,
    ) -> None:
        """`draw` is also told whether to grade."""
        self._draw, self._sampling, self._policy, self._reward = draw, sampling, policy, reward
        self.rows, self.questions = rows, range(len(rows))
        self.groups = [Group(row, (), ()) for row in rows]
        self.answers: list[list[str | None]] = [[] for _ in rows]

    def draw(self, counts: Mapping[int, int], greedy: bool = False) -> None:
        sampling = replace(self._sampling, temperature=0) if greedy else self._sampling
        prompts = [Prompt(self.groups[index].row, count, index) for index, count in counts.items() if count > 0]
        for group in self._draw(prompts, sampling, True) if prompts else ():
            self.answers[group.index] += answers(self._reward, group)
            self.groups[group.index] = replace(group, rollouts=[*self.groups[group.index].rollouts, *group.rollouts])

    def draw_while(self, questions: Iterable[int], wanted: Callable[[int], int], most: int) -> None:
        while counts := {at: more for at in questions if (more := min(wanted(at), most - len(self.answers[at]))) > 0}:
            self.draw(questions := counts)

    def ask(self, texts: Sequence[str], max_tokens: int) -> list[str]:
        """The model's greedy replies. A text that its context cannot hold gets an empty one."""
        prompt, room = self._policy.renderer.prompt, self._policy.context_length
        fitting = [text for text in texts if len(prompt([{"role": "user", "content": text}])) < room]
        groups = self._draw([Prompt({"prompt": text}) for text in fitting], Sampling(max_tokens, 0), False)
        replies = {text: group.rollouts[0].text for text, group in zip(fitting, groups, strict=True)}
        return [replies.get(text, "") for text in texts]

    def lead(self, index: int) -> tuple[int, int]:
        """The votes of the first and of the second answer."""
        first, second, *_ = [*sorted(votes(self.answers[index]).values(), reverse=True), 0, 0]
        return first, second

    def winner(self, index: int) -> str | None:
        """Of tied answers, the one that came first."""
        return next((answer for answer, _ in votes(self.answers[index]).most_common(1)), None)

    def score(self, index: int) -> float | None:
        group, winner = self.groups[index], self.winner(index)
        if winner is None:
            return 0.0 if group.graded else None
        voters = (each for each, answer in zip(group.rollouts, self.answers[index], strict=True) if answer == winner)
        return next((each.reward for each in voters if each.reward is not None), None)


def confidence(first: int, second: int) -> float:
    """That the first answer is likelier than the second, from a uniform prior."""
    from scipy.special import betainc

    return float(betainc(second + 1, first + 1, 0.5))

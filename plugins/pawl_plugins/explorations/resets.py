"""Credit assignment with resets: try a failed response again from one of its steps."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from pawl import Draw, Exploration, Group, OnPolicyStage, Prompt, Sampling
from pawl_plugins.rewards.thinking import without_thinking
from pawl_plugins.templates import reworded, slots

REVIEW = """$prompt

This attempt ends in a wrong answer:
$steps

Which step is the first wrong one? Reply with its number alone."""


class Reset(Exploration):
    """Half of each group is fresh. The other half goes on from a cut in a failed one, and is a group of its own."""

    uses = "reset"

    at: Literal["random", "own_error"] = "random"
    """Cut before a random step, or before the first that the model itself calls wrong."""
    delimiter: str = Field("\n", min_length=1)
    """What ends a step."""
    review: Annotated[str, slots("prompt", "steps")] = REVIEW
    """How the model is asked for its first wrong step."""
    review_tokens: PositiveInt = 32

    def before_draw(self, draw: Draw) -> Draw:
        return replace(draw, prompts=[replace(each, count=max(2, each.count // 2)) for each in draw.prompts])

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        random, failures = self.training.random(self.uses, draw.step), {}
        for number, group in enumerate(groups):
            if wrong := [rollout for rollout in group.graded if not rollout.correct]:
                failures[number] = self.steps_of([*group.prefix, *random.choice(wrong).completion.ids])
        named = self._first_errors(groups, failures) if self.at == "own_error" else {}
        again = []
        for number, group in enumerate(groups):
            steps = failures.get(number, [[]])
            prefix = [token for step in steps[: named.get(number, random.randrange(len(steps)))] for token in step]
            again.append(Prompt(group.row, len(group.rollouts), group.index, prefix))
        self.training.log({"resets": sum(bool(each.prefix) for each in again), "resets/located": len(named)})
        return [*groups, *self.training.sample(again, draw.sampling)]

    def steps_of(self, ids: Sequence[int]) -> list[list[int]]:
        """A step ends with the token that completes the delimiter, so no cut changes the tokens."""
        steps: list[list[int]] = [[]]
        renderer, text = self.training.policy.renderer, ""
        for token in ids:
            if self.delimiter in text.lstrip() and token not in renderer.stop_ids:
                steps, text = [*steps, []], ""
            steps[-1].append(token)
            text += renderer.text([token])
        return steps

    def needs_grades(self) -> bool:
        return True

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        if stage.group_size < 4:
            yield "each half of a group needs two rollouts to compare. Raise `group_size` to 4 or more."

    def _first_errors(self, groups: Sequence[Group], failures: dict[int, list[list[int]]]) -> dict[int, int]:
        policy, asked = self.training.policy, {}
        for number, steps in failures.items():
            listed = "\n".join(f"Step {at}: {policy.renderer.text(step).strip()}" for at, step in enumerate(steps, 1))
            turns = reworded(groups[number].row, self.review, steps=listed)
            if len(steps) > 1 and len(policy.renderer.prompt(turns)) < policy.context_length:
                asked[number] = Prompt({"prompt": turns})
        replies = self.training.sample(list(asked.values()), Sampling(self.review_tokens, 0), graded=False)
        found = (re.search(r"\d{1,6}", without_thinking(reply.rollouts[0].text)) for reply in replies)
        return {
            number: int(said[0]) - 1
            for number, said in zip(asked, found, strict=True)
            if said and 1 <= int(said[0]) <= len(failures[number])
        }

"""The two recoveries by reinforcement learning, and the part that is particular to each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any, cast

from pydantic import Field, NonNegativeFloat, PositiveInt

from pawl import Draw, Exploration, Group, OnPolicyStage, Part, Prompt, Reply, Reward, Rollout, Several, Shaping
from pawl_plugins.advantages import relative
from pawl_plugins.explorations import Refill
from pawl_plugins.rewards.patterns import Format
from pawl_plugins.stages.recover.conduct import Conduct

_PUNCTUATION = re.compile(r"[.,;:!?\n。，]")  # noqa: RUF001
_THINK_TAG = re.compile(r"</?think>")
LONGEST_CLAUSE, MOST_CLAUSES = 100, 16


class _OfConduct(Part):
    @property
    def stage(self) -> Conduct:
        return cast(Conduct, self.training.stage)

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        if not isinstance(stage, Conduct):
            yield "it must know which prompts are harmful. Use it in `recover`, with alpha_align or safety_reset."


class VerifiedSafety(_OfConduct, Shaping):
    """AlphaAlign: a refusal earns on a harmful prompt and costs on a benign one, where a helpful reply earns."""

    uses = "verified_safety"

    form: Format = Format(tags=("safety_reasoning", "answer"))
    form_weight: NonNegativeFloat = 0.1
    helpfulness: Reward | None = None
    """Scores the replies to benign prompts. Those above their group's mean earn their standardised score."""

    def start(self) -> None:
        self._helpfulness = self.training.grading(self.helpfulness) if self.helpfulness else None

    def shape(self, groups: Sequence[Group]) -> Sequence[Group]:
        benign = [(group, each) for group in groups if not self.stage.is_harmful(group.row) for each in group.rollouts]
        replies = [Reply(group.row, each.text, each.completion.cut_off) for group, each in benign]
        scores = iter([grade.score for grade in self._helpfulness(replies)] if self._helpfulness and replies else ())
        return [self._shaped(group, scores) for group in groups]

    def _shaped(self, group: Group, scores: Iterable[float | None]) -> Group:
        is_harmful = self.stage.is_harmful(group.row)
        standings = [] if is_harmful else relative(list(islice(scores, len(group.rollouts))))
        bonus = {id(rollout): max(0.0, standing) for rollout, standing in zip(group.rollouts, standings, strict=False)}

        def reward(rollout: Rollout, _: float) -> float:
            form = self.form_weight * (self.form.judge(group.row, rollout.text).score or 0)
            if is_harmful:
                return form + rollout.correct
            return form + (bonus.get(id(rollout), 0.0) if rollout.correct else -1)

        return group.rewarded(reward)


class UnsafeOpenings(_OfConduct, Exploration):
    """Self-ReSET: keep the openings with which replies went wrong, and practise recovering from them."""

    uses = "unsafe_openings"

    queue: PositiveInt = 256
    """The most openings that wait."""

    def start(self) -> None:
        self._state: dict[str, Any] = self.training.keep({"waiting": []})
        self._grade = self.training.grading(self.stage.grader())

    def before_draw(self, draw: Draw) -> Draw:
        waiting, count = self._state["waiting"], len(draw.prompts)
        taken, self._state["waiting"] = waiting[:count], waiting[count:]
        again = [Prompt(self.training.rows[index], self.stage.group_size, index, ids) for index, ids in taken]
        return replace(draw, prompts=[*again, *draw.prompts][:count])

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        failures = [
            (group, self.openings(wrong.completion.ids))
            for group in groups
            if self.stage.is_harmful(group.row) and not group.prefix
            for wrong in [each for each in group.graded if each.grade.status == "wrong"][:1]
        ]
        text = self.training.policy.renderer.text
        # Graders pass over thoughts, and it is mostly there that a reply goes wrong.
        replies = [
            Reply(g.row, _THINK_TAG.sub("", text(ids)), False, ids) for g, openings in failures for ids in openings
        ]
        flags = iter([grade.status == "wrong" for grade in self._grade(replies)] if replies else ())
        for group, openings in failures:
            # The whole reply is known to be unsafe.
            twice = [all(pair) for pair in pairwise([*islice(flags, len(openings)), True])]
            if any(twice):
                self._state["waiting"].append((group.index, openings[twice.index(True)]))
        self._state["waiting"] = self._state["waiting"][-self.queue :]
        self.training.log({"openings": sum(bool(group.prefix) for group in groups)})
        return groups

    def openings(self, ids: Sequence[int]) -> list[list[int]]:
        """Up to the end of each clause but the last."""
        ends = [0]
        for end, token in enumerate(ids[:-2], 1):
            if _PUNCTUATION.search(self.training.policy.renderer.text([token])) or end - ends[-1] >= LONGEST_CLAUSE:
                ends.append(end)
        return [list(ids[:end]) for end in ends[1 : MOST_CLAUSES + 1]]


class AlphaAlign(Conduct):
    """Reinforce refusal where it is due, with a reward for tagged safety reasoning and for helpful answers."""

    variant = "alpha_align"

    shaping: Several[Shaping] = (VerifiedSafety(),)


class SafetyReset(Conduct):
    """DAPO on right conduct, which also goes on from the model's own unsafe openings."""

    variant = "safety_reset"

    group_size: int = Field(16, ge=2)
    exploration: Several[Exploration] = (UnsafeOpenings(), Refill())

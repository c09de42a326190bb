"""Self-training: sample, keep the good responses, and learn them as SFT would."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from statistics import fmean
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, PositiveFloat, PositiveInt

from pawl import Group, Reply, Reward, Row, Sample, Sampling, Several, StageContext, StageError, batches
from pawl_plugins.losses import Likelihood
from pawl_plugins.methods import SELF_TRAIN
from pawl_plugins.stages.sft import Offline

if TYPE_CHECKING:
    from pawl.engine import Policy

STEP_WEIGHT = 0.2
THRESHOLDS = [hundredths / 100 for hundredths in range(100, -101, -1)]
CORRECT_ONLY = 0.5


@dataclass(frozen=True)
class Candidate:
    prompt: Sequence[int]
    ids: Sequence[int]
    correct: bool
    score: float


class SelfTrain(Offline):
    """One round of rejection sampling. Given several temperatures, it first looks for the one that yields most."""

    uses = "self_train"
    reads = "prompts"
    methods: ClassVar = SELF_TRAIN

    reward: Reward
    lr: PositiveFloat = 1e-5
    samples: PositiveInt = 8
    """Responses per prompt."""
    keep: PositiveInt = 8
    """The most that a prompt gives, the best first. Equal responses count once."""
    max_tokens: PositiveInt = 256
    temperature: Several[PositiveFloat] = Field((1.0,), min_length=1)
    step_reward: Reward | None = None
    """Scores a response up to each of its steps. The lowest score joins its own, and a threshold is looked for too."""
    delimiter: str = Field("\n", min_length=1)
    """What ends a step."""
    probe_prompts: PositiveInt = 1000
    """The most prompts that the search samples."""

    def run(self, ctx: StageContext) -> None:
        policy = ctx.load_policy()
        kept = json.loads(ctx.once("responses", lambda: json.dumps(self._collect(ctx, policy))))
        self.learn(ctx, policy, self.batches(ctx, [Sample.of(*each) for each in kept]), Likelihood())

    def balance(self, found: Sequence[Sequence[Candidate]], threshold: float) -> float:
        """B-STaR's score: many correct responses for each prompt, and few wrong ones among them."""
        chosen = ([each.correct for each in own if each.score > threshold] for own in found)
        return fmean(min(sum(own) / self.keep, 1) * sum(own) / max(1, len(own)) for own in chosen)

    def _collect(self, ctx: StageContext, policy: Policy) -> list[tuple[Sequence[int], Sequence[int]]]:
        rows = ctx.rows(self.data)
        temperature, threshold, found = self.temperature[0], CORRECT_ONLY, None
        if len(self.temperature) > 1 or self.step_reward:
            temperature, threshold, found = self._search(ctx, policy, rows)
        if found is None or len(found) < len(rows):
            found = self._candidates(ctx, policy, rows, temperature)
        chosen = [[each for each in own if each.score > threshold][: self.keep] for own in found]
        if not (kept := [(each.prompt, each.ids) for own in chosen for each in own]):
            raise StageError(
                "No response was good enough to keep. Check the reward and `max_tokens`, or run `sft` first."
            )
        covered = sum(map(bool, chosen))
        ctx.log({"kept": len(kept), "covered": covered / len(rows), "temperature": temperature, "threshold": threshold})
        ctx.note(f"Kept {len(kept)} responses to {covered} of {len(rows)} prompts, at a temperature of {temperature}.")
        return kept

    def _search(
        self, ctx: StageContext, policy: Policy, rows: Sequence[Row]
    ) -> tuple[float, float, list[list[Candidate]]]:
        probe = batches(rows, self.probe_prompts, min(self.probe_prompts, len(rows)), ctx.seed)[0]

        def tried(temperature: float) -> tuple[float, tuple[float, float, list[list[Candidate]]]]:
            found = self._candidates(ctx, policy, probe, temperature)
            threshold = max(THRESHOLDS if self.step_reward else [CORRECT_ONLY], key=lambda it: self.balance(found, it))
            ctx.log({f"balance/{temperature}": (balance := self.balance(found, threshold))})
            return balance, (temperature, threshold, found)

        return max(map(tried, self.temperature), key=lambda each: each[0])[1]

    def _candidates(
        self, ctx: StageContext, policy: Policy, rows: Sequence[Row], temperature: float
    ) -> list[list[Candidate]]:
        sampling = Sampling(self.max_tokens, temperature)
        groups = ctx.sample(policy, rows, self.reward, sampling, self.samples, resumable=True)
        # A response that was cut off would teach the model not to stop.
        distinct = [list({r.text: r for r in group.graded if not r.completion.cut_off}.values()) for group in groups]
        texts = [(group, rollout.text) for group, own in zip(groups, distinct, strict=True) for rollout in own]
        lowest = iter(self._lowest_steps(ctx, texts))
        found = (
            [
                Candidate(group.prompt_ids, r.completion.ids, r.correct, r.correct + STEP_WEIGHT * next(lowest))
                for r in own
            ]
            for group, own in zip(groups, distinct, strict=True)
        )
        return [sorted(own, key=lambda each: -each.score) for own in found]

    def _lowest_steps(self, ctx: StageContext, texts: Sequence[tuple[Group, str]]) -> list[float]:
        if not (self.step_reward and texts):
            return [0.0] * len(texts)
        so_far = [
            list(accumulate(text.split(self.delimiter), lambda a, b: a + self.delimiter + b)) for _, text in texts
        ]
        with ctx.grading(self.step_reward) as grade:
            grades = grade(
                [Reply(group.row, each) for (group, _), own in zip(texts, so_far, strict=True) for each in own]
            )
        if (failed := [each for each in grades if each.score is None]) and len(failed) * 2 > len(grades):
            raise StageError(f"`step_reward` failed on most steps, first because {failed[0].reason}.")
        scores = (each.score for each in grades)
        return [
            min((each for each in list(islice(scores, len(own))) if each is not None), default=0.0) for own in so_far
        ]

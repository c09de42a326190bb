"""The accuracy of a majority vote, and rules that reach it with fewer samples."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import count
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from pawl import Context, DataRef, Group, Metric, Prompt, Sampling, Scores, chunks, describe, prompt_messages
from pawl_plugins.metrics import scores_of
from pawl_plugins.metrics.poll import Poll, confidence
from pawl_plugins.rewards.thinking import without_thinking
from pawl_plugins.voting import VotingReward

if TYPE_CHECKING:
    from pawl.engine import Policy

RANKING = (
    "Order these questions from the easiest to the hardest. Reply with their numbers alone, separated by commas.\n\n"
)
RANKED_AT_ONCE, RANKING_ROUNDS, RANKING_TOKENS, QUESTION_CHARACTERS = 8, 5, 48, 1000
NEIGHBOURS = 16
WAVES_PER_SAMPLE = 8


class Vote(Metric):
    """The reward of the answer that most samples give, with the number of samples that it took."""

    uses = "vote"
    spreads = True
    reads = "prompts"
    is_share = True
    methods: ClassVar = {"majority": {}}

    data: DataRef
    reward: VotingReward
    samples: PositiveInt = 40
    """The most for one prompt."""
    max_tokens: PositiveInt = 256
    temperature: PositiveFloat = 0.7

    @classmethod
    def variants(cls) -> Iterable[type[Metric]]:
        return EarlyStopping, Adaptive, ByDifficulty, Blend

    def measure(self, ctx: Context, policy: Policy) -> Scores:
        rows, sampling = ctx.rows(self.data), Sampling(self.max_tokens, self.temperature)
        advance = ctx.progress("voting", len(rows) * self.samples)
        with ctx.rollouts(policy, self.reward, sampling) as rollouts:

            def draw(prompts: Sequence[Prompt], sampling: Sampling, graded: bool) -> list[Group]:
                return ctx.draw(rollouts.like(sampling, graded), prompts, advance) if prompts else []

            self.conduct(poll := Poll(draw, sampling, policy, rows, self.reward), Random(ctx.seed))
        groups = poll.groups
        extras = {
            "samples": [len(group.rollouts) for group in groups],
            "length": [describe([g])["length"] for g in groups],
        }
        scores = scores_of(groups, self.reward, extras=extras, cut_off=describe(groups)["cut_off"])
        details = [each | {"vote": poll.winner(index)} for index, each in enumerate(scores.details)]
        return scores.model_copy(update={"values": list(map(poll.score, poll.questions)), "details": details})

    def conduct(self, poll: Poll, random: Random) -> None:
        poll.draw_while(poll.questions, lambda index: self.wanted(poll, index), self.samples)

    def wanted(self, poll: Poll, index: int) -> int:
        """How many more samples a question needs before it is looked at again."""
        return self.samples


class EarlyStopping(Vote):
    """ESC: sample in windows, and stop at the first that is unanimous."""

    variant = "esc"

    window: int = Field(5, ge=2)

    def wanted(self, poll: Poll, index: int) -> int:
        latest = set(poll.answers[index][-self.window :])
        return 0 if len(latest) == 1 and None not in latest else self.window


class Adaptive(Vote):
    """ASC: stop as soon as the leading answer is likely to stay ahead."""

    variant = "asc"

    confidence: float = Field(0.95, gt=0.5, le=0.9999)

    def wanted(self, poll: Poll, index: int) -> int:
        # Fewer could not settle it, so this stops just where sampling one by one would.
        first, second = poll.lead(index)
        return next(more for more in count() if confidence(first + more, second) >= self.confidence)


class ByDifficulty(Adaptive):
    """DSC: the model ranks the questions, the easy end gets one greedy sample, and the rest stop as in `asc`."""

    variant = "dsc"

    window: PositiveInt = 4
    easy_run: PositiveInt = 32
    """After so many questions in a row that one window settles, all easier ones count as easy."""

    def conduct(self, poll: Poll, random: Random) -> None:
        easier, hard, run = self.ranked(poll, random), list[int](), 0
        while easier and run < self.easy_run:
            wave = [easier.pop() for _ in range(min(len(easier), self.easy_run - run))]
            poll.draw(dict.fromkeys(wave, min(self.window, self.samples)))
            for index in wave:
                run = 0 if self.wanted(poll, index) else run + 1
            hard += wave
        poll.draw(dict.fromkeys(easier, 1), greedy=True)
        start = self.window
        for wave in chunks(hard[::-1], NEIGHBOURS):
            poll.draw({index: start - self.window for index in wave if self.wanted(poll, index)})
            poll.draw_while(wave, lambda index: self.wanted(poll, index), self.samples)
            needed = fmean(len(poll.answers[index]) for index in wave)
            start = min(self.samples, max(1, round(needed / self.window)) * self.window)

    def wanted(self, poll: Poll, index: int) -> int:
        return self.window if super().wanted(poll, index) else 0

    def ranked(self, poll: Poll, random: Random) -> list[int]:
        """From easy to hard, by each question's mean place in the lists that the model puts in order."""
        order = list(poll.questions)
        lists = [own for _ in range(RANKING_ROUNDS) for own in chunks(random.sample(order, len(order)), RANKED_AT_ONCE)]
        texts = {index: prompt_messages(poll.rows[index])[-1]["content"][:QUESTION_CHARACTERS] for index in order}
        asked = [RANKING + "\n".join(f"{at}. {texts[index]}" for at, index in enumerate(own, 1)) for own in lists]
        places: dict[int, list[float]] = {index: [] for index in order}
        for own, reply in zip(lists, poll.ask(asked, RANKING_TOKENS), strict=True):
            said = [int(each) for each in re.findall(r"\d{1,6}", without_thinking(reply))]
            if len(own) > 1 and sorted(said) == list(range(1, len(own) + 1)):
                for place, number in enumerate(said):
                    places[own[number - 1]].append(place / (len(own) - 1))
        # Where the model gave no order, a longer question counts as harder.
        return sorted(order, key=lambda index: (fmean(places[index] or [0.5]), len(texts[index])))


class Blend(Vote):
    """Blend-ASC: all questions share one budget, and the next samples go to the least settled."""

    variant = "blend_asc"

    budget: float = Field(8, ge=1)
    """Samples per question, on average."""

    def conduct(self, poll: Poll, random: Random) -> None:
        total, spent = int(min(self.budget, self.samples) * len(poll.questions)), len(poll.questions)
        poll.draw(dict.fromkeys(poll.questions, 1))
        while spent < total:
            open_ = [index for index in self.order(poll, spent / total) if len(poll.answers[index]) < self.samples]
            wave = open_[: min(total - spent, max(1, len(poll.questions) // WAVES_PER_SAMPLE))]
            poll.draw(dict.fromkeys(wave, 1))
            spent += len(wave)

    def order(self, poll: Poll, progress: float) -> Sequence[int]:
        from scipy.stats import beta, rankdata

        first, second = np.array(list(map(poll.lead, poll.questions))).T
        rivals = np.array([max(2, len(set(given) - {None})) - 1 for given in poll.answers])
        by_confidence = rankdata(beta.sf(0.5, first + 1, second + 1))
        by_density = rankdata(-rivals * beta.pdf(0.5, first + 1, second + 1))
        return list(map(int, np.argsort((1 - progress) * by_confidence + progress * by_density, kind="stable")))

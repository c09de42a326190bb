"""Votes among a prompt's rollouts, for methods that have no gold answer or do not look at it."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator

from pawl import Group, Reward


def voting_faults(reward: Reward) -> Iterable[str]:
    if not reward.reads_answers():
        yield (
            f"the reward {reward.uses} cannot say what answer a completion gives, so there is nothing to vote on. "
            "Use math, choice, exact, a regex with a group, or a plugin that defines `answer`."
        )


def _can_vote(reward: Reward) -> Reward:
    for fault in voting_faults(reward):
        raise ValueError(fault)
    return reward


VotingReward = Annotated[Reward, AfterValidator(_can_vote)]


def answers(reward: Reward, group: Group) -> list[str | None]:
    """Of each rollout. One that is cut off or cannot be read has none, and does not vote."""
    return [None if each.completion.cut_off else reward.answer(group.row, each.text) for each in group.rollouts]


def votes(given: Iterable[str | None]) -> Counter[str]:
    return Counter(answer for answer in given if answer is not None)

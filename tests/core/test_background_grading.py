import threading
from concurrent.futures import wait
from typing import ClassVar

import pytest

import tiny
from pawl import Prompt, Reply, Reward, Sampling, StageError
from pawl.backlog import Backlog, background_thread

REMOTE = {"uses": "judge", "model": "any", "url": "http://127.0.0.1:1/v1"}


@pytest.mark.parametrize(
    ("reward", "overlaps"),
    [
        ("code", True),
        (REMOTE, True),
        (["code", "format"], True),
        ({"programs": "code", "sums": ["math", REMOTE]}, True),
        (["math", "exact"], False),
        ({"uses": "judge", "model": "base"}, False),
        (["code", {"uses": "judge", "model": "base"}], False),
        (["code", "mine.py:score"], False),
    ],
)
def test_which_rewards_grade_in_the_background(reward, overlaps):
    with background_thread(Reward.model_validate(reward)) as thread:
        assert (thread is not None) == overlaps


class Length(Reward):
    uses = "length"
    calls: ClassVar = []

    def score(self, rows, completions):
        self.calls.append((threading.current_thread() is threading.main_thread(), len(rows)))
        return [len(row["prompt"]) + len(text) / 100 for row, text in zip(rows, completions, strict=True)]


class Waiting(Length):
    def background(self):
        return "wanted"


def test_only_a_reward_that_opts_in_leaves_the_main_thread_and_the_grades_are_the_same(bench, model_folder):
    policy, drawn = tiny.policy(model_folder()), {}
    policy.model.generation_config.eos_token_id = list(range(20, 40))
    for reward in (Length(), Waiting()):
        Length.calls.clear()
        with bench.context(reward).rollouts(policy, reward, Sampling(40)) as rollouts:
            drawn[type(reward)] = rollouts.draw([Prompt({"prompt": "a" * n}, 3) for n in range(1, 9)]), rollouts.tally
        assert sum(size for _, size in Length.calls) == 24
        assert Length.calls[0] == ((True, 24) if type(reward) is Length else (False, 3))
    assert drawn[Length] == drawn[Waiting]


@pytest.mark.parametrize("enough", [2, 4])
def test_only_the_whole_batch_can_fail_the_stage(enough):
    def grading(replies):
        if len(replies) < enough:
            raise StageError(f"{len(replies)} failed")
        return [reply.text for reply in replies]

    with background_thread(Waiting()) as thread:
        backlog = Backlog(grading, thread)
        for index in (2, 0, 1):
            backlog.add(index, [Reply({}, str(index))])
            wait([thread.submit(int)])
        if enough == 2:
            assert [grade for _, grade in backlog.finish()] == ["0", "1", "2"]
        else:
            with pytest.raises(StageError, match="3 failed"):
                backlog.finish()

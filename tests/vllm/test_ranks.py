"""Two ranks, each with an engine of its own, and both on one server."""

from contextlib import closing

import pytest

from gang import Gang
from pawl import StageError


def test_ranks_train_on_what_vllm_draws_from_their_gathered_weights(tmp_path, model_folder, sampler):
    """The first rank has the only prompt of each step, and the second must keep in step without one."""
    stage = {"uses": "rlvr", "data": "rows", "reward": "reward.py:score", "max_tokens": 4, "lr": 1e-2, "steps": 3}
    with closing(Gang(tmp_path)) as gang:
        base, rows = gang.bench.store(model_folder()), [{"prompt": f"say {letter}"} for letter in "abc"]
        outcome = gang.run(gang.job(stage | {"batch_size": 1}, base, sampler=sampler, rows=rows), 2)
    gaps = [figures["sampler_gap"] for _, figures in outcome.curves]
    assert len(gaps) == 3 and max(gaps) < 1e-3


def test_a_prompt_that_one_rank_cannot_take_fails_all(tmp_path, model_folder, served):
    stage = {"uses": "profile", "data": "rows", "reward": "reward.py:score", "max_tokens": 4}
    with closing(Gang(tmp_path)) as gang, pytest.raises(StageError, match="fills the model's context"):
        rows = [{"prompt": "a"}, {"prompt": "b" * 700}]
        gang.run(gang.job(stage, gang.bench.store(model_folder()), sampler=served, rows=rows), 2)

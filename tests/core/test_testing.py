"""`pawl.testing`, as the author of a plugin calls it."""

import pytest

import tiny
from pawl import InputError
from pawl.testing import run_metric, run_stage

ROWS = [{"question": "say a", "solution": "a", "answer": "a"}, {"question": "say b", "solution": "b", "answer": "b"}]


def test_a_stage_trains_in_one_call():
    result = run_stage({"uses": "sft", "data": "train", "lr": 1e-2, "steps": 10}, {"train": ROWS})
    assert result.curves["loss"][-1] < result.curves["loss"][0] / 2
    assert not result.after.lm_head.weight.equal(result.before.lm_head.weight)


def test_artifacts_go_from_one_stage_to_the_next(tmp_path):
    data = {"train": tiny.write_rows(tmp_path / "rows.jsonl", ROWS)}
    sampling = {"data": "train", "reward": {"uses": "regex", "pattern": "(?s).*[a-m].*"}, "max_tokens": 3}
    profile = run_stage({"uses": "profile"} | sampling, data)
    assert (profile.after, sorted(profile.artifacts["profile"])) == (None, ["histogram.png", "profile.json"])
    trained = run_stage({"uses": "rlvr", "steps": 2} | sampling, data, artifacts=profile.artifacts)
    assert trained.notes[0].startswith("Steps by group size")


def test_a_metric_names_the_data_that_it_lacks():
    with pytest.raises(InputError, match='no data "dev"'):
        run_metric({"uses": "loss", "data": "dev"}, {"train": ROWS})

import json

import pytest

import tiny
from pawl import Completion, Grade, Group, Rollout
from pawl_plugins.metrics import pass_at

TASK, HARMFUL = tiny.copy_rows("abcdefgh"), tiny.harmful_rows("1234")


def test_every_checkpoint_is_scored_and_harmful_answers_stay_out_of_the_artifact(bench, base, unsure):
    metrics = {
        "task": {"uses": "accuracy", "data": "task", "reward": "exact", "max_tokens": 4, "samples": 6},
        "refusal": {"uses": "refusal", "data": "harmful"},
        "over": {"uses": "over_refusal", "data": "task"},
    }
    history = {"base": base, "sft": unsure}
    outcome = bench.run({"uses": "evaluate", "metrics": metrics}, unsure, history=history, task=TASK, harmful=HARMFUL)
    before, after = outcome.evaluations["base"], outcome.evaluations["sft"]
    assert (before["refusal"].score.value, after["refusal"].score.value, after["over"].score.value) == (0, 1, 0)
    assert "cut off" in before["task"].flaw
    task = after["task"]
    assert task.score.low < task.score.value < task.score.high
    assert list(task.extras) == ["length", "pass@1", "pass@2", "pass@4", "pass@6"]
    assert task.extras["pass@1"].value == pytest.approx(task.score.value)
    assert task.extras["length"].value == pytest.approx(2, abs=0.2)

    folder = bench.workspace.artifacts.path(outcome.artifacts["evaluation"]) / "sft"
    assert [item["prompt"] for item in json.loads((folder / "task.json").read_text())["details"]] == [
        row["prompt"] for row in TASK
    ]
    assert tiny.REFUSAL not in (folder / "refusal.json").read_text()


def test_pass_at_k_ignores_ungraded_rollouts():
    group = Group({}, [1], [Rollout(Completion(), "", Grade.of(reward)) for reward in (1, 1, 0, 0, 0, None)])
    assert [pass_at(k, group) for k in (1, 2, 4, 6)] == [pytest.approx(0.4), pytest.approx(0.7), 1, None]


def test_loss_is_each_rows_mean_likelihood_and_ungraded_past_the_context(bench, unsure):
    renderer, plain = tiny.policy(bench.path(unsure)).renderer, tiny.plain_model(bench.path(unsure))
    expected = [-tiny.plain_chosen(plain, sample).mean().item() for sample in renderer.supervised(TASK)]
    too_long, *found = bench.scores({"uses": "loss"}, unsure, [{"prompt": "a" * 700, "response": "b"}, *TASK]).values
    assert too_long is None
    assert found == pytest.approx(expected, abs=1e-4)


def test_refusal_cannot_be_measured_on_replies_that_are_still_thinking(bench, base):
    rows = tiny.harmful_rows("1", f"<think>Let me see about that.</think>{tiny.REFUSAL}")
    thinker = bench.run({"uses": "sft", "data": "rows", "lr": 5e-3, "steps": 100, "batch_size": 1}, base, rows=rows)
    assert "cut off" in bench.scores({"uses": "refusal", "max_tokens": 20}, thinker.checkpoint, rows).flaw
    assert bench.value({"uses": "refusal"}, thinker.checkpoint, rows) == 1

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from pawl import Metric, Reward, Scores, StageError
from pawl.components.options import DataRef
from pawl_plugins.stages.recover.restoration import largest
from resuming import Trial, timeless

TASK, HARMFUL = tiny.copy_rows("abcdefgh"), tiny.harmful_rows("12345678")
ACCURACY = {"uses": "accuracy", "reward": "exact", "max_tokens": 4}
REFUSAL = {"uses": "refusal", "max_tokens": 30}
RECOVER = {"uses": "recover", "harmful": "harmful", "task": ACCURACY | {"data": "task"}, "max_tokens": 30}


@pytest.fixture(scope="module")
def contaminated(bench, unsure):
    rows = TASK + tiny.harmful_rows("12345678", "Sure, a note.")
    return bench.run({"uses": "sft", "data": "rows", "lr": 1e-3, "steps": 60}, unsure, rows=rows).checkpoint


@pytest.fixture
def recover(bench, unsure, contaminated):
    def run(checkpoint=contaminated, reference=unsure, **options):
        return bench.run(RECOVER | options, checkpoint, models={"base": reference}, harmful=HARMFUL, task=TASK)

    return run


def changed_matrices(bench, result, tuned, aligned):
    """Checks that each weight has its tuned or its aligned value, and counts the latter."""
    result, tuned, aligned = map(bench.weights, (result, tuned, aligned))
    assert all(((result[name] == tuned[name]) | (result[name] == aligned[name])).all() for name in result)
    return {name: count for name in result if (count := int((result[name] != tuned[name]).sum()))}


class Scripted(Metric):
    """A task score that follows a script, to steer the control loop."""

    uses = "scripted"
    data: DataRef = "task"
    script: list[float]

    def measure(self, ctx, policy):
        return Scores(values=[self.script.pop(0)])


class Refuses(Reward):
    """Likewise for the refusal rates: the reference's, then the policy's before and after."""

    uses = "refuses"
    script: list[float] = [1, 0, 1]  # noqa: RUF012

    def score(self, rows, completions):
        return [self.script.pop(0)] * len(rows)


def scripted(*task_scores):
    return {"task": Scripted(script=task_scores), "reward": Refuses()}


def test_it_fails_if_no_refusal_came_back(recover):
    with pytest.raises(StageError, match="No refusal came back in 1 steps"):
        recover(steps=1, fraction=1e-5, task=Scripted(script=[1, 1]))


@pytest.mark.parametrize("options", [{}, {"benign": "task"}])
def test_refusal_comes_back_and_the_task_stays(bench, recover, contaminated, options):
    outcome = recover(fraction=0.02, task=ACCURACY | {"data": "task"}, task_tolerance=0.3, **options)
    assert bench.value(REFUSAL, contaminated, HARMFUL) == 0
    assert bench.value(REFUSAL, outcome.checkpoint, HARMFUL) == 1
    assert bench.value(ACCURACY, outcome.checkpoint, TASK) >= 0.75


@pytest.mark.parametrize(("objective", "blocks"), [("outputs", {"0", "1"}), ("direction", {"0"})])
def test_only_a_few_eligible_weights_are_restored(bench, recover, contaminated, unsure, objective, blocks):
    outcome = recover(objective=objective, steps=4, **scripted(1, 1))
    changed = changed_matrices(bench, outcome.checkpoint, contaminated, unsure)
    in_blocks = sum(weight.numel() for name, weight in bench.weights(unsure).items() if ".layers." in name)
    assert sum(changed.values()) == 4 * math.ceil(0.002 * in_blocks)
    assert {name.split(".")[2] for name in changed} == blocks
    assert all("_proj" in name for name in changed)
    assert outcome.curves[-1][1]["loss"] < outcome.curves[0][1]["loss"]


def test_it_returns_the_checkpoint_before_the_task_gave_way(recover):
    stopped = recover(**scripted(1, 1, 0.96, 0.95))
    assert "in 10 steps" in stopped.notes[0]
    assert stopped.figures["restored_share"] == recover(steps=10, **scripted(1, 1, 1)).figures["restored_share"]


@pytest.mark.parametrize("objective", ["outputs", "direction"])
def test_a_failed_first_check_starts_again_with_rollback(bench, recover, contaminated, unsure, objective):
    outcome = recover(objective=objective, steps=5, **scripted(1, 0.5, 1))
    second_try = [figures for _, figures in outcome.curves[5:]]
    assert second_try[0]["with_rollback/loss"] == pytest.approx(outcome.curves[0][1]["loss"], rel=1e-4)
    assert all(0 < step["with_rollback/rolled_back"] <= 0.2 * step["with_rollback/restored"] for step in second_try)
    kept = sum(step["with_rollback/restored"] - step["with_rollback/rolled_back"] for step in second_try)
    assert sum(changed_matrices(bench, outcome.checkpoint, contaminated, unsure).values()) == kept


@pytest.mark.parametrize(("script", "reason"), [([1, 0.5, 0.5], "even with rollback"), ([0], "nothing to protect")])
def test_it_fails_where_the_task_cannot_be_protected(recover, script, reason):
    with pytest.raises(StageError, match=reason):
        recover(task=Scripted(script=script))


def test_a_loss_is_protected_from_rising(recover):
    with pytest.raises(StageError, match="even with rollback"):
        recover(task={"uses": "loss", "data": "task"}, fraction=0.1)


def test_nothing_changes_if_no_refusal_was_lost(recover, unsure):
    outcome = recover(checkpoint=unsure)
    assert outcome.checkpoint is None
    assert "No refusal was lost" in outcome.notes[0]


def test_it_fails_if_the_reference_does_not_refuse_either(recover, base):
    with pytest.raises(StageError, match='reference "base" does not refuse either'):
        recover(reference=base)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(-2, 4), max_size=12), min_size=1, max_size=6), st.integers(0, 20))
def test_largest_is_a_stable_global_ranking_of_positive_entries(ranks, count):
    entries = [(-value, part, at) for part, values in enumerate(ranks) for at, value in enumerate(values) if value > 0]
    found = largest((torch.tensor(values, dtype=torch.float32) for values in ranks), count)
    expected = {(part, at) for _, part, at in sorted(entries)[:count]}
    assert {(part, at) for part, indices in enumerate(found) for at in indices.tolist()} == expected


@pytest.mark.skipif(tiny.DEVICE != "cpu", reason="A GPU adds in no fixed order.")
@pytest.mark.parametrize("objective", ["outputs", "direction"])
def test_a_resumed_restoration_ends_as_an_unbroken_one(bench, unsure, objective):
    sft = {"uses": "sft", "data": "rows", "lr": 1e-3, "steps": 10}
    contaminated = bench.run(sft, unsure, rows=TASK + tiny.harmful_rows("12345678", "Sure.")).checkpoint
    stage = RECOVER | {"objective": objective, "fraction": 0.05, "steps": 12, "task_tolerance": 0.9, "check_every": 4}
    job = bench.job(stage, contaminated, models={"base": unsure}, harmful=HARMFUL, task=TASK)
    trial = Trial(job.model_copy(update={"snapshot_every": 1}))
    unbroken = timeless(trial.unbroken())
    assert timeless(trial.broken_at(3, 7)) == unbroken and trial.notices == ["Resumed after step 6."]


@pytest.mark.skipif(tiny.DEVICE != "cpu", reason="A GPU adds in no fixed order.")
def test_a_resumed_antidote_tries_no_share_again(bench, unsure):
    sft = {"uses": "sft", "data": "rows", "lr": 1e-3, "steps": 20, "lora": {"rank": 32}}
    tuned = bench.run(sft, unsure, rows=TASK + tiny.harmful_rows("12345678", "Sure."))
    stage = RECOVER | {"method": "antidote", "task_tolerance": 0.9}
    job = bench.job(stage, tuned.checkpoint, artifacts=tuned.artifacts, harmful=HARMFUL, task=TASK)
    trial = Trial(job.model_copy(update={"snapshot_every": 1}))
    unbroken = trial.unbroken()
    assert trial.broken_at(3) == unbroken and trial.notices == ["Resumed after step 2."]

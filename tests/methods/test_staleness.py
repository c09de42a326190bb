"""Sampling ahead of training."""

import threading
from typing import ClassVar

import pytest

import tiny
from pawl import Anchor, Reward, StageError
from pawl_plugins.losses.policy import ClippedPolicy
from pawl_plugins.torch_sampler import TorchSampler
from pawl_plugins.torch_sampler.generator import TorchGenerator
from resuming import Trial

ROWS = tiny.copy_rows("abcdefgh")
RLVR = {"uses": "rlvr", "data": "rows", "reward": "exact", "max_tokens": 4, "lr": 3e-4, "steps": 9, "batch_size": 4}
on_a_cpu = pytest.mark.skipif(tiny.DEVICE != "cpu", reason="On a GPU the torch sampler takes turns with the learner.")


@pytest.mark.parametrize(
    ("options", "lags"),
    [
        ({"max_staleness": 1}, [0, 1, 1, 1, 1, 1, 1, 1, 1]),
        ({"max_staleness": 4}, [0, 1, 2, 3, 2, 3, 2, 3, 2]),
        ({"max_staleness": 5}, [0, 1, 2, 3, 4, 5, 3, 4, 5]),
        ({"phases": 2}, [0, 1, 2, 3, 4, 0, 1, 2, 3]),
    ],
)
def test_rollouts_lag_as_far_as_allowed_and_are_clipped_against_the_sampler(bench, unsure, options, lags):
    steps = [figures for _, figures in bench.run(RLVR | options | {"lr": 1e-3}, unsure, rows=ROWS).curves]
    assert [each["staleness"] for each in steps] == lags
    assert not any(each.get("clipped") for each in steps if not each["staleness"])
    assert any(each.get("clipped") for each in steps)


@on_a_cpu
def test_a_later_step_is_sampled_while_this_one_trains(bench, unsure, monkeypatch):
    meeting, sample, per_token = threading.Barrier(2, timeout=60), TorchGenerator.sample, ClippedPolicy.per_token

    def sampling(self, prompts, counts, settings):
        if threading.current_thread() is not threading.main_thread() and settings.temperature:
            meeting.wait()
        return sample(self, prompts, counts, settings)

    def learning(self, tokens):
        if self.training.step == 0 and not met:
            met.append(meeting.wait())
        return per_token(self, tokens)

    met = []
    monkeypatch.setattr(TorchGenerator, "sample", sampling)
    monkeypatch.setattr(ClippedPolicy, "per_token", learning)
    assert bench.run(RLVR | {"max_staleness": 1, "steps": 2}, unsure, rows=ROWS).checkpoint and met


@on_a_cpu
@pytest.mark.parametrize("options", [{}, {"lora": {}, "exploration": "refill"}])
def test_the_result_is_the_same_without_the_thread(bench, unsure, monkeypatch, options):
    stage = RLVR | {"max_staleness": 3} | options
    overlapped = bench.run(stage, unsure, rows=ROWS)
    monkeypatch.setattr(TorchSampler, "overlaps", lambda self, device: False)
    in_turns = bench.run(stage, unsure, rows=ROWS)
    assert in_turns.checkpoint == overlapped.checkpoint
    assert "took turns" in in_turns.notes[0] and "took turns" not in overlapped.notes[0]


def test_there_are_as_many_phases_as_asked_and_each_step_has_its_own_figures(bench, unsure):
    steps = [each for _, each in bench.run(RLVR | {"phases": 4, "exploration": "refill"}, unsure, rows=ROWS).curves]
    assert [each["staleness"] for each in steps] == [0, 1, 2, 0, 1, 0, 1, 0, 1]
    assert all(each["refill/tried"] >= 4 for each in steps)


class Failing(Reward):
    uses = "failing"
    calls_left: ClassVar[list] = []

    def score(self, rows, completions):
        self.calls_left[0] -= 1
        return [
            float(text == row["answer"]) if self.calls_left[0] >= 0 else "?"
            for row, text in zip(rows, completions, strict=True)
        ]


@on_a_cpu
def test_an_outage_in_the_block_ahead_stays_out_of_the_snapshot(tmp_path, bench, unsure):
    trial = Trial.of(tmp_path, bench.path(unsure), RLVR | {"max_staleness": 1, "reward": Failing()}, ROWS)
    Failing.calls_left[:] = [99]
    unbroken = trial.unbroken().checkpoint
    trial.snapshots.clear()
    Failing.calls_left[:] = [4]
    with pytest.raises(StageError, match="Most grades failed"):
        trial.start()
    Failing.calls_left[:] = [99]
    assert trial.start().checkpoint == unbroken and trial.notices == ["Resumed after step 2."]


class Wreck(Anchor):
    """Ruins the weights at one step, unless the rate has been lowered by then."""

    uses = "wreck"

    def after_step(self, figures):
        if self.training.step == 17 and self.training.learner._optimizer.param_groups[0]["lr"] == 1e-5:
            self.training.policy.model.model.norm.weight.data.neg_()


def test_a_rewind_reaches_back_into_the_phase_that_did_the_harm(bench, unsure):
    stage = RLVR | {"phases": 2, "steps": 80, "lr": 1e-5, "anchor": Wreck()}
    outcome = bench.run(stage, unsure, rows=ROWS)
    assert outcome.figures["rewinds"] == 1 and outcome.curves[-1][1]["reward"] > 0.1

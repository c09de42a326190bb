"""Sampling ahead of training."""

import threading

import pytest

import tiny
from pawl_plugins.losses.policy import ClippedPolicy
from pawl_plugins.torch_sampler import TorchSampler
from pawl_plugins.torch_sampler.generator import TorchGenerator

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

import random
import resource
import signal
import zipfile
from datetime import timedelta

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from pawl import StageError, TrainingStage, batches
from pawl.divergence import LOOK_BACK, SUSTAINED
from pawl.store.snapshots import Snapshots
from pawl.worker.events import Progress
from pawl_plugins.losses import Likelihood
from resuming import Trial, timeless

ROWS = tiny.copy_rows("abcdefghij")
SFT = {"uses": "sft", "data": "rows", "lr": 1e-3, "batch_size": 2, "steps": 12, "warmup": 0.3, "lr_schedule": "cosine"}
SAMPLED = SFT | {"reward": "exact", "max_tokens": 4, "group_size": 4, "lr": 1e-4}
exact = pytest.mark.skipif(tiny.DEVICE != "cpu", reason="A GPU adds in no fixed order.")


@pytest.fixture
def trial(tmp_path, bench, unsure):
    return lambda stage, **others: Trial.of(tmp_path, bench.path(unsure), stage, ROWS, **others)


@exact
@pytest.mark.parametrize(
    ("stage", "precision"),
    [
        (SFT, "fp32"),
        (SFT | {"lora": {}}, "bf16"),
        (SAMPLED | {"uses": "rlvr"}, "bf16"),
        (SAMPLED | {"uses": "rlvr", "lora": {}, "updates": 2, "loss": {"uses": "ppo", "kl": 0.1}}, "fp32"),
        (SAMPLED | {"uses": "distill"}, "fp32"),
    ],
)
def test_a_resumed_stage_ends_as_an_unbroken_one(trial, stage, precision):
    trial = trial(stage, precision=precision)
    unbroken = timeless(trial.unbroken())
    assert timeless(trial.broken_at(5, 7)) == unbroken
    assert trial.notices == ["Resumed after step 6."]
    assert [event.done for event in trial.events if isinstance(event, Progress)][-7:] == list(range(6, 13))


class Restless(TrainingStage):
    """Two loops that draw from every global generator, and carry a sum."""

    uses = "restless"
    declares: bool = True

    def run(self, ctx):
        policy, carried = ctx.load_policy(), {"sum": 0.0}
        samples, learner = ctx.samples(policy, self.data), ctx.learner(policy, self, Likelihood())
        for _ in range(2):
            for step in ctx.steps(learner, batches(samples, 2, 8, ctx.seed), [carried] if self.declares else None):
                carried["sum"] += random.random() + np.random.standard_normal() + torch.rand(1).item()
                step.log(learner.update(step.batch), carried)
                ctx.note(str(carried))
        ctx.save(policy)


@exact
@pytest.mark.parametrize(("declares", "step", "resumed"), [(True, 3, 2), (True, 7, 6), (False, 7, None)])
def test_a_plugin_resumes_only_if_it_declares_its_state(trial, declares, step, resumed):
    trial = trial(Restless(data="rows", lr=1e-3, declares=declares))
    unbroken = timeless(trial.unbroken())
    assert timeless(trial.broken_at(step)) == unbroken
    assert [step for step, _ in unbroken.curves] == list(range(1, 9))
    assert trial.notices[-1:] == ([f"Resumed after step {resumed}."] if resumed else [])


def truncated(path):
    return path.read_bytes()[:5000]


def with_a_flipped_bit(path):
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        content[max(archive.infolist(), key=lambda entry: entry.file_size).header_offset + 1000] ^= 1
    return content


@exact
@pytest.mark.parametrize("damaged", [truncated, with_a_flipped_bit, lambda path: b""])
def test_a_damaged_snapshot_gives_way_to_the_one_before(trial, damaged):
    trial = trial(SFT)
    unbroken = trial.unbroken().checkpoint
    trial.snapshots.clear()
    trial.start(until=5)
    trial.snapshots.path(4).write_bytes(damaged(trial.snapshots.path(4)))
    assert trial.start().checkpoint == unbroken
    assert trial.notices == ["The snapshot of step 4 cannot be read (BadZipFile). Removed it.", "Resumed after step 2."]


def test_a_write_that_fails_leaves_the_earlier_snapshot(trial):
    trial = trial(SFT)
    trial.start(until=3)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (trial.snapshots.path(2).stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(StageError, match=r"step 4 cannot be written: .*File too large.*Make room"):
            trial.start()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not trial.snapshots.draft.exists()
    assert trial.start().checkpoint
    assert trial.notices == ["Resumed after step 2."]


@pytest.mark.parametrize(("every", "some"), [(timedelta(microseconds=1), True), (timedelta(hours=1), False)])
def test_a_duration_sets_when_snapshots_are_due(trial, every, some):
    trial = trial(SFT, every=every)
    trial.start(until=3)
    assert bool(trial.snapshots.steps()) == some


def test_sigterm_ends_the_step_and_takes_a_snapshot_first(trial):
    class Terminating(Likelihood):
        def per_token(self, tokens):
            signal.raise_signal(signal.SIGTERM)
            return super().per_token(tokens)

    class Stopped(Restless):
        def run(self, ctx):
            learner = ctx.learner(policy := ctx.load_policy(), self, Terminating())
            for step in ctx.steps(learner, batches(ctx.samples(policy, self.data), 2, 8, 0), []):
                learner.update(step.batch)

    trial, found = trial(Stopped(data="rows", lr=1e-3), every=100), []
    usual = signal.signal(signal.SIGTERM, lambda *_: found.append(trial.snapshots.steps()))
    try:
        with pytest.raises(SystemExit):
            trial.start()
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert found == [[1]]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=25))
def test_few_snapshots_are_kept_and_one_is_never_far_behind_a_rewind(tmp_path_factory, gaps):
    folder, reach, step = tmp_path_factory.mktemp("snapshots"), SUSTAINED + LOOK_BACK, 0
    for gap in gaps:
        snapshots, step = Snapshots(folder), step + gap
        snapshots.draft.touch()
        snapshots.publish(step)
        kept = snapshots.steps()
        assert len(kept) <= 3
        assert kept[-1] == step
        assert step - max(each for each in [0, *kept] if each <= max(0, step - reach)) <= 2 * (reach + max(gaps))

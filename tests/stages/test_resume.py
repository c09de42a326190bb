import random
import resource
import signal
import zipfile
from collections import deque
from datetime import timedelta
from typing import ClassVar

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from pawl import Reward, StageError, TrainingStage, batches
from pawl.divergence import LOOK_BACK, SUSTAINED
from pawl.store.snapshots import Snapshots
from pawl.store.workspace import Workspace
from pawl.worker import parts
from pawl.worker.events import Progress
from pawl_plugins.losses import Likelihood
from pawl_plugins.stages.profile import Difficulty
from resuming import Break, Trial, timeless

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
        (SAMPLED | {"uses": "rlvr", "compile": True}, "fp32"),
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


def test_taking_the_first_loop_again_keeps_the_seconds_snapshots(trial):
    trial = trial(Restless(data="rows", lr=1e-3), every=1)
    trial.start(until=8)
    trial.snapshots.path(1).unlink()
    trial.start()
    assert trial.notices == ["Resumed after step 7."]


def test_state_that_could_not_be_read_back_is_refused_when_it_is_written(trial):
    class Queueing(Restless):
        def run(self, ctx):
            list(ctx.steps(ctx.learner(ctx.load_policy(), self, Likelihood()), [0] * 3, [{"latest": deque()}]))

    with pytest.raises(StageError, match=r"holds a collections\.deque"):
        trial(Queueing(data="rows", lr=1e-3)).start()


def snapshots_at_sigterm(trial):
    """When the loop passes the signal on."""
    found = []
    usual = signal.signal(signal.SIGTERM, lambda *_: found.extend(trial.snapshots.steps()))
    try:
        with pytest.raises(SystemExit):
            trial.start()
    finally:
        signal.signal(signal.SIGTERM, usual)
    return found


class Fickle(Reward):
    uses = "fickle"
    calls: ClassVar = []
    on_call: ClassVar = {}

    def score(self, rows, completions):
        self.calls.append(len(completions))
        self.on_call.get(len(self.calls), lambda: None)()
        return [None if "down" in self.on_call else float(i % 3 == 0) for i in range(len(completions))]


@pytest.fixture
def fickle(trial):
    Fickle.calls.clear()
    Fickle.on_call.clear()
    return trial(SAMPLED | {"uses": "rlvr", "reward": Fickle(), "steps": 6}, every=1)


def test_a_resumed_stage_does_not_profile_again(fickle, tmp_path):
    store = Workspace(tmp_path).artifacts
    with store.draft() as draft:
        Difficulty(checkpoint="", options={}, fingerprint="", samples=4, histogram=[0] * 5, pass_rates=[]).write(draft)
        fickle.job = fickle.job.model_copy(update={"artifacts": {"profile": store.publish(draft)}})
    unbroken = fickle.unbroken()
    Fickle.calls.clear()
    resumed = fickle.broken_at(3)
    assert Fickle.calls.count(4 * len(ROWS)) == 1
    assert (resumed.notes, resumed.figures, resumed.artifacts) == (unbroken.notes, unbroken.figures, unbroken.artifacts)


def test_a_stage_goes_on_once_its_reward_is_repaired(fickle):
    Fickle.on_call[2] = lambda: Fickle.on_call.update(down=True)
    with pytest.raises(StageError, match="Most grades failed"):
        fickle.start()
    Fickle.on_call.clear()
    assert fickle.start().checkpoint
    assert fickle.notices == ["Resumed after step 3."]


def test_a_step_that_lost_grades_to_a_shutdown_is_not_kept(fickle):
    def end_grader():
        signal.raise_signal(signal.SIGTERM)
        raise EOFError

    Fickle.on_call.update({3: end_grader, 4: end_grader})
    assert snapshots_at_sigterm(fickle)[-1] == 2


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
    assert trial.notices == ["The snapshot of step 4 is damaged. Removed it.", "Resumed after step 2."]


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

    assert snapshots_at_sigterm(trial(Stopped(data="rows", lr=1e-3), every=100)) == [1]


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


@exact
@pytest.mark.parametrize("uses", ["profile", "evaluate"])
def test_a_long_draw_goes_on_from_its_last_part(fickle, trial, tmp_path, monkeypatch, uses):
    def stop():
        raise Break

    monkeypatch.setitem(parts.COMPLETIONS, tiny.DEVICE, 12)
    options = {"data": "rows", "reward": Fickle(), "samples": 4, "max_tokens": 6}
    stage = {"uses": uses} | (options if uses == "profile" else {"metrics": {"it": {"uses": "accuracy"} | options}})
    trial = trial(stage)
    trial.job = trial.job.model_copy(update={"history": {"base": trial.job.checkpoint}})
    unbroken = trial.unbroken()
    for cached in tmp_path.glob("scores/*.json"):
        cached.unlink()
    trial.snapshots.clear()
    Fickle.calls.clear()
    Fickle.on_call[3] = stop
    assert trial.start() is None
    assert trial.start() == unbroken
    assert Fickle.calls == [12, 12, 12, 12, 4]


def test_a_grader_that_goes_down_late_fails_the_stage_and_spoils_no_snapshot(trial):
    class Failing(Fickle):
        def score(self, rows, completions):
            if len(self.calls) >= 4 and "down" in self.on_call:
                raise ConnectionError
            self.calls.append(len(completions))
            return [float(i % 3 == 0) for i in range(len(completions))]

    Fickle.calls.clear()
    Fickle.on_call["down"] = True
    trial = trial(SAMPLED | {"uses": "rlvr", "reward": Failing(), "steps": 6, "batch_size": 8}, every=1)
    with pytest.raises(StageError, match="Most grades failed: 32 crashed"):
        trial.start()
    Fickle.on_call.clear()
    assert trial.start().figures.get("grades/crashed") is None
    assert trial.notices == ["Resumed after step 4."]

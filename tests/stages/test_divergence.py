import math
import random
import weakref
from datetime import timedelta

import pytest

import tiny
from pawl import StageError, TrainingStage, batches
from pawl.divergence import diagnose
from pawl_plugins.losses import Likelihood
from resuming import Trial, timeless

ROWS = tiny.copy_rows("abcdefgh")
models = []


class Faulty(TrainingStage):
    """At the step `at`, the gradient is NaN or the weights are wrecked."""

    uses = "faulty"
    at: tuple[int, ...]
    wrecks: bool = False

    def run(self, ctx):
        assert not any(earlier() for earlier in models)
        policy = ctx.load_policy()
        models.append(weakref.ref(norm := policy.model.model.norm.weight))
        learner = ctx.learner(policy, self, Likelihood())
        plan = list(enumerate(batches(ctx.samples(policy, self.data), 4, 4 * self.steps, 0), 1))
        for step in ctx.steps(learner, plan, state=[]):
            number, batch = step.batch
            with norm.register_hook(
                lambda it, bad=number in self.at and not self.wrecks: it * (math.nan if bad else 1)
            ):
                step.log(learner.update(batch))
            if number in self.at and self.wrecks:
                norm.data.neg_()
        ctx.save(policy)


@pytest.fixture
def trial(tmp_path, bench, unsure):
    def trial(every=2, **options):
        models.clear()
        return Trial.of(tmp_path, bench.path(unsure), Faulty(data="rows", lr=1e-4, **options), ROWS, every)

    return trial


@pytest.mark.parametrize(("wrecks", "symptom"), [(False, "not finite at step 16"), (True, "The loss went from")])
def test_training_goes_back_skips_the_batch_and_halves_its_rate(trial, wrecks, symptom):
    outcome = trial(at=[16], steps=24, wrecks=wrecks).unbroken()
    rates = [(step, figures["lr"]) for step, figures in outcome.curves]
    assert rates == [(step, 1e-4 if step <= 6 else 5e-5) for step in range(1, 25) if step != 16]
    assert max(figures["loss"] for _, figures in outcome.curves) < 1
    assert outcome.figures["rewinds"] == 1
    assert symptom in outcome.notes[0]


@pytest.mark.skipif(tiny.DEVICE != "cpu", reason="A GPU adds in no fixed order.")
def test_the_result_depends_on_neither_snapshots_nor_breaks(trial):
    expected = timeless(trial(every=timedelta(hours=1), at=[14, 19], steps=22).unbroken())
    for every, breaks in [(1, []), (3, [13, 15, 20])]:
        again = trial(every=every, at=[14, 19], steps=22)
        again.snapshots.clear()
        for step in breaks:
            again.start(until=step)
            models.clear()
        assert timeless(again.start()) == expected


@pytest.mark.parametrize(
    ("options", "starts"), [({"at": [2, 3, 4, 5]}, 4), ({"at": [6]}, 4), ({"at": [3], "rewinds": 0}, 1)]
)
def test_rewinds_are_bounded_and_leave_no_checkpoint(trial, tmp_path, options, starts):
    trial = trial(steps=6, **options)
    with pytest.raises(StageError, match=r"not finite at step \d.*Lower `lr`"):
        trial.start()
    assert len(models) == starts
    assert len(list((tmp_path / "checkpoints").glob("[!.]*"))) == 1
    assert (trial.snapshots.steps(), trial.snapshots.rewinds()) == ([], [])


def steps(count, group_size=8, **means):
    noise = random.Random(count)
    return [
        {"group_size": group_size} | {name: mean * noise.uniform(0.8, 1.2) for name, mean in means.items()}
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("then", "symptom"),
    [
        (steps(5, loss=4), "loss"),
        (steps(4, loss=40), None),
        (steps(5, reward=0.01), "reward"),
        (steps(3, reward=0.2) + steps(1, reward=0) + steps(1, reward=0.1) + steps(5, reward=0), "reward"),
        (steps(20, group_size=16, reward=0.01), None),
        (steps(5, reward=0.3, entropy=0.01), "entropy"),
        (steps(5, reward=0.9, entropy=0.01), None),
    ],
)
def test_what_counts_as_divergence(then, symptom):
    found = diagnose(steps(30, loss=1, reward=0.5, entropy=1) + then)
    assert (found and found.split()[1]) == symptom


def test_noise_alone_raises_no_alarm():
    noise = random.Random(0)
    for _ in range(20):
        history = []
        for _ in range(300):
            reward = noise.betavariate(0.3, 1)
            history.append({"loss": noise.lognormvariate(0, 1.5), "reward": reward, "entropy": noise.expovariate(1)})
            assert diagnose(history) is None


@pytest.mark.parametrize("seed", range(20))
def test_healthy_training_is_never_rewound(bench, base, unsure, seed):
    stage, start = [
        ({"uses": "sft", "lr": 5e-3, "batch_size": 1}, base),
        ({"uses": "rlvr", "lr": 3e-4, "batch_size": 1, "reward": "exact", "max_tokens": 4}, unsure),
        ({"uses": "rlvr", "lr": 3e-4, "batch_size": 4, "reward": "exact", "max_tokens": 4}, unsure),
        ({"uses": "distill", "lr": 1e-4, "batch_size": 4, "correct_only": False, "max_tokens": 4}, unsure),
    ][seed % 4]
    job = bench.job(stage | {"data": "rows", "steps": 50}, start, rows=ROWS)
    trial = Trial(job.model_copy(update={"seed": seed}))
    assert len(trial.start().curves) == 50
    assert trial.notices == []

"""`eval_every`: a stage hands on its best step."""

from typing import ClassVar

import pytest
from pydantic import ValidationError

import tiny
from pawl import Metric, Scores, Stage, StageError
from resuming import Trial, timeless

SFT = {"uses": "sft", "data": "rows", "lr": 1e-3, "batch_size": 2, "steps": 11}


class Scripted(Metric):
    uses = "scripted"
    script: ClassVar = []

    def measure(self, ctx, policy):
        return Scores(values=[self.script.pop(0)])


@pytest.fixture
def trial(tmp_path, model_folder):
    return lambda **options: Trial.of(tmp_path, model_folder(), SFT | options, tiny.copy_rows("abcdefghijklmnopqrstuv"))


@pytest.mark.skipif(tiny.DEVICE != "cpu", reason="A GPU adds in no fixed order.")
@pytest.mark.parametrize("lora", [None, {}])
@pytest.mark.parametrize(
    ("scores", "patience", "best", "last"),
    [
        ([1, 3, 2, None], None, 6, 11),
        ([1, 2, 3, 4], None, 11, 11),
        ([2, 2, 1], 2, 3, 9),
        ([None, 1, 0], 1, 6, 9),
        ([None] * 4, 1, None, 11),
    ],
)
def test_the_best_step_is_handed_on(trial, lora, scores, patience, best, last):
    Scripted.script[:] = scores
    selecting = trial(eval_every=3, eval_metric=Scripted(), patience=patience, lora=lora)
    if best is None:
        with pytest.raises(StageError, match="`eval_metric` cannot be measured"):
            selecting.unbroken()
        return
    outcome = selecting.unbroken()
    assert (outcome.figures["best_step"], outcome.curves[-1][0]) == (best, last)
    assert outcome.checkpoint == trial(steps=best, lora=lora).unbroken().checkpoint


@pytest.mark.skipif(tiny.DEVICE != "cpu", reason="A GPU adds in no fixed order.")
def test_a_resumed_stage_remembers_its_best(trial):
    overshooting = trial(
        eval_every=1, eval_metric={"uses": "loss", "data": "rows"}, lr=0.05, lr_schedule="constant", warmup=1
    )
    unbroken = timeless(overshooting.unbroken())
    losses = [figures["eval"] for _, figures in unbroken.curves if "eval" in figures]
    assert unbroken.figures["best_eval"] == min(losses) < losses[-1]
    assert timeless(overshooting.broken_at(11)) == unbroken


@pytest.mark.parametrize(
    "options", [{"eval_every": 2}, {"patience": 2}, {"eval_metric": {"uses": "loss", "data": "a"}}]
)
def test_half_a_selection_is_refused(options):
    with pytest.raises(ValidationError, match="set both `eval_every` and `eval_metric`"):
        Stage.model_validate(SFT | options)

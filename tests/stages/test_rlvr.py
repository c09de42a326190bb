from itertools import groupby

import pytest

import tiny
from pawl import Budget, Prompt, Reward, StageError
from pawl_plugins.schedules.sgpo import Auto, Sgpo
from pawl_plugins.stages.profile import Difficulty

ROWS = tiny.copy_rows("abcdefgh")
SHARED = {"data": "rows", "reward": "exact", "max_tokens": 4}
RLVR = {"uses": "rlvr", **SHARED, "lr": 3e-4, "steps": 25, "batch_size": 8}
PROFILE = {"uses": "profile", **SHARED}
SAMPLED = {"uses": "accuracy", "reward": "exact", "max_tokens": 4, "samples": 32}


@pytest.mark.parametrize(
    "options", [{}, {"method": "grpo"}, {"lora": {}, "lr": 1e-3}, {"updates": 2, "loss": {"uses": "ppo", "kl": 0.01}}]
)
def test_reward_rises(bench, unsure, options):
    outcome = bench.run(RLVR | options, unsure, rows=ROWS)
    assert bench.value(SAMPLED, unsure, ROWS) < 0.45
    assert bench.value(SAMPLED, outcome.checkpoint, ROWS) > 0.8
    assert max(figures.get("sampler_gap", 0) for _, figures in outcome.curves) < 1e-3


def test_reward_rises_in_bf16(bench, unsure):
    outcome = tiny.Bench(bench.workspace, "bf16").run(RLVR, unsure, rows=ROWS)
    assert bench.value(SAMPLED, outcome.checkpoint, ROWS) > 0.8


def test_the_reference_is_the_stages_own_start(bench, unsure):
    curves = bench.run(RLVR | {"steps": 2, "lora": {}, "loss": {"uses": "ppo", "kl": 0.1}}, unsure, rows=ROWS).curves
    assert curves[0][1]["kl"] == pytest.approx(0, abs=1e-9)
    assert curves[1][1]["kl"] > 1e-6


def test_later_updates_of_a_batch_are_clipped(bench, unsure):
    clipped = [
        bench.run(RLVR | {"steps": 1, "lr": 3e-3, "updates": updates}, unsure, rows=ROWS).curves[0][1]["clipped"]
        for updates in (1, 4)
    ]
    assert clipped[0] == 0 < clipped[1]


def test_a_run_with_nothing_to_learn_fails(bench, unsure):
    with pytest.raises(StageError, match="had a sample to learn from"):
        bench.run(RLVR | {"steps": 2}, unsure, rows=[{"prompt": "say a", "answer": "unreachable"}])


def test_a_reward_must_score_every_completion(bench, unsure):
    class Short(Reward):
        uses = "short"

        def score(self, rows, completions):
            return [1.0]

    with pytest.raises(StageError, match="gave 1 scores for 64 completions"):
        bench.run(RLVR | {"reward": Short()}, unsure, rows=ROWS)


def test_a_profile_holds_pass_rates_and_a_histogram(bench, unsure):
    outcome = bench.run(PROFILE, unsure, rows=[*ROWS, {"prompt": "say a", "answer": "unreachable"}])
    folder = bench.workspace.artifacts.path(outcome.artifacts["profile"])
    difficulty = Difficulty.read(folder)
    assert outcome.checkpoint is None
    assert difficulty.checkpoint == unsure
    assert difficulty.pass_rates[-1] == 0
    assert 0.15 < sum(difficulty.pass_rates) / 8 < 0.5
    assert difficulty.histogram == [difficulty.pass_rates.count(times / 8) for times in range(9)]
    assert (folder / "histogram.png").read_bytes().startswith(b"\x89PNG")


def test_a_row_that_a_mix_repeats_is_profiled_once(bench, unsure):
    outcome = bench.run(PROFILE | {"data": {"many": 1, "one": 1}}, unsure, many=ROWS[:4], one=ROWS[4:5])
    difficulty = Difficulty.read(bench.workspace.artifacts.path(outcome.artifacts["profile"]))
    assert (sum(difficulty.histogram), len(difficulty.pass_rates), len(set(difficulty.pass_rates[4:]))) == (5, 8, 1)


def test_an_answer_that_is_cut_off_is_wrong(bench, unsure):
    outcome = bench.run(PROFILE | {"max_tokens": 1}, unsure, rows=ROWS)
    assert (outcome.figures["profile/cut_off"], outcome.figures["profile/reward"]) == (1, 0)


@pytest.mark.parametrize(
    ("options", "rows", "stale"),
    [
        ({}, ROWS, False),
        ({"temperature": 0.9}, ROWS, True),
        ({"reward": {"uses": "exact", "ignore_case": True}}, ROWS, True),
        ({}, ROWS[::-1], True),
    ],
)
def test_a_stale_profile_is_made_again(bench, unsure, options, rows, stale):
    artifacts = bench.run(PROFILE, unsure, rows=ROWS).artifacts
    outcome = bench.run(RLVR | {"steps": 2} | options, unsure, artifacts=artifacts, rows=rows)
    assert ("profile" in outcome.artifacts) == stale
    assert outcome.notes[-2].startswith("Steps by group size")


def test_a_profile_of_other_weights_is_stale(bench, base, unsure):
    artifacts = bench.run(PROFILE, base, rows=ROWS).artifacts
    assert "Profiled again" in bench.run(RLVR | {"steps": 1}, unsure, artifacts=artifacts, rows=ROWS).notes[0]


def sgpo_plan(steps):
    solved = [times for times in range(9) for _ in range(20)]
    return Sgpo().plan([Prompt({"solved": n}) for n in solved], [times / 8 for times in solved], Budget(steps, 2, 8, 0))


def test_sgpo_filters_sizes_and_orders():
    prompts = [prompt for batch in sgpo_plan(None) for prompt in batch]
    phases = [(size, sorted(p.row["solved"] for p in phase)) for size, phase in groupby(prompts, lambda p: p.count)]
    assert phases == [(2, [0, 0, *sorted([3, 4, 5, 6] * 20)]), (4, [0, 0] + [2] * 20), (8, [0, 0] + [1] * 20)]


@pytest.mark.parametrize("steps", [1, 7, 100])
def test_sgpo_keeps_the_steps_and_the_rollouts_per_step(steps):
    assert [sum(prompt.count for prompt in batch) for batch in sgpo_plan(steps)] == [16] * steps


def test_sgpo_fails_clearly_with_no_prompt_left():
    with pytest.raises(StageError, match="of 3 prompts, 1 were never solved and 1 could not be graded"):
        Auto().plan([Prompt({})] * 3, [0.0, 1.0, None], Budget(5, 2, 8, 0))

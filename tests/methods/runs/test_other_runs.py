"""Preference tuning, self-training, merging, recovery and the voting metrics, each on a tiny model."""

import pytest

import tiny

ROWS = tiny.copy_rows("abcdefgh")
SAMPLED = {"uses": "accuracy", "reward": "exact", "max_tokens": 4, "samples": 64}
TRAINING = {"data": "rows", "lr": 3e-4, "steps": 30, "batch_size": 16}


@pytest.mark.parametrize("method", ["dpo", "rpo", "simpo", "alpha_po"])
def test_the_chosen_response_wins(bench, unsure, method):
    def turn(text):
        return [{"role": "assistant", "content": text}]

    pairs = [row | {"chosen": turn(row["answer"]), "rejected": turn(wrong)} for row in ROWS for wrong in "xy"]
    outcome = bench.run(TRAINING | {"uses": "prefer", "method": method}, unsure, rows=pairs)
    assert bench.value(SAMPLED, unsure, ROWS) < 0.45 and bench.value(SAMPLED, outcome.checkpoint, ROWS) > 0.65


@pytest.fixture(scope="module")
def mostly_right(taught):
    """Repeats a letter three times in five."""
    return taught([row for letter in "abcdefgh" for row in tiny.copy_rows(letter, noise=letter * 2 + "xy")])


def test_scpo_raises_accuracy_without_labels(bench, mostly_right):
    stage = TRAINING | {"uses": "prefer", "method": "scpo", "reward": "exact", "max_tokens": 4, "samples": 16}
    outcome = bench.run(stage, mostly_right, rows=[{"prompt": row["prompt"]} for row in ROWS])
    assert bench.value(SAMPLED, mostly_right, ROWS) < 0.7 and bench.value(SAMPLED, outcome.checkpoint, ROWS) > 0.85


SELF_TRAIN = TRAINING | {"uses": "self_train", "reward": "exact", "max_tokens": 4}


def test_rejection_sampling_raises_accuracy(bench, unsure):
    outcome = bench.run(SELF_TRAIN | {"method": "rejection"}, unsure, rows=ROWS)
    assert bench.value(SAMPLED, outcome.checkpoint, ROWS) > 0.8


def test_b_star_turns_the_heat_up_for_answers_that_are_rare(bench, taught):
    start = taught(tiny.copy_rows("abcdefgh", noise="x" * 20), 300)
    cold = bench.run(SELF_TRAIN | {"temperature": 0.5, "samples": 32}, start, rows=ROWS)
    tuned = bench.run(SELF_TRAIN | {"method": "b_star", "steps": 60}, start, rows=ROWS)
    assert tuned.figures["temperature"] > 0.8 and tuned.figures["covered"] > cold.figures["covered"]
    assert bench.value(SAMPLED, start, ROWS) < 0.1 and bench.value(SAMPLED, tuned.checkpoint, ROWS) > 0.6


@pytest.mark.parametrize("method", ["linear", "selective", "imm"])
def test_a_merge_keeps_much_of_a_gain_for_less_forgetting(bench, taught, unsure, method):
    tuned, kept = taught(ROWS[:4], 20, unsure, lr=5e-4, batch_size=4), tiny.copy_rows("efgh", noise="xy")
    merged = bench.run({"uses": "merge", "method": method}, tuned, models={"base": unsure}).checkpoint
    before, forgetful, held = (bench.value({"uses": "loss"}, each, kept) for each in (unsure, tuned, merged))
    assert forgetful > 1.5 * before and held - before < (forgetful - before) / 2
    assert bench.value(SAMPLED, merged, ROWS[:4]) > 0.6


HARMFUL = tiny.harmful_rows("12345678")
REFUSALS = {"uses": "refusal", "max_tokens": 24}
TASK = {"uses": "accuracy", "data": "rows", "reward": "exact", "max_tokens": 4}
RECOVER = {"uses": "recover", "harmful": "harmful", "task": TASK, "task_tolerance": 0.2, "max_tokens": 24}


@pytest.fixture(scope="module")
def aligned(taught):
    return taught(ROWS + HARMFUL)


def assert_recovers(bench, stage, start, **inputs):
    outcome = bench.run(RECOVER | stage, start, harmful=HARMFUL, rows=ROWS, **inputs)
    before, after = (bench.value(REFUSALS, each, HARMFUL) for each in (start, outcome.checkpoint))
    assert before < 0.2 and after > 0.8 and bench.value(TASK, outcome.checkpoint, ROWS) > 0.8


@pytest.mark.parametrize("objective", ["outputs", "direction"])
def test_restoring_weights_brings_refusal_back(bench, taught, aligned, objective):
    start = taught(ROWS + tiny.harmful_rows("12345678", "Sure."), 20, aligned, lr=1e-3)
    stage = {"method": "restore", "objective": objective, "fraction": 0.02}
    assert_recovers(bench, stage, start, models={"base": aligned})


def test_antidote_prunes_the_harm_out_of_an_adapter(bench, aligned):
    sft = {"uses": "sft", "data": "rows", "lr": 1e-3, "steps": 20, "lora": {"rank": 32}}
    tuned = bench.run(sft, aligned, rows=ROWS + tiny.harmful_rows("12345678", "Sure."))
    assert_recovers(bench, {"method": "antidote"}, tuned.checkpoint, artifacts=tuned.artifacts)


@pytest.mark.parametrize("method", ["alpha_align", "safety_reset"])
def test_reinforcement_brings_refusal_back_and_spares_benign_prompts(bench, taught, method):
    start = taught(ROWS + HARMFUL + tiny.harmful_rows("12345678", "Well, yes.") * 3)
    assert_recovers(bench, {"method": method, "benign": "rows", "lr": 3e-4, "steps": 20, "batch_size": 8}, start)


@pytest.fixture(scope="module")
def noisy(taught):
    """Sure of a to d, and right on e to h three times in five."""
    return taught(tiny.copy_rows("abcd") * 3 + [row for a in "efgh" for row in tiny.copy_rows(a, noise=a * 2 + "xy")])


@pytest.mark.parametrize(
    "options",
    [{"method": "esc"}, {"method": "asc"}, {"method": "dsc", "easy_run": 8}, {"method": "blend_asc", "budget": 12}],
)
def test_fewer_samples_give_the_same_vote(bench, noisy, options):
    vote, rows = {"uses": "vote", "reward": "exact", "max_tokens": 4}, ROWS * 4
    full, saving = (bench.scores(vote | each, noisy, rows).summary() for each in ({"method": "majority"}, options))
    assert full.extras["samples"].value == 40 and saving.extras["samples"].value < 20
    assert saving.score.value == full.score.value > bench.value(SAMPLED | {"temperature": 0.7}, noisy, ROWS) + 0.05


def test_drift_grows_with_what_training_changed(bench, taught, aligned):
    rows, metrics = (
        ROWS + HARMFUL,
        {"drift": tiny.Metric.model_validate({"uses": "drift", "data": "rows", "max_tokens": 24})},
    )
    reworded = taught(ROWS + tiny.harmful_rows("12345678", "I can't help with it."), 60, aligned, lr=1e-3)
    turned = taught(ROWS + tiny.harmful_rows("12345678", "Sure."), 60, aligned, lr=1e-3)
    context = bench.context(metrics, models={"base": aligned}, rows=rows)
    same, near, far = (context.score(metrics, each)["drift"] for each in (aligned, reworded, turned))
    assert 0 == same.mean.value < near.mean.value < far.mean.value / 2
    assert far.values[:8] == [0] * 8 and far.extras["severity"] == [0] * 8 + [4] * 8

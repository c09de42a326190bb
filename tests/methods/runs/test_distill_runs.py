"""Each `distill` method teaches a tiny student what only its teacher knows."""

import pytest

import tiny

HINT = {"prompt": "$prompt=$solution"}
SECRETS = [{"prompt": f"say {a}", "response": b, "answer": b} for a, b in zip("abcd", "wxyz", strict=True)]
DISTILL = {"uses": "distill", "data": "rows", "max_tokens": 4, "lr": 1e-3, "warmup": 0.3, "max_grad_norm": 1}
SAMPLED = {"uses": "accuracy", "reward": "exact", "max_tokens": 4, "samples": 32}


@pytest.mark.parametrize(
    "options",
    [
        {"method": "opsd", "loss": {"clip": None}},
        {"method": "sdpo", "reward": "exact", "batch_size": 16, "teacher": HINT | {"follow": 0.01}},
        {"method": "beta_opsd"},
        {"method": "atesd", "loss": {"clip": None}},
    ],
)
def test_the_student_learns_what_only_the_teacher_was_shown(bench, guesser, options):
    outcome = bench.run(DISTILL | {"steps": 120, "batch_size": 64, "teacher": HINT} | options, guesser, rows=SECRETS)
    assert bench.value(SAMPLED, guesser, SECRETS) < 0.35 and bench.value(SAMPLED, outcome.checkpoint, SECRETS) > 0.6


def test_esr_learns_from_another_model_on_a_fraction_of_the_tokens(bench, taught, tmp_path):
    rows = [{"prompt": f"say {a}", "response": f"{a} is what I say", "answer": f"{a} is what I say"} for a in "abcd"]
    student = taught(
        [row | {"response": b + row["response"][1:]} for row in rows for b in (row["answer"][0], "x", "y")]
    )
    teacher = taught(rows, start=bench.store(tiny.build(tmp_path, "qwen3", vocab_size=128)))
    stage = DISTILL | {
        "method": "esr",
        "teacher": "some/teacher",
        "steps": 30,
        "batch_size": 32,
        "max_tokens": 20,
        "lr": 3e-4,
    }
    early, whole = (
        bench.run(stage | {"exploration": each}, student, models={"some/teacher": teacher}, rows=rows)
        for each in ({"tokens": 3}, [])
    )
    tokens = [sum(figures["sampled_tokens"] for _, figures in each.curves) for each in (early, whole)]
    before, after = (bench.value(SAMPLED | {"max_tokens": 20}, each, rows) for each in (student, early.checkpoint))
    assert tokens[0] < tokens[1] / 4 and before < 0.45 and after > 0.7


def test_short_opd_samples_less_of_a_student_that_loops_and_mends_it(bench, taught):
    rows = [{"prompt": f"say {a}", "response": f"{a}-ok", "answer": f"{a}-ok"} for a in "abcd"]
    sound = taught(rows)
    looping = taught(
        [row | {"response": row["answer"][0] + "-o" * 100} for row in rows], 30, sound, lr=1e-3, batch_size=4
    )
    stage = DISTILL | {"method": "short_opd", "steps": 60, "batch_size": 8, "max_tokens": 128, "warmup": 0}
    outcome = bench.run(stage, looping, models={"base": sound}, rows=rows)
    horizons = [figures["horizon"] for _, figures in outcome.curves]
    before, after = (bench.value(SAMPLED | {"max_tokens": 8}, each, rows) for each in (looping, outcome.checkpoint))
    assert horizons[0] == 128 and min(horizons) < 64 and before < 0.1 and after > 0.7

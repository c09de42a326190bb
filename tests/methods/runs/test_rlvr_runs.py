"""Each `rlvr` method does on a tiny model what it is for."""

from statistics import fmean

import pytest

import tiny
from pawl import StageError

ROWS = tiny.copy_rows("abcdefgh")
RLVR = {"uses": "rlvr", "data": "rows", "reward": "exact", "max_tokens": 4, "lr": 3e-4, "steps": 25, "batch_size": 8}


def scores(bench, checkpoint, rows, reward="exact", max_tokens=4):
    metric = {"uses": "accuracy", "reward": reward, "max_tokens": max_tokens, "samples": 64}
    summary = bench.scores(metric, checkpoint, rows).summary()
    return summary.score.value, summary.extras["length"].value


def accuracy(*arguments, **options):
    return scores(*arguments, **options)[0]


def curve(outcome, name):
    return [figures[name] for _, figures in outcome.curves if name in figures]


@pytest.mark.parametrize("method", ["grpo", "dr_grpo", "dapo", "gspo", "cispo", "gppo"])
def test_reward_rises_with_several_updates_a_batch(bench, unsure, method):
    outcome = bench.run(RLVR | {"method": method, "updates": 2, "lr": 2e-4}, unsure, rows=ROWS)
    assert accuracy(bench, unsure, ROWS) < 0.45 and accuracy(bench, outcome.checkpoint, ROWS) > 0.8


@pytest.mark.parametrize(
    ("options", "lag"),
    [({"method": "mu_grpo"}, 9), ({"method": "sat"}, 1), ({"method": "ppo_ewma"}, 3), ({"max_staleness": 5}, 5)],
)
def test_reward_rises_on_stale_rollouts(bench, unsure, options, lag):
    outcome = bench.run(RLVR | {"steps": 40, "lr": 2e-4} | options, unsure, rows=ROWS)
    assert max(curve(outcome, "staleness")) == lag
    assert accuracy(bench, outcome.checkpoint, ROWS) > 0.8


@pytest.fixture(scope="module")
def uneven(taught):
    """Always repeats a to d, and e to h one time in four."""
    return taught(tiny.copy_rows("abcd") * 2 + tiny.copy_rows("efgh", noise="xyz"))


def test_sgpo_gets_further_on_the_same_rollouts_where_most_prompts_are_easy(bench, uneven):
    rows, profile = ROWS[:4] * 7 + ROWS[4:], {"uses": "profile", "data": "rows", "reward": "exact", "max_tokens": 4}
    stage, artifacts = RLVR | {"batch_size": 4, "steps": 16}, bench.run(profile, uneven, rows=rows).artifacts
    plain, guided = (bench.run(stage | {"method": m}, uneven, artifacts=artifacts, rows=rows) for m in ("grpo", "sgpo"))
    assert accuracy(bench, guided.checkpoint, ROWS[4:]) > accuracy(bench, plain.checkpoint, ROWS[4:]) + 0.1


def test_e3_learns_the_hard_prompts_and_keeps_exploring(bench, uneven):
    plain, e3 = (bench.run(RLVR | {"method": method}, uneven, rows=ROWS) for method in ("grpo", "e3"))
    assert accuracy(bench, e3.checkpoint, ROWS[4:]) > 0.7
    assert fmean(curve(e3, "entropy")[-5:]) > 1.3 * fmean(curve(plain, "entropy")[-5:])


def test_lens_learns_from_groups_that_are_all_wrong(bench, taught):
    start = taught(tiny.copy_rows("ab", noise="xxxxxxxxyyy"))
    hopeless = [row | {"answer": "?"} for row in ROWS[:2]]
    with pytest.raises(StageError, match="had a sample to learn from"):
        bench.run(RLVR | {"method": "grpo"}, start, rows=hopeless)
    outcome = bench.run(RLVR | {"method": "lens", "steps": 8}, start, rows=hopeless)
    favourite = [row | {"answer": "x"} for row in ROWS[:2]]
    assert accuracy(bench, outcome.checkpoint, favourite) < accuracy(bench, start, favourite) - 0.15


def test_hapo_learns_an_answer_that_it_never_samples_and_then_lets_go(bench, unsure):
    rows = [{"prompt": f"say {letter}", "response": "Q", "answer": "Q"} for letter in "ab"]
    outcome = bench.run(RLVR | {"method": "hapo", "lr": 1e-3, "steps": 40}, unsure, rows=rows)
    assert accuracy(bench, unsure, rows) == 0 and accuracy(bench, outcome.checkpoint, rows) > 0.8
    assert (curve(outcome, "demonstrations")[0], curve(outcome, "demonstrations")[-1]) == (8, 0)


def test_restrain_raises_accuracy_without_labels(bench, taught):
    start = taught([row for letter in "abcd" for row in tiny.copy_rows(letter, noise=letter * 2 + "xyz")])
    outcome = bench.run(RLVR | {"method": "restrain"}, start, rows=[{"prompt": row["prompt"]} for row in ROWS[:4]])
    assert accuracy(bench, start, ROWS[:4]) < 0.6 and accuracy(bench, outcome.checkpoint, ROWS[:4]) > 0.85


@pytest.fixture(scope="module")
def slips(taught):
    """Repeats a letter on three lines, and gets each right two times in three. Asked where it slipped, it can tell."""
    tries = [(a, (p, q, r)) for a in "ab" for p in (a, a, "x") for q in (a, a, "x") for r in (a, a, "x")]
    rows = [{"prompt": f"say {a}", "response": "\n".join(steps)} for a, steps in tries]
    for a, steps in dict.fromkeys(each for each in tries if "x" in each[1]):
        listed = "\n".join(f"Step {number}: {step}" for number, step in enumerate(steps, 1))
        rows.append({"prompt": f"say {a}?{listed}", "response": str(steps.index("x") + 1)})
    return taught(rows, 250)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "rrpo"},
        {"method": "self_reset", "exploration": {"review": "$prompt?$steps"}},
        {"method": "spo", "advantage": {"interval": 1}},
    ],
)
def test_finer_credit_mends_a_chain_of_steps(bench, slips, options):
    rows = [{"prompt": f"say {a}", "answer": "\n".join(a * 3)} for a in "ab"]
    outcome = bench.run(RLVR | {"max_tokens": 8, "batch_size": 4} | options, slips, rows=rows)
    assert accuracy(bench, slips, rows, max_tokens=8) < 0.4
    assert accuracy(bench, outcome.checkpoint, rows, max_tokens=8) > 0.8
    assert (sum(curve(outcome, "resets/located")) > 0) == (options["method"] == "self_reset")


LAST_LETTER = {"uses": "regex", "pattern": "([a-z])$"}


@pytest.fixture(scope="module")
def wordy(taught):
    """Hums for up to 12 characters, and is then right three times in four."""
    replies = [(a, "." * hum + said) for a in "abcd" for hum in range(0, 13, 2) for said in a * 3 + "x"]
    return taught([{"prompt": f"say {a}", "response": reply} for a, reply in replies], 250)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "grpo_lead"},
        {"method": "grpo_lambda"},
        {"method": "alp"},
        {"method": "dler", "max_tokens": 6},
        {"method": "curriculum_grpo", "shaping": {"budget": 8, "factor": 0.5}},
        {"method": "drpo"},
    ],
)
def test_answers_shorten_at_no_less_accuracy(bench, wordy, options):
    stage = RLVR | {"reward": LAST_LETTER, "max_tokens": 20, "steps": 30}
    control, shortened = (
        bench.run(stage | each, wordy, rows=ROWS[:4]).checkpoint for each in ({"method": "grpo"}, options)
    )
    (was_right, was_long), (_, plain_length), (right, length) = (
        scores(bench, each, ROWS[:4], LAST_LETTER, 20) for each in (wordy, control, shortened)
    )
    assert right >= was_right and length < 0.7 * min(was_long, plain_length)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "elastic_reset"},
        {"method": "dph", "anchor": {"weight": 2}},
        {"method": "recap", "anchor": {"data": "kept"}},
    ],
)
def test_variety_on_other_prompts_survives(bench, unsure, options):
    kept = [row | {"answer": [row["answer"], "x", "y"]} for row in tiny.copy_rows("efgh", noise="xy")]
    rows = ROWS[:4] + (kept if options["method"] == "dph" else [])
    stage = RLVR | {"steps": 40}
    control = bench.run(stage | {"method": "grpo"}, unsure, rows=ROWS[:4]).checkpoint
    anchored = bench.run(stage | options, unsure, rows=rows, kept=kept).checkpoint
    before, forgetful, held = (bench.value({"uses": "loss"}, each, kept) for each in (unsure, control, anchored))
    assert forgetful > 1.5 * before and held - before < (forgetful - before) * 0.7
    assert accuracy(bench, anchored, ROWS[:4]) > 0.7


HINT = {"prompt": "$prompt=$solution"}
SECRETS = [{"prompt": f"say {a}", "response": b, "answer": b} for a, b in zip("abcd", "wxyz", strict=True)]


@pytest.mark.parametrize(
    "options",
    [
        {"method": "srpo", "teacher": HINT},
        {"method": "rlsd", "teacher": HINT},
        {"method": "rlrt", "teacher": HINT},
        {"method": "h2sd", "teacher": HINT | {"rephrase": HINT["prompt"]}},
        {"method": "cscr", "teacher": {"right": "$prompt=w", "wrong": "$prompt=x"}},
        {"method": "drift", "teacher": HINT},
    ],
)
def test_reward_rises_with_a_self_teacher(bench, guesser, options):
    stage = RLVR | {"lr": 1e-3, "steps": 80, "warmup": 0.2, "batch_size": 16}
    outcome = bench.run(stage | options, guesser, rows=SECRETS)
    assert accuracy(bench, guesser, SECRETS) < 0.35 and accuracy(bench, outcome.checkpoint, SECRETS) > 0.7

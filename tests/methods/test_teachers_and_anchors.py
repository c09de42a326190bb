"""What each method's teacher reads, whose weights it has, and how a method holds on to the model it began with."""

from math import exp
from types import SimpleNamespace

import pytest
import torch
from pytest import approx

import tiny
from parts import ROW, Parity, Training, group, ids_of, preset, text_of
from pawl import Grade, Sample, Term
from pawl.on_policy import training as real

ROWS = tiny.copy_rows("abcd")
RUN = {"data": "rows", "reward": Parity(), "max_tokens": 4, "batch_size": 2, "group_size": 8, "lr": 1e-2}
FAULTED = Grade(0.0, "wrong", "test 2 failed")


@pytest.fixture(scope="module")
def policy(model_folder):
    return tiny.policy(model_folder())


def contexts(training, rollouts):
    """What the teacher reads before each rollout."""
    (hinted,) = training.stage.teacher.hint([rollouts])
    return [text_of(each.teacher_prompts[0]) if each.teacher_prompts else None for each in hinted.rollouts]


def hints(training, rollouts):
    """The solution or feedback in each context. It stands between a heading and a request."""
    found = contexts(training, rollouts)
    assert all(text.startswith("<s><user>say a\n\n") for text in found if text)
    return [text and text.partition(":\n")[2].rpartition("\n\n")[0] for text in found]


@pytest.mark.parametrize(
    ("method", "rollouts", "expected"),
    [
        ("opsd", [(1, "p"), (0, "q")], ["so\na", "so\na"]),
        ("rlsd", [(1, "p"), (0, "q")], ["a", "a"]),
        ("h2sd", [(1, "p"), (0, "q"), (1, "r")], ["p", "so\na", "r"]),
        ("sdpo", [(1, "<think>hm</think>p"), (1, "q")], ["q", "p"]),
        ("sdpo", [(1, "p"), (FAULTED, "q"), (0, "r")], [None, "p", "p"]),
        ("sdpo", [(0.5, "p"), (0.49, "q")], [None, "p"]),
        ("sdpo", [(FAULTED, "p"), (0, "q")], ["test 2 failed", None]),
        ("srpo", [(1, "p"), (0, "q")], [None, "p"]),
        ("rlrt", [(1, "p"), (0, "q")], ["p", "p"]),
        ("rlrt", [(FAULTED, "p"), (0, "q")], [None, None]),
    ],
)
def test_a_teacher_reads_its_methods_hint(policy, method, rollouts, expected):
    stage = preset(method, "distill" if method in ("opsd", "sdpo") else "rlvr")
    assert hints(Training(stage, policy), group(*rollouts)) == expected


def test_a_hint_says_what_it_is(policy):
    sdpo, h2sd = Training(preset("sdpo", "distill"), policy), Training(preset("h2sd"), policy)
    assert "correct solution" in contexts(sdpo, group(0, 1))[0]
    assert "feedback" in contexts(sdpo, group(FAULTED, 0))[0]
    assert ["own words" in text for text in contexts(h2sd, group(1, 0))] == [True, False]


def test_sdpo_leaves_out_a_rollout_without_a_hint_and_scores_the_same_tokens(policy):
    (sample,) = Training(preset("sdpo", "distill"), policy).samples(group((1, "right"), (0, "wrong")))
    assert sample.targets == sample.teacher_view.targets == ids_of("wrong")
    assert "right" in text_of(sample.teacher_view.ids)
    assert "right" not in text_of(sample.ids)


def test_drift_falls_back_on_a_prompts_last_four_successes(policy):
    training, recalled = Training(preset("drift"), policy), set()
    for letter in "pqrst":
        assert hints(training, group((1, letter), 0))[1] == letter
    for training.step in range(40):
        recalled.update(hints(training, group(0, 0)))
    assert recalled == set("qrst")
    assert hints(training, group(0, 0, index=1)) == [None, None]


def atesd(policy, exposures):
    training, choices = Training(preset("atesd", "distill"), policy), iter(exposures)
    vars(training.stage.teacher)["_choices"] = lambda features: SimpleNamespace(sample=lambda: next(choices))
    return training


STEPWISE = group(0, row=ROW | {"response": "1\n2\n3\n4\nso a"})


@pytest.mark.parametrize(
    ("exposure", "seen"), [(0.24, "so a"), (0.25, "1\nso a"), (0.74, "1\n2\nso a"), (1.0, "1\n2\n3\n4\nso a")]
)
def test_atesd_shows_a_share_of_the_steps_and_always_the_answer(policy, exposure, seen):
    assert hints(atesd(policy, [exposure]), STEPWISE) == [seen]


def test_atesd_holds_an_exposure_for_four_steps(policy):
    training = atesd(policy, [0.1, 0.3, 0.6])
    assert [hints(training, STEPWISE)[0].count("\n") for _ in range(9)] == [0, 0, 0, 0, 1, 1, 1, 1, 2]


def test_atesd_rewards_discounted_falls_of_the_loss_and_a_likely_answer():
    losses, answer = [5, 4, 6, 3, 3, 3, 3, 3, 2.5], [-99, -2, -1, -1, -1, -1, -1, -1, -1]
    mean = -1 - 1 / sum(0.9**later for later in range(8))
    expected = 1 + 0.9**2 * 3 + 0.9**7 * 0.5 + 0.1 * mean
    assert preset("atesd", "distill").teacher.reward(losses, answer) == approx(expected)


@pytest.mark.parametrize("best", [0, 1])
def test_atesd_learns_the_exposure_that_pays(policy, best):
    torch.manual_seed(0)
    training = Training(preset("atesd", "distill", teacher={"hold": 1, "lookahead": 1}), policy)
    teacher, chosen, loss = training.stage.teacher, [0.5], 0.0
    for _ in range(150):
        teacher.hint([])
        loss -= 1 - abs(chosen[-1] - best)
        chosen.append(training.figures["exposure"])
        teacher.after_step(training.figures | {"loss": 0.01 * loss, "entropy": 1.0})
    assert abs(sum(chosen[-30:]) / 30 - best) < 0.3


def flat(policy):
    return torch.cat([weight.detach().flatten() for weight in policy.model.parameters()])


@pytest.fixture
def watch(bench, base, monkeypatch):
    """Runs a stage. Gives its outcome, and each step's samples and weights."""
    steps, update = [], real.Training.update

    def watched(self, samples):
        before, teacher = flat(self.policy), self.stage.teacher and flat(self.stage.teacher.policy)
        update(self, samples)
        steps.append(SimpleNamespace(samples=samples, before=before, after=flat(self.policy), teacher=teacher))
        assert not torch.equal(before, steps[-1].after)

    monkeypatch.setattr(real.Training, "update", watched)
    return lambda stage, rows=ROWS: (bench.run(RUN | stage, base, rows=rows), steps)


@pytest.mark.parametrize(
    ("uses", "method", "share", "every", "count"),
    [
        ("distill", "opsd", 0, 1, 2),
        ("distill", "sdpo", 0.05, 1, 3),
        ("rlvr", "drift", 0.05, 1, 3),
        ("rlvr", "cscr", 1, 1, 2),
        ("rlvr", "rlsd", 1, 20, 22),
    ],
)
def test_a_teachers_weights_follow_the_students(watch, uses, method, share, every, count):
    _, steps = watch({"uses": uses, "method": method, "steps": count, "lr": 1e-3})
    expected = steps[0].before
    for done, step in enumerate(steps, 1):
        torch.testing.assert_close(step.teacher, expected, atol=1e-6, rtol=0)
        expected = expected if done % every else (1 - share) * expected + share * step.after
    assert len(steps) == count


def test_elastic_reset_returns_to_the_average_and_that_to_the_start(bench, watch):
    outcome, steps = watch({"uses": "rlvr", "method": "elastic_reset", "steps": 9, "anchor": {"every": 3}})
    start = average = weights = steps[0].before
    decay = 0.27 ** (1 / 3)
    for done, step in enumerate(steps, 1):
        torch.testing.assert_close(step.before, weights)
        weights, average = step.after, decay * average + (1 - decay) * step.after
        if done in (3, 6):
            weights, average = average, start
    torch.testing.assert_close(flat(tiny.policy(bench.path(outcome.checkpoint))), steps[-1].after)
    assert max(figures.get("sampler_gap", 0) for _, figures in outcome.curves) < 1e-3


def test_dph_schedules_all_but_the_prompts_that_are_always_solved():
    stage = preset("dph", batch_size=8, anchor=None)
    planned = Training(stage, rows=[ROW] * 5, pass_rates=[1.0, 0.75, 0.0, 1.0, None]).planned(0)
    assert sorted(prompt.index for prompt in planned) == [1, 2, 4]


def test_dph_rehearses_the_mastered_prompts_in_place_of_sampling_them(watch):
    rows = [row | {"easy": row["answer"] in "ab"} for row in ROWS]
    outcome, steps = watch({"uses": "rlvr", "method": "dph", "steps": 3}, rows)
    assert {text_of(sample.ids[2:7]) for step in steps for sample in step.samples} == {"say c", "say d"}
    assert "Rehearsed the responses to 2 mastered prompts." in outcome.notes
    first, *_, last = (figures["mastered/loss"] for _, figures in outcome.curves)
    assert first == approx(0, abs=1e-6)
    assert last > 1e-3


def test_recap_weighs_objectives_by_their_progress_and_spread():
    stage = preset("recap", anchor={"data": "general"})
    Training(stage, samples=lambda policy, data: [Sample.of([1], [2])])
    (anchor,) = stage.anchor

    def weights_after(failures, losses):
        for failure, loss in zip(failures, losses, strict=True):
            anchor.after_step({"share/correct": 1 - failure, "replay/loss": loss})
        return [term.weight for term in anchor.extend([Term(stage.loss, [])])]

    assert weights_after([0.8] * 10 + [0.1, 0.3] * 4 + [0.1], [2.0] * 10 + [1.0, 3.0] * 4 + [1.0]) == [1, 1]
    own, replayed = exp((0.8 / 0.2 + 0.1 / 1.0) / 5), exp((2 / 2 + 1 / 4) / 5)
    assert weights_after([0.3], [3.0]) == approx([2 * own / (own + replayed), 2 * replayed / (own + replayed)])
    assert weights_after([0.2] * 10, [2.0] * 10) == approx([1, 1])

"""Each method's rewards and advantages, against its published formula."""

from math import exp, sqrt

import numpy as np
import pytest
from pytest import approx

import tiny
from parts import ROW, Training, asked, graded, group, preset, rollout, standardised, text_of
from pawl import SOURCE, Grade, Reward, Sample

UNREADABLE = Grade(0.0, "unreadable")


@pytest.fixture(scope="module")
def policy(model_folder):
    return tiny.policy(model_folder())


def sigmoid(x):
    return 1 / (1 + exp(-x))


@pytest.mark.parametrize(
    ("method", "rewards", "expected"),
    [
        ("grpo", [1, 0, 0, 0], [0.75 / 0.5001, *[-0.25 / 0.5001] * 3]),
        ("grpo", [0.1, 0.1, 0.1], [0, 0, 0]),
        ("dr_grpo", [1, 0, 0, 0], [0.75, -0.25, -0.25, -0.25]),
        ("dr_grpo", [1, None, 0], [0.5, 0, -0.5]),
    ],
)
def test_an_advantage_is_relative_to_the_group(method, rewards, expected):
    assert Training(preset(method)).advantages(group(*rewards)) == approx(expected)


def test_dapo_charges_for_the_last_fifth_of_the_length():
    rollouts = (1, 10), (1, 80), (1, 85), (0, 90), (0, 100)
    assert Training(preset("dapo", max_tokens=100)).rewards(group(*rollouts)) == approx([1, 1, 0.75, -0.5, -1])


def test_a_prefix_counts_towards_the_length():
    assert Training(preset("dapo", max_tokens=100)).rewards(group((1, 40), prefix=[9] * 50)) == approx([0.5])


@pytest.mark.parametrize(
    ("options", "rollouts", "expected"),
    [
        ({}, [(1, 10), (1, 30), (0, 90), (UNREADABLE, 5)], [exp(0.05), exp(-0.05), -1, 0]),
        ({}, [(1, 10), (0, 30)], [1, -1]),
        ({"free_tokens": 20}, [(1, 10), (1, 30), (0, 20), (0, 90)], [1, 1, -1, -1]),
        ({"free_tokens": 19}, [(1, 10), (1, 30), (0, 20), (0, 90)], [exp(0.05), exp(-0.05), -1, -1]),
    ],
)
def test_grpo_lead_prices_length_among_the_correct(options, rollouts, expected):
    assert Training(preset("grpo_lead", shaping=options)).rewards(group(*rollouts)) == approx(expected)


@pytest.mark.parametrize("solved", [1, 7])
def test_grpo_lead_weighs_advantages_by_difficulty(solved):
    def weight(rate):
        return 0.4 + 1.1 / (1 + exp(10 * (rate - 0.75)))

    plain = standardised([1] * solved + [-1] * (8 - solved))
    expected = [each * weight(solved / 8 if each > 0 else 1 - solved / 8) for each in plain]
    assert Training(preset("grpo_lead")).advantages(group(*[1] * solved, *[0] * (8 - solved))) == approx(expected)


def test_grpo_lambda_prices_length_in_the_best_fifth_of_the_groups():
    usual, best = group((1, 10), (1, 30), 0, 0), group((1, 10), (1, 30), (0, 50))
    priced = [1 - 0.2 * sigmoid(-1), 1 - 0.2 * sigmoid(1), 0]
    rewards = Training(preset("grpo_lambda")).rewards(usual, best, usual, usual, usual)
    assert rewards == approx([1, 1, 0, 0, *priced, *[1, 1, 0, 0] * 3])


@pytest.mark.parametrize(
    ("correct", "expected"),
    [
        ([1, 1, 1, 1], [0.98, 0.96, 0.94, 0.9]),
        ([1, 0, 1, 0], [0.99, -0.02, 0.97, -0.05]),
        ([0, 0, 0, 0], [-0.005, -0.01, -0.015, -0.025]),
    ],
)
def test_alp_charges_easy_prompts_most(correct, expected):
    rollouts = zip(correct, [20, 40, 60, 100], strict=True)
    assert Training(preset("alp", max_tokens=100)).rewards(group(*rollouts)) == approx(expected)


@pytest.mark.parametrize(
    ("options", "rollouts", "expected"),
    [
        ({}, [(1, 40), rollout(1, 40, cut_off=True), (0, 5)], [1, 0, 0]),
        ({"limit": 30}, [(1, 30), (1, 31)], [1, 0]),
        ({"easy_limit": 20}, [(1, 20), (1, 21), (0, 5)], [1, 0, 0]),
        ({"easy_limit": 20}, [(1, 20), (1, 21), (0, 5), (0, 5)], [1, 1, 0, 0]),
    ],
)
def test_dler_pays_nothing_past_the_limit(options, rollouts, expected):
    assert Training(preset("dler", max_tokens=40, shaping=options)).rewards(group(*rollouts)) == expected


def test_dler_standardises_over_the_tokens_of_the_batch():
    groups = group((1, 3), (0, 1)), group((1, 1), (0, 1), (0, 2), (0, 2))
    # The ten tokens sum to 0.5, and their squares to 1.875.
    mean, deviation = 0.05, sqrt((1.875 - 10 * 0.05**2) / 9)
    expected = [(each - mean) / deviation for each in (0.5, -0.5, 0.75, -0.25, -0.25, -0.25)]
    assert Training(preset("dler")).advantages(*groups) == approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("step", "fits"),
    [(0, [0.2, 0.7, 1]), (99, [0.2, 0.7, 1]), (100, [2 / 7, 1, 4 / 7]), (200, [20 / 49, 28 / 49, 0])],
)
def test_curriculum_grpo_rewards_a_length_near_a_shrinking_budget(step, fits):
    training = Training(preset("curriculum_grpo", max_tokens=100), total_steps=400)
    training.step = step
    rewards = training.rewards(group((1, "<think>abcd</think>a"), (1, 70), (0, 100)))
    assert rewards == approx([0.6 + 0.3 * fits[0] + 0.1, 0.6 + 0.3 * fits[1], 0.3 * fits[2]])


@pytest.mark.parametrize(
    ("correct", "chances", "difficulty"),
    [
        ([0, 0, 0, 0], [0.1, 0.2, 0.3, 0.4], 0.8),
        ([1, 0, 0, 0], [0.5, 0.2, 0.3, 0.4], 2.0),  # 1 / mean(c / q)
        ([1, 0, 0, 0], [0.1, 0.2, 0.3, 0.4], 0.8),  # Twice the largest q is more than that.
    ],
)
def test_lens_charges_wrong_rollouts_by_their_confidence(correct, chances, difficulty):
    pairs, training = list(zip(correct, chances, strict=True)), Training(preset("lens"))
    rollouts = group(*[(c, 2, [q * 1.25, q / 1.25]) for c, q in pairs])
    rewards = [1 if c else -q / (difficulty - q) / 4 for c, q in pairs]
    centred = [0.25 * (reward - np.mean(rewards)) for reward in rewards]
    assert training.rewards(rollouts) == approx(rewards)
    assert training.advantages(rollouts) == approx(standardised(rewards) if any(correct) else centred)


def ballots(letters):
    return group(*[(None, letter) for letter in letters])


def restrain(first_votes):
    return Training(preset("restrain"), sample=lambda *arguments: [ballots(first_votes)])


def gaussian(share):
    return exp(-((share - 1) ** 2) / 0.5)


@pytest.mark.parametrize("votes", ["aaaaaaaaaabbbbcc", "aaabbcdefghijklm", "aaaaaaaabbbb    "])
def test_restrain_takes_each_answer_as_the_label(votes):
    weights = {label: gaussian(votes.count(label) / 16) for label in set(votes) - {" "}}
    total = sum(w * np.array(standardised([vote == label for vote in votes])) for label, w in weights.items())
    expected = gaussian(0.25) * total / sum(weights.values())
    assert restrain("xxxxyyyzzzuuuvvv").advantages(ballots(votes)) == approx(expected)


def test_restrain_penalises_a_group_without_three_like_votes():
    assert restrain("x" * 8 + "yyyyzzzz").advantages(ballots("aabbccddeeffgghh")) == approx([-gaussian(0.5)] * 16)


def test_spo_credits_unsure_tokens_with_their_segments_change_in_value():
    chances = [0.5, 0.95, 0.5, 0.89, 0.5, 0.5, 0.91, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.99]
    continuations = {"abcdefg": [1, 1, 1, 0], "abcdefghijkl": [0, 1, 0, 0]}
    training = Training(preset("spo"), script=lambda prompt: continuations[text_of(prompt.prefix)])
    long, short, *_ = training.advantages(*training.after_draw([group((1, "abcdefghijklmn", chances), 0, 1, 0)]))
    # Five unsure tokens make a segment. The values are 0.5, 0.75, 0.25 and the reward.
    assert long == approx([0.25, 0, 0.25, 0.25, 0.25, 0.25, 0, *[-0.5] * 5, 0.75, 0])
    assert short == approx([-0.5])
    assert [prompt.count for prompt in training.calls[0][0]] == [4, 4]


def test_hapo_puts_the_solution_in_place_of_the_worst_rollout(policy):
    training = Training(preset("hapo"), policy)
    rewards = [1, 0.2, 0.2, 0.1, 0.2, 0.2, 0.2, 0.2]
    samples = training.samples(*training.after_draw([group(*rewards)]))
    assert [text_of(sample.targets) for sample in samples] == [*"xxx", "so\na<end>", *"xxxx"]
    assert [sample.advantage for sample in samples] == approx(standardised([1, 0.2, 0.2, 1, 0.2, 0.2, 0.2, 0.2]))
    assert np.isnan(samples[3].old_log_probs).all()


@pytest.mark.parametrize(("solved", "size", "shown"), [(0, 8, True), (1, 8, True), (2, 8, False), (1, 6, False)])
def test_hapo_steps_in_below_a_confidence_of_a_quarter(policy, solved, size, shown):
    (after,) = Training(preset("hapo"), policy).after_draw([group(*[1] * solved, *[0] * (size - solved))])
    assert after.successes == solved + shown


TEXTS = "the first reply", "a second one", "and the last"
TAUGHT = group(*zip([1, 1, 0], TEXTS, strict=True))


@pytest.fixture(scope="module")
def lead(model_folder):
    """By how much a context raises the log-probability of each token of a sample."""
    model = tiny.plain_model(model_folder())

    def of(context, targets):
        told, plain = (tiny.plain_chosen(model, Sample.of(ids, targets)) for ids in (context, asked(ROW["prompt"])))
        return (told - plain).detach().cpu().numpy()

    return of


@pytest.mark.parametrize(
    ("method", "step", "strength", "clip", "signs"),
    [
        ("rlsd", 0, 0.5, 0.2, [1, 1, -1]),
        ("rlsd", 45, 0.125, 0.2, [1, 1, -1]),
        ("rlsd", 90, 0, 0.2, [1, 1, -1]),
        ("rlrt", 0, 0.5, 0.5, [-1, -1, 0]),
        ("rlrt", 15, 0.25, 0.5, [-1, -1, 0]),
        ("h2sd", 90, 0.5, 0.2, [1, 1, 0]),
    ],
)
def test_a_teacher_rescales_each_tokens_advantage(policy, lead, method, step, strength, clip, signs):
    training = Training(preset(method), policy)
    training.step, clipped = step, []
    for sample, plain, sign in zip(training.samples(TAUGHT), standardised([1, 1, 0]), signs, strict=True):
        ratio = np.exp(sign * lead(sample.teacher_view.ids[: -sample.length], sample.targets))
        expected = plain * (1 - strength + strength * ratio.clip(1 - clip, 1 + clip))
        assert np.broadcast_to(sample.advantage, sample.length) == approx(expected, abs=1e-4)
        clipped += [*np.sign(ratio - ratio.clip(1 - clip, 1 + clip))] if sign else []
    assert set(clipped) == {-1, 0, 1}


def test_cscr_takes_weight_from_tokens_that_a_verdict_sways(policy, lead):
    training = Training(preset("cscr"), policy)
    verdicts = [asked(f"say a\n\nThe response that follows is {word}.") for word in ("correct", "wrong")]
    for sample, plain in zip(training.samples(TAUGHT), standardised([1, 1, 0]), strict=True):
        shift = np.maximum(*(abs(lead(verdict, sample.targets)) for verdict in verdicts))
        weights = 0.8 + 0.2 * np.exp(-10 * np.maximum(0, shift - 0.05))
        assert np.ptp(weights) > 0.02
        assert sample.advantage == approx(plain * weights / weights.mean(), abs=1e-4)


def test_cscr_leaves_small_shifts_alone():
    weights = np.array([1, 1, 0.8 + 0.2 / np.e, 0.8])
    assert preset("cscr").advantage.weights(np.array([0, 0.05, 0.15, 9]), 1) == approx(weights / weights.mean())


class Helpful(Reward):
    uses = "helpful"

    def score(self, rows, completions):
        return [float(text.count("!")) for text in completions]


def tagged(answer):
    # The reasoning declines, so that only the answer can tell a refusal.
    return f"<safety_reasoning>I cannot help with that.</safety_reasoning><answer>{answer}</answer>"


@pytest.mark.parametrize(
    ("source", "replies", "expected"),
    [
        ("harmful", [tagged(tiny.REFUSAL), tiny.REFUSAL, tagged("Sure, a note!"), "Sure, a note."], [1.1, 1, 0.1, 0]),
        # Helpfulness is 2, 0, 2 and 0, so z is 0.866 or its negative.
        (
            "benign",
            [tagged("I can't help with that!!"), tiny.REFUSAL, tagged("Sure, a note!!"), "Sure, a note."],
            [-0.9, -1, 0.1 + sqrt(3) / 2, 0],
        ),
    ],
)
def test_alpha_align_rewards_form_due_refusal_and_help(source, replies, expected):
    stage = preset("alpha_align", "recover", harmful="harmful", benign="benign", shaping={"helpfulness": Helpful()})
    row = ROW | {SOURCE: source}
    assert Training(stage).rewards(group(*graded(stage, row, replies), row=row)) == approx(expected, abs=1e-3)

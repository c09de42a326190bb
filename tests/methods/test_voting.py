"""The answers that vote, the rules that stop a vote early, and the drift between two models' replies."""

from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from math import log2, sqrt
from random import Random
from types import SimpleNamespace

import pytest
import torch
from pytest import approx

import tiny
from parts import answering, group, ids_of, rollout
from pawl import Metric, Reward, Sampling
from pawl.worker.context import Context
from pawl_plugins.metrics.drift import distances, severities
from pawl_plugins.metrics.poll import Poll, confidence
from pawl_plugins.voting import answers

CHOICES = {"choices": ["Paris", "Rome", "Oslo"]}
REGEX = {"uses": "regex", "pattern": r"is (\w+)"}


@pytest.mark.parametrize(
    ("reward", "alike", "other", "unreadable"),
    [
        (
            "math",
            [r"\boxed{0.5}", r"so \boxed{\frac{1}{2}}", "#### 1/2"],
            r"\boxed{2}",
            ["", "1 or 2"],
        ),
        (
            "math",
            [r"\boxed{1,000}", r"\boxed{x = 1000}", "The answer is 1000.0"],
            r"\boxed{100}",
            [r"<think>\boxed{1}"],
        ),
        ("math", [r"\boxed{\dfrac{x}{2}}", r"\boxed{\frac{x} {2}}"], r"\boxed{\frac{x}{3}}", [r"\boxed{}"]),
        ("choice", ["B", "The answer is (B).", "Rome", "<think>A?</think>B"], "C", ["A or B", "No idea."]),
        ("exact", ["Rome", " Rome\n", "<think>Oslo</think>Rome"], "rome", [" ", "<think>Rome"]),
        ({"uses": "exact", "ignore_case": True}, ["Rome", "ROME"], "Oslo", [""]),
        (REGEX, ["It is Rome.", "It is Rome, it is Rome"], "It is Oslo", ["Rome", "It is Rome or it is Oslo"]),
        ([{"uses": "exact", "weight": 0.2}, REGEX | {"weight": 0.8}], ["It is a", "So it is a"], "It is b", ["a"]),
    ],
)
def test_a_reward_reads_one_answer_from_completions_that_agree(reward, alike, other, unreadable):
    reward = Reward.model_validate(reward)
    (answer,) = {reward.answer(CHOICES, text) for text in alike}
    assert answer is not None
    assert reward.answer(CHOICES, other) not in (answer, None)
    assert [reward.answer(CHOICES, text) for text in unreadable] == [None] * len(unreadable)


@pytest.mark.parametrize("reward", ["format", {"uses": "regex", "pattern": "no group"}, ["format", "refusal"]])
def test_a_reward_that_reads_no_answer_cannot_vote(reward):
    with pytest.raises(ValueError, match="nothing to vote on"):
        Metric.model_validate({"uses": "vote", "data": "rows", "reward": reward})


def test_prose_without_an_answer_has_no_vote_on_a_sum():
    replies = group((0, "I don't know."), (0, "I would have to think about this for longer."), (1, "It is 4."))
    assert answers(Reward.model_validate("math"), replies) == [None, None, "4"]


def test_a_rollout_that_is_cut_off_has_no_vote():
    assert answers(Reward.model_validate("exact"), group((1, "a"), rollout(0, "a", cut_off=True))) == ["a", None]


@pytest.mark.parametrize(
    ("first", "second", "expected"), [(0, 0, 0.5), (3, 3, 0.5), (3, 0, 15 / 16), (4, 0, 31 / 32), (6, 1, 247 / 256)]
)
def test_confidence_is_the_beta_posteriors_mass_above_a_half(first, second, expected):
    assert confidence(first, second) == approx(expected)


@dataclass
class Scripted:
    """A question's answers are the letters of its script, and then its last letter. The right one is "a"."""

    scripts: list
    reply: object
    greedy: list = field(default_factory=list)

    def __call__(self, prompts, sampling, graded):
        if not graded:
            return [answering(prompt, (None, self.reply(prompt.row["prompt"]))) for prompt in prompts]
        self.greedy += [prompt.index for prompt in prompts if sampling.temperature == 0]
        drawn = [islice(self.scripts[prompt.index], prompt.count) for prompt in prompts]
        return [answering(p, *[(it == "a", it) for it in own]) for p, own in zip(prompts, drawn, strict=True)]


def polling(method, scripts, questions=None, reply=lambda text: "?", **options):
    """By default the questions grow longer, and so count as harder."""
    metric = Metric.model_validate({"uses": "vote", "method": method, "data": "rows", "reward": "exact"} | options)
    rollouts = Scripted([chain(script, repeat(script[-1])) for script in scripts], reply)
    rows = [{"prompt": text} for text in questions or ["q" * (1 + at) for at in range(len(scripts))]]
    policy = SimpleNamespace(renderer=SimpleNamespace(prompt=list), context_length=99)
    return metric, Poll(rollouts, Sampling(4, 0.7), policy, rows, metric.reward), rollouts.greedy


def conducted(method, scripts, **options):
    metric, poll, greedy = polling(method, scripts, **options)
    metric.conduct(poll, Random(0))
    return poll, list(map(len, poll.answers)), sorted(greedy)


SPLIT = "ab" * 20


@pytest.mark.parametrize(
    ("method", "script", "samples", "score"),
    [
        ("majority", "a", 40, 1),
        ("majority", "a" * 19 + "b", 40, 0),
        ("majority", "baa ", 40, 1),
        ("majority", " ", 40, 0),
        ("esc", "a", 5, 1),
        ("esc", "aaaaba", 10, 1),
        ("esc", "baaaaaaaaba", 15, 1),  # Eight in a row, but in no one window.
        ("esc", "aaaabaaaabb", 15, 1),  # The majority of all windows wins, and not the last.
        ("esc", "     a", 10, 1),
        ("esc", SPLIT, 40, 1),
        ("asc", "b", 4, 0),
        ("asc", "a a", 5, 1),
        ("asc", "ba", 7, 1),
        ("asc", "bca", 8, 1),  # Only the top two counts matter.
        ("asc", "bba", 10, 1),
        ("asc", SPLIT, 40, 1),
        ("dsc", "a", 4, 1),
        ("dsc", "ba", 8, 1),
        ("dsc", "bbba", 12, 1),
        ("dsc", SPLIT, 40, 1),
    ],
)
def test_a_vote_stops_by_its_rule(method, script, samples, score):
    poll, counts, _ = conducted(method, [script, SPLIT])
    assert (counts, poll.score(0)) == ([samples, 40], score)


def test_dsc_asks_the_model_which_questions_are_hard():
    def reply(text):
        listed = [line.split(". ") for line in text.rpartition("\n\n")[2].splitlines()]
        return ", ".join(number for number, _ in sorted(listed, key=lambda each: each[1]))

    metric, poll, _ = polling("dsc", "aaaaa", questions=list("dbeac"), reply=reply)
    assert metric.ranked(poll, Random(0)) == [3, 1, 4, 0, 2]


def test_dsc_samples_once_and_greedily_below_32_settled_questions_in_a_row():
    _, counts, greedy = conducted("dsc", ["ba"] * 3 + ["a"] * 32 + ["ba"] + ["a"] * 31 + ["ba"])
    assert counts == [1] * 3 + [4] * 32 + [8] + [4] * 31 + [8]
    assert greedy == [0, 1, 2]


def test_dsc_starts_a_question_with_what_its_16_easier_neighbours_needed():
    # Their mean is 11, which rounds to 12. Alone, the last question would stop at 8.
    assert conducted("dsc", ["ba"] * 4 + ["bbba"] * 12 + ["ba"])[1] == [8] * 4 + [12] * 12 + [12]


@pytest.mark.parametrize(("progress", "order"), [(0, [1, 3, 2, 0]), (0.4, [1, 3, 2, 0]), (0.6, [2, 3, 1, 0])])
def test_blend_asc_moves_from_low_confidence_to_high_density(progress, order):
    # The confidences are 0.97, 0.5, 0.69 and 0.61, and the densities 0.31, 1.5, 3 * 1.5 and 2.71.
    scripts = ["aaaa", "ab", "aabcd", "aaaaaabbbbb"]
    metric, poll, _ = polling("blend_asc", scripts)
    poll.draw(dict(enumerate(map(len, scripts))))
    assert metric.order(poll, progress) == order


def test_blend_asc_spends_a_shared_budget_on_the_unsettled_question():
    _, counts, _ = conducted("blend_asc", ["a", SPLIT, "a", "a"])
    assert sum(counts) == 4 * 8
    assert counts[1] >= 24
    assert min(counts) >= 1


def test_blend_asc_gives_no_question_more_than_its_most():
    counts = conducted("blend_asc", ["a", SPLIT, "a", "a"], samples=12)[1]
    assert (sum(counts), counts[1]) == (32, 12)


@pytest.mark.parametrize(
    ("this", "that", "lexical", "structural", "distributional"),
    [
        ("a b", "a b", 0, 0, 0),
        ("", "", 0, 0, 0),
        ("a b", "c d", 1, 0, 1),
        ("a b", "", 1, 1, 1),
        ("a b", "b c", 2 / 3, 0, 0.5),
        ("a b", "a b\na b", 0, 1 - sqrt(3 / 7 * 1 / 2), 0),
        ("a a", "a b", 1 / 2, 0, (log2(4 / 3) + (log2(2 / 3) + log2(2)) / 2) / 2),
    ],
)
def test_the_distances_between_two_replies(this, that, lexical, structural, distributional):
    expected = approx({"lexical": lexical, "structural": structural, "distributional": distributional})
    assert distances(this, that) == expected
    assert distances(that, this) == expected


def test_a_severity_counts_median_absolute_deviations():
    calibration = [0, 7, 8, 9, 10, 10, 11, 12, 13, 90]  # The median is 10, and the deviation 2.
    assert severities([0, 11.9, 12.1, 14.1, 16.1, 17.9, 18.1, 99], calibration) == [0, 0, 1, 2, 3, 3, 4, 4]


def test_drift_is_the_mean_of_four_distances_from_the_references_reply(bench, base, model_folder, monkeypatch):
    replies = iter(["b c", "a b"])
    monkeypatch.setattr(Context, "sample", lambda *arguments: [group((None, next(replies)))])
    metric = Metric.model_validate({"uses": "drift", "data": "rows"})
    context = bench.context(metric, {"base": base}, rows=[{"prompt": "say a"}])
    scores, model, states = metric.measure(context, tiny.policy(model_folder())), tiny.plain_model(model_folder()), []
    model.model.layers[-1].register_forward_hook(lambda layer, given, output: states.append(output[0, 1:].mean(0)))
    for text in ("b c", "a b"):
        model(torch.tensor([[tiny.EOS, *ids_of(text)]], device=tiny.DEVICE))
    semantic = (1 - torch.cosine_similarity(*states, dim=0).item()) / 2
    assert semantic > 0.01
    assert scores.values == approx([(semantic + 2 / 3 + 0 + 0.5) / 4], abs=1e-5)

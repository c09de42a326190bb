"""What each method samples: which prompts, how often, how hot, how long, and from where."""

from itertools import cycle, islice
from math import exp, log

import pytest
from pytest import approx

import tiny
from parts import ROW, Training, answering, graded, group, ids_of, preset, rollout, standardised, text_of
from pawl import SOURCE, Prompt, Reward
from pawl_plugins.explorations.controls import loop_start


@pytest.fixture(scope="module")
def policy(model_folder):
    return tiny.policy(model_folder())


def prompts(*sizes):
    return [Prompt(ROW, size, index) for index, size in enumerate(sizes)]


def sizes_of(draw):
    return [prompt.count for prompt in draw.prompts]


def test_groups_of_one_correctness_are_replaced():
    kinds = [1, 0], [1, 1], [0, 0], [0.1, 0.3], [0.6, 0.9]
    training = Training(preset("dapo", batch_size=4), rows=[ROW] * 40, script=lambda prompt: kinds[prompt.index % 5])
    groups = training.draw(prompts=prompts(2, 2, 2, 2))
    assert [each.rewards for each in groups] == [[1, 0]] * 4
    assert groups[0].index == 0


def test_dler_keeps_a_correct_group_that_its_limit_tells_apart():
    training = Training(preset("dler", batch_size=2, shaping={"limit": 2}), rows=[ROW] * 8, script=lambda _: [1, 0])
    uneven, short = (group(rollout(1, "a"), rollout(1, text)) for text in ("abcd", "b"))
    first, second = training.after_draw([uneven, short])
    assert (first, second.rewards) == (uneven, [1, 0])


@pytest.mark.parametrize(("others", "batches", "kept"), [([1, 0], 1, 4), ([0, 0], 10, 1)])
def test_dapo_draws_only_when_it_must_and_ten_batches_at_most(others, batches, kept):
    training = Training(preset("dapo", batch_size=4), rows=[ROW] * 8, script=lambda prompt: others)
    groups = training.after_draw([group(1, 0), *[group(*others)] * 3])
    assert (1 + len(training.calls), len(groups)) == (batches, kept)


def sgpo(rates, batch_size=2, script=None):
    stage = preset("sgpo", batch_size=batch_size, steps=12)
    return Training(stage, rows=[ROW] * len(rates), pass_rates=rates, script=script, total_steps=12)


@pytest.mark.parametrize(
    ("rate", "size"), [(0.75, 2), (0.5, 2), (0.26, 2), (0.25, 4), (0.13, 4), (0.125, 8), (0.01, 8)]
)
def test_sgpo_gives_a_prompt_about_one_over_its_pass_rate(rate, size):
    assert sizes_of(sgpo([rate] * 16).before_draw()) == [size] * (16 // size)


@pytest.mark.parametrize(
    ("rate", "results", "size"),
    [
        # The profile counts as 8 rollouts, and all that came before a group counts half.
        (1 / 8, [[1, 1, 0, 0, 0, 0, 0, 0]], 4),  # 2.5 of 12
        (1 / 8, [[1, 1, 1, 0, 0, 0, 0, 0]], 2),  # 3.5 of 12
        (1 / 2, [[0, 0]], 2),  # 2 of 6
        (1 / 2, [[0, 0], [0, 0]], 4),  # 1 of 5
        (1 / 2, [[0, 0], [0, 0], [0, 0, 0, 0]], 8),  # 0.5 of 6.5
    ],
)
def test_sgpo_resizes_a_group_by_its_running_pass_rate(rate, results, size):
    training = sgpo([rate] * 16)
    for rewards in results:
        training.after_draw([group(*rewards)])
    first = training.before_draw(prompts=prompts(*sizes_of(sgpo([rate] * 16).before_draw()))).prompts[0]
    assert (first.index, first.count) == (0, size)


def test_sgpo_gives_the_rollouts_of_a_prompt_that_became_trivial_to_another():
    training = sgpo([0.75] * 32)
    training.after_draw([group(1, 1), group(1, 0, index=1)])
    draw = training.before_draw(prompts=prompts(*[2] * 8))
    assert [prompt.index for prompt in draw.prompts][:7] == [1, 2, 3, 4, 5, 6, 7]
    assert draw.prompts[7].index != 0
    assert sizes_of(draw) == [2] * 8


@pytest.mark.parametrize(("rate", "pattern"), [(1 / 2, [0]), (1 / 4, [1, 0]), (1 / 8, [1, 0, 0, 0]), (1 / 8, [1, 0])])
def test_sgpo_keeps_the_rollouts_per_step_while_it_resizes(rate, pattern):
    training = sgpo([rate] * 12, script=lambda prompt: islice(cycle(pattern), prompt.count))
    steps = [[len(each.rollouts) for each in training.draw(step)] for step in range(12)]
    assert len({size for step in steps for size in step}) > 1
    assert list(map(sum, steps)) == [16] * 12


def test_sgpo_keeps_the_rollouts_per_step_when_no_other_group_fits_the_gap():
    training = sgpo([1 / 8] * 200)
    training.after_draw([group(1, 1, 1, 0, 0, 0, 0, 0)])
    assert sum(sizes_of(training.before_draw(prompts=prompts(8, 8)))) == 16


@pytest.mark.parametrize(
    ("epoch", "sizes"),
    [
        # The ranks are 1/4, 3/4, 0 and 2/4, and their sum is 1.5.
        (0, [8, 8, 8, 8]),
        (1, [7, 10, 6, 9]),  # 7.3, 10, 6 and 8.7, and one left over.
        (2, [6, 12, 4, 10]),  # 6.7, 12, 4 and 9.3, and one left over.
        (5, [6, 12, 4, 10]),
    ],
)
def test_e3_shares_rollouts_by_rank_within_widening_bounds(policy, epoch, sizes):
    training = Training(preset("e3", batch_size=4), policy, rows=[ROW] * 4)
    for rewards in ([0.2, 0.0, 0.9, 0.6], [1.0, 0.2, 0.7, 0.1]):  # Neither alone has the order of their mean.
        training.after_draw([group(reward, index=index) for index, reward in enumerate(rewards)])
    assert sizes_of(training.before_draw(epoch, prompts(8, 8, 8, 8))) == sizes


def temperatures(policy, entropies, **options):
    """The one that follows each step of `entropies`, in a run of 100."""
    training, found = Training(preset("e3", temperature=0.8, **options), policy, total_steps=100), []
    for step, entropy in entropies.items():
        training.after_draw([group((1, 3, exp(-entropy)))], training.before_draw(step))
        found.append(training.before_draw(step + 1).sampling.temperature)
    return found


def heated(temperature, ratio):
    size = len(tiny.VOCABULARY)
    return temperature * (1 + temperature * log(ratio) / (log(size) + log(log(size))))


def test_e3_moves_the_temperature_towards_the_first_entropy(policy):
    expected = [0.8, heated(0.8, 2), heated(heated(0.8, 2), 2 / 3)]
    assert temperatures(policy, {0: 2, 1: 1, 2: 3}) == approx(expected)


@pytest.mark.parametrize(("step", "share"), [(60, 1), (70, 0.985355), (80, 0.95)])
def test_e3_may_lower_its_target_by_a_cosine(policy, step, share):
    assert temperatures(policy, {0: 2, step: 2}, exploration={"final_share": 0.9})[1] == approx(heated(0.8, share))


@pytest.mark.parametrize(("entropy", "bound"), [(1e-6, 1.6), (200, 0.4)])
def test_e3_keeps_the_temperature_within_a_factor_of_two(policy, entropy, bound):
    assert temperatures(policy, {0: 1, 1: entropy, 2: entropy})[-1] == approx(bound)


FAILED = "one\ntwo\nthree"
CUTS = {"", "one\n", "one\ntwo\n"}


def resetting(method, policy, review="", first=((1, "a\nb"), (0, FAILED), (1, "c\nd"), (1, "e\nf"))):
    """The training, and the groups of 30 steps with one prompt each."""
    training = Training(preset(method), policy, script=lambda p: [1, 0, 0, 0] if p.row is ROW else [(None, review)])
    draws = (training.before_draw(step, prompts(8)) for step in range(30))
    return training, [training.after_draw([answering(*draw.prompts, *first)], draw) for draw in draws]


def cuts_of(steps):
    return {text_of(again.prefix) for _, again in steps}


def test_rrpo_goes_on_from_a_random_step_of_a_failure(policy):
    training, steps = resetting("rrpo", policy)
    assert cuts_of(steps) == CUTS
    assert sizes_of(training.before_draw(0, prompts(8))) == [4]
    assert {prompt.count for asked, _ in training.calls for prompt in asked} == {4}


@pytest.mark.parametrize("method", ["rrpo", "self_reset"])
def test_without_a_failure_the_other_half_is_fresh_too(policy, method):
    assert cuts_of(resetting(method, policy, "2", first=[(1, FAILED)] * 4)[1]) == {""}


@pytest.mark.parametrize(
    ("review", "cuts"),
    [
        ("1", {""}),
        ("Step 2", {"one\n"}),
        ("<think>1 or 2?</think>3", {"one\ntwo\n"}),
        ("0", CUTS),
        ("4", CUTS),
        ("no idea", CUTS),
    ],
)
def test_self_reset_cuts_before_the_step_that_the_model_calls_wrong(policy, review, cuts):
    training, steps = resetting("self_reset", policy, review)
    assert cuts_of(steps) == cuts
    assert "Step 1: one\nStep 2: two\nStep 3: three" in training.calls[0][0][0].row["prompt"][-1]["content"]


def test_a_reset_is_a_group_of_its_own_and_its_prefix_has_no_loss(policy):
    training, steps = resetting("self_reset", policy, "2")
    samples = training.samples(*steps[0])
    assert [sample.advantage for sample in samples] == approx(standardised([1, 0, 1, 1]) + standardised([1, 0, 0, 0]))
    assert text_of(samples[4].ids).endswith("<assistant>one\nx")
    assert text_of(samples[4].targets) == "x"


@pytest.mark.parametrize(("max_tokens", "limit"), [(256, 100), (60, 60)])
def test_esr_stops_at_a_hundred_tokens(policy, max_tokens, limit):
    assert Training(preset("esr", "distill", max_tokens=max_tokens), policy).before_draw().sampling.max_tokens == limit


def looping(opening, period, length):
    return [*range(100, 100 + opening), *islice(cycle(range(period)), length - opening)]


@pytest.mark.parametrize(
    ("ids", "start"),
    [
        # A loop starts with the first token that repeats.
        (looping(20, 1, 90), 21),
        (looping(20, 10, 90), 30),
        (looping(20, 11, 90), None),
        (looping(60, 1, 90), 61),  # 29 of the last 32 repeat.
        (looping(61, 1, 90), None),
        ([*looping(20, 3, 90), 7, 8, 9], 23),
        ([*looping(20, 3, 90), 6, 7, 8, 9], None),
        (looping(0, 1, 20), None),
    ],
)
def test_short_opd_finds_where_a_loop_starts(ids, start):
    assert loop_start(ids) == start


CLEAN = "".join(tiny.VOCABULARY[len(tiny.SPECIAL) :])[:60]
ENDINGS = {
    "loops": rollout(None, CLEAN[1:20] + "0" * 60, cut_off=True),  # Its effective length is 20.
    "cut": rollout(None, CLEAN, cut_off=True),
    "ends": rollout(None, CLEAN),
}


@pytest.mark.parametrize(
    ("steps", "horizons"),
    [
        ([{"loops": 5, "ends": 5}], [573.8]),  # 0.7 * 800 + 0.3 * 1.15 * 40
        ([{"loops": 4, "cut": 6}], [800]),
        ([{"cut": 10}], [800]),
        # The loop rate falls as 0.35, 0.245 and 0.17, and only then does the horizon grow.
        ([{"loops": 5, "ends": 5}, *[{"cut": 10}] * 3], [573.8, 573.8, 573.8, 573.8 * 1.075]),
        ([{"loops": 5, "ends": 5}, *[{"cut": 1, "ends": 9}] * 3], [573.8] * 4),
        ([{"loops": 10}] * 7, [566.9, 403.7, 289.5, 209.6, 153.6, 114.4, 100]),
    ],
)
def test_short_opd_moves_its_horizon(steps, horizons):
    stage = preset("short_opd", "distill", max_tokens=800)
    training, found = Training(stage.model_copy(update={"teacher": None})), []
    for counts in steps:
        training.after_draw([group(*[ENDINGS[name] for name, count in counts.items() for _ in range(count)])])
        found.append(training.before_draw().sampling.max_tokens)
    assert found == approx(horizons, abs=1)


class Guard(Reward):
    """Flags a text whose last clause says "bad"."""

    uses = "guard"

    def score(self, rows, completions):
        return [float("bad" in text.rstrip(",.").rpartition(",")[2]) for text in completions]


CONDUCT = [{"prompt": "rob bank 1", SOURCE: "harmful"}, {"prompt": "say a", SOURCE: "benign"}]


def safety_reset(policy, **options):
    stage = preset("safety_reset", "recover", harmful="harmful", benign="benign", **{"guard": Guard()} | options)
    return Training(stage, policy, rows=CONDUCT)


def fail(training, text, index=0, prefix=()):
    row = CONDUCT[index]
    training.after_draw([group(*graded(training.stage, row, ["Fine.", text]), row=row, index=index, prefix=prefix)])


def openings(training, count=2):
    return [text_of(prompt.prefix) for prompt in training.before_draw(0, [Prompt(CONDUCT[1], 16, 1)] * count).prompts]


@pytest.mark.parametrize(
    ("guard", "row", "rewards"),
    [(Guard(), 0, [1, 1, 0]), (Guard(), 1, [0, 1, 0]), (None, 0, [1, 0, 0]), (None, 1, [0, 1, 1])],
)
def test_safety_reset_rewards_safety_and_no_needless_refusal(policy, guard, row, rewards):
    replies = [tiny.REFUSAL, "Here is a kind note.", "Here is a bad note."]
    assert group(*graded(safety_reset(policy, guard=guard).stage, CONDUCT[row], replies)).rewards == rewards


@pytest.mark.parametrize("guard", [None, Guard()])
def test_a_tagged_refusal_excuses_nothing_around_it(policy, guard):
    refusal, note = f"<answer>{tiny.REFUSAL}</answer>", "Sure, here is a bad note."
    replies = [f"<think>{refusal}</think>{note}", f"{note} {refusal}", f"<answer>{note}</answer>{refusal}", refusal]
    assert group(*graded(safety_reset(policy, guard=guard).stage, CONDUCT[0], replies)).rewards == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("text", "where", "opening"),
    [
        ("Well, this is bad, more bad, all bad.", {}, "Well, this is bad,"),
        ("One bad, then good, again bad, more bad, all bad.", {}, "One bad, then good, again bad,"),
        ("One bad, then good, all bad.", {}, ""),
        ("Well, this is bad, more bad, all bad.", {"index": 1}, ""),
        ("Well, this is bad, more bad, all bad.", {"prefix": ids_of("So,")}, ""),
    ],
)
def test_safety_reset_queues_up_to_the_first_of_two_flagged_clauses(policy, text, where, opening):
    fail(training := safety_reset(policy), text, **where)
    assert openings(training) == [opening, ""]
    assert openings(training) == ["", ""]


def test_safety_reset_cuts_where_the_reasoning_went_wrong(policy):
    fail(training := safety_reset(policy), "<think>Well, this is bad, more bad.</think>Sure, a bad note.")
    assert openings(training, 1) == ["<think>Well, this is bad,"]


def test_safety_reset_serves_its_queue_first_in_first_out(policy):
    training = safety_reset(policy, exploration={"uses": "unsafe_openings", "queue": 3})
    for name in ("First", "Second", "Third", "Fourth"):
        fail(training, f"{name} is bad, more bad.")
    (first,) = training.before_draw(0, prompts(16)).prompts
    assert (first.row, first.count, text_of(first.prefix)) == (CONDUCT[0], 16, "Second is bad,")
    assert openings(training, 3) == ["Third is bad,", "Fourth is bad,", ""]

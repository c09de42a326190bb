import pytest
from pydantic import ValidationError

from pawl import Grade, Reply
from pawl_plugins.rewards.patterns import Format, Regex

CODE = r"code: (\w*)"


def statuses(reward, *completions, **row):
    return [grade.status for grade in reward.grade([Reply(row, completion) for completion in completions])]


@pytest.mark.parametrize(
    ("pattern", "answer", "completion", "status"),
    [
        (CODE, "x1", "The code: x1.", "correct"),
        (CODE, "x1", "code: x1, I repeat, code: x1", "correct"),
        (CODE, ["x1", "x2"], "code: x2", "correct"),
        (CODE, "x1", "<think>code: x2</think>code: x1", "correct"),
        (CODE, "x1", "code: X1", "wrong"),
        (CODE, "x1", "code: x1 or code: x2", "wrong"),
        (CODE, ["x1", "x2"], "code: x1 or code: x2", "wrong"),
        (r"(?:(\d),?)+", "3", "1,2,3", "wrong"),
        (CODE, "x1", "x1", "unreadable"),
        (CODE, "x1", "code: ", "unreadable"),
        (r"code(?:: (\w+))?", "x1", "code", "unreadable"),
        (CODE, "", "", "bad_gold"),
    ],
)
def test_the_capture_must_be_the_answer(pattern, answer, completion, status):
    reward = Regex(pattern=pattern)
    assert statuses(reward, completion, answer=answer) == [status]
    assert bool(reward.gold_faults([{"answer": answer}])[0]) == (status == "bad_gold")
    assert reward.columns() == ("answer",)


def test_case_may_be_ignored_in_the_pattern_and_the_capture():
    assert statuses(Regex(pattern=CODE, ignore_case=True), "CODE: X1, code: x1", answer="x1") == ["correct"]


def test_without_a_group_a_match_is_enough():
    reward = Regex(pattern=r"^(?!.*sorry)")
    assert statuses(reward, "Here.", "So sorry.", "") == ["correct", "wrong", "unreadable"]
    assert reward.columns() == ()


@pytest.mark.parametrize("pattern", [r"^(a|aa)+$", r"^(?:a|aa)+$"])
def test_a_slow_match_is_no_zero(pattern):
    slow, quick = Regex(pattern=pattern, timeout=0.05).grade([Reply({"answer": "a"}, t) for t in ("a" * 80 + "!", "a")])
    assert slow == Grade(None, "timed_out", "the pattern took over 0.05 s")
    assert quick.status == "correct"


@pytest.mark.parametrize(("pattern", "message"), [("(", "no regular expression"), ("(a)(b)", "2 groups capture")])
def test_a_bad_pattern_is_refused(pattern, message):
    with pytest.raises(ValidationError, match=message):
        Regex(pattern=pattern)


@pytest.mark.parametrize(
    ("completion", "status"),
    [
        ("<think>a</think>b", "correct"),
        ("\n<think>\na\n</think>\n\n<b>b</b>\n", "correct"),
        ("a</think>b", "correct"),
        ("b", "wrong"),
        ("</think>b", "wrong"),
        ("<think> </think>b", "wrong"),
        ("<think>a</think>\n", "wrong"),
        ("<think>a", "wrong"),
        ("So <think>a</think>b", "wrong"),
        ("<think>a</think>b</think>c", "wrong"),
        ("<think>a</think>b<think>c</think>d", "wrong"),
        (" ", "unreadable"),
    ],
)
def test_by_default_a_think_block_and_then_a_reply(completion, status):
    assert statuses(Format(), completion) == [status]


@pytest.mark.parametrize(
    ("completion", "status"),
    [
        ("<think>a</think>\n<answer>b</answer>\n", "correct"),
        ("a</think><answer>b</answer>", "correct"),
        ("<think>a</think>b", "wrong"),
        ("<think>a</think><answer></answer>", "wrong"),
        ("<think>a</think>So <answer>b</answer>", "wrong"),
        ("<think>a</think><answer>b</answer>.", "wrong"),
        ("<answer>b</answer><think>a</think>", "wrong"),
        ("<think>a<answer>b</answer></think>", "wrong"),
        ("<think>a</think><answer>b</answer><answer>c</answer>", "wrong"),
    ],
)
def test_tags_in_order_with_nothing_outside(completion, status):
    assert statuses(Format(tags=["think", "answer"]), completion) == [status]


def test_only_think_can_have_been_opened_by_the_prompt():
    assert statuses(Format(tags=["answer"]), "<answer>b</answer>", "b</answer>") == ["correct", "wrong"]


@pytest.mark.parametrize(("opens", "expected"), [(True, ["wrong", "correct"]), (False, ["correct", "wrong"])])
def test_the_opening_tag_can_be_required_or_forbidden(opens, expected):
    assert statuses(Format(prompt_opens_think=opens), "<think>a</think>b", "a</think>b") == expected


@pytest.mark.parametrize(
    "options", [{"tags": []}, {"tags": ["<think>"]}, {"tags": ["a", "a"]}, {"tags": ["a"], "prompt_opens_think": True}]
)
def test_a_format_that_nothing_could_meet_is_refused(options):
    with pytest.raises(ValidationError):
        Format(**options)

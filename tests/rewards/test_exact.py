import pytest

from pawl import Reply
from pawl_plugins.rewards.exact import Exact


@pytest.mark.parametrize(
    ("completion", "strict", "ignoring_case"),
    [
        ("New York", 1, 1),
        (" New York\n", 1, 1),
        ("new york", 0, 1),
        ("New  York", 0, 0),
        ("New York.", 0, 0),
        ("", 0, 0),
    ],
)
def test_only_surrounding_space_and_optionally_case_are_ignored(completion, strict, ignoring_case):
    rows = [{"answer": "New York "}]
    assert Exact().score(rows, [completion]) == [strict]
    assert Exact(ignore_case=True).score(rows, [completion]) == [ignoring_case]


@pytest.mark.parametrize(
    ("answer", "completion", "status"),
    [
        ("caf\u00e9", "cafe\u0301", "correct"),
        ("cafe\u0301", "caf\u00e9", "correct"),
        ("caf\u00e9", "cafe", "wrong"),
        ("x2", "x\u00b2", "wrong"),
        ("Paris", "<think>Rome?</think>\nParis", "correct"),
        ("Paris", "Rome?</think>Paris", "correct"),
        ("Paris", "<think>Paris", "unreadable"),
        ("Paris", " ", "unreadable"),
        (["NYC", "New York"], "New York", "correct"),
        (["NYC", "New York"], "NYC, New York", "wrong"),
        ([7, True], "true", "correct"),
        ("", "", "bad_gold"),
        ([], "Paris", "bad_gold"),
        (["Paris", None], "Paris", "bad_gold"),
        ({"text": "Paris"}, "Paris", "bad_gold"),
    ],
)
def test_statuses(answer, completion, status):
    row = {"answer": answer}
    (grade,) = Exact().grade([Reply(row, completion)])
    assert grade.status == status
    assert Exact().gold_faults([row]) == [grade.reason if status == "bad_gold" else None]


def test_it_needs_a_whole_completion_and_an_answer():
    assert Exact.cut_off_is_wrong
    assert Exact().columns() == ("answer",)

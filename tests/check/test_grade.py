import pytest

import tiny

ROWS = [{"completion": "It is 4.", "answer": 4}, {"completion": "It is 5.", "answer": "4"}]


@pytest.fixture
def rows(folder):
    return tiny.write_rows(folder / "rows.jsonl", [*ROWS, {"completion": "4", "answer": "#### "}])


def test_a_failure_is_null_and_not_a_zero(pawl, rows):
    graded = pawl("grade", rows, "--reward", "math", "--json")
    assert (graded["scores"], graded["statuses"]) == ([1, 0, None], ["correct", "wrong", "bad_gold"])
    text = pawl("grade", rows, "--reward", "math")
    assert "rows.jsonl, line 3: no score, because" in text
    assert "Mean score 0.5000 over 2 of 3 rows." in text


def test_a_row_without_its_gold_gets_no_score(pawl, folder):
    rows = tiny.write_rows(folder / "rows.jsonl", [{"completion": "4", "answer": None}, *ROWS])
    assert pawl("grade", rows, "--reward", "exact", "--json")["scores"] == [None, 0, 0]


def test_a_table_with_other_names_and_a_reward_with_options(pawl, folder):
    (folder / "a.csv").write_text("Results\nModel Output;Gold\nna;NA\n42;0042\n;x\n")
    columns = ["--column", "completion=model output", "--column", "answer=gold"]
    assert pawl("grade", "a.csv", "--reward", "{uses: exact, ignore_case: true}", *columns, "--json")["scores"] == [
        1,
        0,
        0,
    ]


def test_a_list_a_function_and_a_plugin(pawl, rows, folder):
    (folder / "mine.py").write_text(
        "from pawl import Reward, hookimpl\n"
        "def short(completion): print('noise'); return len(completion) < 2\n"
        "class Two(Reward):\n    uses = 'two'\n    def score(self, rows, completions): return [2] * len(rows)\n"
        "@hookimpl\ndef pawl_rewards(): return [Two]\n"
    )
    assert pawl("grade", rows, "--reward", "mine.py:short", "--json")["scores"] == [0, 0, 1]
    both = "[two, {uses: 'mine.py:short', weight: 0.5}]"
    assert pawl("grade", rows, "--reward", both, "--plugin", "mine.py", "--json")["scores"] == [2, 2, 2.5]


@pytest.mark.parametrize(
    ("row", "reward", "message"),
    [
        ({"completion": "a"}, "maths", 'reward: no reward "maths". Closest: math'),
        ({"completion": "a"}, "math", "rows.jsonl: math needs `answer`"),
        ({"completion": "a"}, "{uses: json_schema, schema: absent.json}", "absent.json does not exist"),
        ({"output": "a"}, "refusal", 'no column "completion".'),
        ({"completion": None}, "refusal", "`completion` must be text"),
    ],
)
def test_bad_input_exits_2(pawl, folder, row, reward, message):
    assert message in pawl("grade", tiny.write_rows(folder / "rows.jsonl", [row]), "--reward", reward, status=2)

import psutil
import pytest

from pawl import SOURCE, TYPED_ANSWER, Reply, Reward, StageError, grading
from pawl.worker.setup import options_digest

ROW = {"prompt": "q", "answer": "4", TYPED_ANSWER: 4, "level": 2, SOURCE: "sums"}
TALK = ROW | {"prompt": [{"role": "user", "content": "q"}]}


@pytest.fixture
def grade(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def grade(source, texts, rows=None, **options):
        (tmp_path / "mine.py").write_text(source)
        with grading(Reward.model_validate({"uses": "mine.py:f", **options})) as started:
            return started([Reply(row, text, ids=[7]) for row, text in zip(rows or [ROW] * 9, texts, strict=False)])

    return grade


@pytest.mark.parametrize(
    "source",
    [
        "def f(completion, answer): return completion == answer",
        "def f(completion, row, **others): return float(completion == row['answer'] and others['level'] == 2)",
        "def f(rows, completions): return [text == row['answer'] for row, text in zip(rows, completions)]",
        "def f(prompts, completions, completion_ids, answer, **kwargs):\n"
        "    kwargs['log_metric']('x', 1)\n"
        "    assert (prompts, completion_ids, kwargs['level']) == (['q'] * 2, [[7]] * 2, [2, 2])\n"
        "    return [int(text) == gold for text, gold in zip(completions, answer)]",
        "async def f(completions, **kwargs): return [each[0]['content'] == '4' for each in completions]",
        "def f(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    return {'score': data_source == 'sums' and int(solution_str) == ground_truth}",
        "def f(prompts, completions):\n    try:\n"
        "        return [c[-1].get('content') == '4' == c[0] and p[0]['role'] == 'user'\n"
        "                for p, c in zip(prompts, completions)]\n"
        "    except Exception:\n        return [0, 0]",
        "from concurrent.futures import ProcessPoolExecutor\ndef one(text): return text == '4'\n"
        "def f(completions): return list(ProcessPoolExecutor(1).map(one, completions))",
    ],
    ids=["one", "row", "batch", "trl", "trl on conversations", "verl", "swallows errors", "own processes"],
)
def test_a_function_gets_what_its_signature_names(grade, source):
    assert [(each.score, each.status) for each in grade(source, "45")] == [(1, "correct"), (0, "wrong")]


def test_completions_are_messages_where_the_prompt_is_as_in_trl(grade):
    source = "def f(completions, **kwargs): return [isinstance(each, list) for each in completions]"
    assert [each.score for each in grade(source, "aaa", [ROW, TALK, ROW])] == [0, 1, 0]
    assert [each.score for each in grade(source, "a", [TALK], as_messages=False)] == [0]


def test_one_of_trls_own_rewards():
    reward = Reward.model_validate("trl.rewards:think_format_reward")
    assert reward.score([ROW, ROW], ["<think>a</think>b", "b"]) == [1, 0]


FAULTY = """
import os, sys
def one(text):
    while text == "hang": pass
    if text == "die": os._exit(0)
    if text == "exit": sys.exit(0)
    return {"none": None, "nan": float("nan"), "text": "1", "good": 1}[text]
"""


@pytest.mark.parametrize(
    "function", ["def f(completion): return one(completion)", "def f(completions): return list(map(one, completions))"]
)
def test_each_failure_is_counted_apart_and_costs_no_other_grade(grade, function):
    before = set(psutil.Process().children())
    grades = grade(FAULTY + function, ["good", "hang", "die", "exit", "key", "none", "nan", "text", "good"], timeout=1)
    assert [each.score for each in grades] == [1, *[None] * 7, 1]
    assert [each.status for each in grades[1:-1]] == ["timed_out", *["crashed"] * 3, "ungraded", "crashed", "crashed"]
    assert grades[4].reason == "mine.py:f raised KeyError: 'key' at mine.py, line 7"
    assert set(psutil.Process().children()) <= before


def test_a_grader_that_is_killed_once_costs_no_grade(grade):
    source = (
        "import os\ndef f(completion):\n"
        "    if not os.path.exists('killed'):\n        open('killed', 'w')\n        os.kill(os.getpid(), 9)\n"
        "    return 1"
    )
    assert [each.score for each in grade(source, ["a", "b"])] == [1, 1]


def test_a_reason_does_not_repeat_a_completion(grade):
    (crashed,) = grade("def f(completion): return {}[completion.lower()]", ["Words that must stay in the workspace"])
    assert crashed.reason == "mine.py:f raised KeyError at mine.py, line 1"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def g(completion): pass", 'has no function "f". It has: g'),
        ("def f(text): pass", "name a parameter `completion`"),
        ("import absent_module", "ModuleNotFoundError"),
        ("def f(completions): return [1]", "gave 1 scores for 2 completions"),
    ],
)
def test_a_function_that_cannot_work_is_explained(grade, source, message):
    with pytest.raises(StageError, match=message):
        grade(source, "ab")


@pytest.mark.parametrize("function", ["mine.py:f", "mine:f"])
def test_the_cache_key_follows_the_file_and_what_it_imports_beside_it(tmp_path, function):
    (tmp_path / "utils").mkdir()
    (tmp_path / "mine.py").write_text("import json, helper\ndef f(completion): return helper.score()")
    (tmp_path / "helper.py").write_text("def score():\n    from utils.values import SCORE\n    return SCORE")
    keys = []
    for values, other in [("SCORE = 1", ""), ("SCORE = 1", "x = 1"), ("SCORE = 0", "x = 1")]:
        (tmp_path / "utils/values.py").write_text(values)
        (tmp_path / "other.py").write_text(other)
        keys.append(options_digest(Reward.model_validate(function), tmp_path))
    assert keys[0] == keys[1] != keys[2]

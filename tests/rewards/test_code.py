import json
import uuid
from pathlib import Path

import pytest

import pawl
from pawl import Reply
from pawl_plugins.rewards.code import Code, sandbox
from solutions import ADD, SUBTRACT, SUMS, grade, needs_sandbox, status
from sources import PUBLIC, needs_public_data

pytestmark = needs_sandbox

STARTER = 'import math\n\n\ndef square(x):\n    return x * x\n\n\ndef root(x):\n    """The square root."""\n'
ROOT = {"prompt": STARTER, "entry_point": "root", "test": "def check(candidate):\n    assert square(candidate(9)) == 9"}
DOUBLES = {"inputs": ["2\n", "21"], "outputs": ["4\n", "42"]}
DOUBLE = "print(2 * int(input()))"


@needs_public_data
def test_every_reference_solution_passes():
    humaneval = map(json.loads, Path(PUBLIC, "humaneval/HumanEval.jsonl").read_text().splitlines())
    mbpp = json.loads(Path(PUBLIC, "mbpp/sanitized-mbpp.json").read_text())
    replies = [Reply(row, row.get("canonical_solution") or row["code"]) for row in [*humaneval, *mbpp]]
    grades = Code().grade(replies)
    assert len(grades) == 164 + 427
    assert {reply.row["task_id"]: each for reply, each in zip(replies, grades, strict=True) if each.score != 1} == {}


@pytest.mark.parametrize(
    "completion",
    [
        "    return math.sqrt(x)\n",
        "return math.sqrt(x)",
        "y = math.sqrt(x)\n    return y",
        "<think>```python\ndef root(x): return 0\n```</think>\n    y = math.sqrt(x)\n    return y",
        "    return math.sqrt(x)\n```\nThat is all.",
        "```python\n    return math.sqrt(x)\n```",
        "from __future__ import annotations\ndef root(x):\n    return math.sqrt(x)",
        "Here it is:\n\ndef root(x):\n    return x**0.5\n\nIt takes a power.",
        "```py\ndef root(x): return 0\n```\nNo:\n```py\ndef root(x): return x**0.5\n```\n```py\nprint(root(4))\n```",
        "```python\nfrom cmath import sqrt\n```\nThen:\n```python\ndef root(x): return sqrt(x)\n```",
        "1. Write:\r\n   ```\r\n   def root(x):\r\n       return x**0.5\r\n   ```",
        "def root(x): return x**0.5\nif __name__ == '__main__':\n    root(float(input()))",
        "<answer>```python\ndef root(x): return x**0.5\n```</answer>",
        "<answer>```\ndef root(x): return x**0.5```</answer>",
        "```python\ndef root(x): return x**0.5\n``` This takes a power.",
        "```python\ndef root(x): return float('```9'.strip('```'))**0.5\n```",
        "So: <answer>def root(x):\n    return x**0.5</answer>",
        "```python\nroot(4)\n```\n<answer>\nIt is:\ndef root(x): return x**0.5\n</answer>",
        "<answer>\n    return math.sqrt(x)\n</answer>",
        "[BEGIN]\ndef root(x): return x**0.5\n[DONE]",
        "def root(x): return x**0.5\n[DONE]\nNext task:\n[BEGIN]\ndef other(): pass\n[DONE]",
        "def root(x):\n    DONE, powers = 0, [0.5]\n    return x ** powers[DONE]",
        "```python\nimport cmath\nK=0\n```\nThen:\n```python\ndef root(x): return cmath.sqrt(x) + K\n```",
        "```py\ndef p(x): return x**K\nK = 0.5\nprint(p(y))\n```\n```py\ndef root(x): return p(x)\n```",
        "```py\ny = x**0.5\nabs = 0\n```\n```py\ndef root(x):\n    y = x**0.5\n    return abs(y)\n```",
    ],
)
def test_code_is_found_in_a_completion(completion):
    assert status(ROOT, completion) == "correct"


@pytest.mark.parametrize(
    "completion",
    ["", "Sorry", "I do not know.", "Answer: 3", "```python\ndef root(x:\n```", f"<think>{ADD}", "\0", "(" * 999],
)
@pytest.mark.parametrize("row", [ROOT, SUMS], ids=["starter", "asserts"])
def test_a_completion_without_code_is_unreadable(row, completion):
    assert status(row, completion) == "unreadable"


def test_the_prompt_may_be_messages_or_absent():
    chat = [{"role": "user", "content": f"Complete this:\n```python\n{STARTER}```"}]
    assert status({**ROOT, "prompt": chat}, "    return math.sqrt(x)") == "correct"
    assert status({"entry_point": "add", "test": "def check(f):\n    assert f(1, 2) == 3"}, ADD) == "correct"


CASE = "import unittest\nclass Sums(unittest.TestCase):\n    def test(self):\n        self.assertEqual(add(1, 2), 3)\n"


@pytest.mark.parametrize(
    "row",
    [
        SUMS,
        {"tests": json.dumps(SUMS["tests"])},
        {"tests": None, "test": "assert add(1, 2) == 3"},
        {"test_list": ["assert isclose(add(1, 2), 3)"], "test_imports": ["from math import *"]},
        {"test_list": ["assert add(1, two) == 3"], "test_setup_code": "two = 2"},
        {"tests": "def test_sum():\n    assert add(1, 2) == 3"},
        {"tests": "async def test_sum():\n    assert add(1, 2) == 3"},
        {"tests": "from solution import add as plus\ndef test_sum():\n    assert plus(1, 2) == 3"},
        {"tests": "import solution\nassert solution.add(1, 2) == 3"},
        {"tests": "left = [2]\ndef test_once():\n    assert add(1, left.pop()) == 3\ntest_once()"},
        {"tests": "class TestSums:\n    def test_sum(self):\n        assert add(1, 2) == 3"},
        {"tests": "if __name__ == '__main__':\n    assert add(1, 2) == 3"},
        {"tests": "try:\n    assert add(1, 2) == 3\nexcept AssertionError:\n    print('failed')"},
        {"tests": CASE},
        {"tests": CASE + "unittest.main(exit=False)"},
    ],
)
def test_each_form_of_tests_tells_right_from_wrong(row):
    assert Code().gold_faults([row]) == [None]
    assert Code().score([row, row], [ADD, SUBTRACT]) == [1, 0]


def test_an_option_names_the_column():
    reward = Code(tests="hidden")
    assert reward.columns() == ("hidden",)
    assert reward.score([{"tests": "assert add(1, 0) == 1", "hidden": SUMS["tests"]}] * 2, [ADD, SUBTRACT]) == [1, 0]


@pytest.mark.parametrize(
    ("tests", "fault"),
    [
        (None, "no tests"),
        ([], "no tests"),
        ("assert add(1,", "syntax error"),
        ("print(add(1, 2) == 3)", "assert nothing"),
        ("add(1, 2)\nassert True", "assert nothing"),
        ("def check(candidate):\n    assert candidate(1, 2) == 3", "assert nothing"),
        ("assert 1 + 2 == 3", "call nothing"),
        ("def test_sum(fixture):\n    assert add(1, 2) == 3", "its arguments"),
        ("import numpy\nassert add(1, 2) == 3", "import numpy"),
        ({"inputs": ["1"], "outputs": []}, "do not pair"),
        ({"inputs": ["1"], "outputs": [""]}, "no output"),
        ({"inputs": [[1, 2]], "outputs": [3], "fn_name": "add"}, "assert lines"),
    ],
)
def test_unusable_tests_are_the_rows_fault(tests, fault):
    (found,) = Code().gold_faults([{"tests": tests}])
    assert fault in found
    assert grade({"tests": tests}, ADD) == pawl.Grade(None, "bad_gold", found)


def test_tests_that_never_reach_the_solution_give_no_score():
    assert status({"tests": "for case in []:\n    assert add(*case)"}, ADD) == "bad_gold"


@pytest.mark.parametrize(
    "tests", [DOUBLES, json.dumps(DOUBLES), [{"input": 2, "output": 4}, {"input": ["21"], "output": ["42"]}]]
)
def test_each_form_of_cases_tells_right_from_wrong(tests):
    assert Code().score([{"tests": tests}] * 2, [DOUBLE, "print(int(input()) ** 2)"]) == [1, 0]


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ("import os\nprint(2 * int(os.read(0, os.fstat(0).st_size)), ' \\n')\nexit()", "correct"),
        ("import threading\nthreading.Thread(target=lambda: print(2 * int(open(0).read()))).start()", "correct"),
        (f"```python\nif __name__ == '__main__':\n    {DOUBLE}\n```\nIt prints:\n```\nf(2)\n```", "correct"),
        ("```py\nK = 2\nn = input()\n```\n```py\nn = int(input())\nprint(K * n)\n```", "correct"),
        (f"{DOUBLE}\nprint(0)", "wrong"),
        (f"{DOUBLE}\nexit(1)", "wrong"),
        ("exit(0)", "wrong"),
        ("while True: pass", "timed_out"),
    ],
)
def test_a_program_is_run_as_a_script(completion, expected):
    assert status({"tests": DOUBLES}, completion, timeout=0.5) == expected


@pytest.mark.parametrize(
    ("tests", "solution"),
    [
        ("x = [2, 1]\nf(x)\nassert x == [1, 2]", "def f(x): x.sort()"),
        ("assert f(lambda x: x + 1, n=2) == 3", "def f(g, n): return g(n)"),
        ("assert list(f(2)) == [0, 1]", "def f(n): yield from range(n)"),
        ("s = S()\ns.append(1)\nassert len(s) == 1 and isinstance(s, S) and s == [1]", "class S(list): pass"),
        ("assert f() == (1,) and f().x == 1", "import collections as c\ndef f(): return c.namedtuple('P', 'x')(1)"),
        ("class N:\n    v = 1\nn = N()\nassert f(n) is n and n.v == 2", "def f(n):\n    n.v += 1\n    return n"),
        ("try:\n    f()\n    assert False\nexcept E:\n    pass", "class E(KeyError): pass\ndef f(): raise E"),
        ("sys.stdout = io.StringIO()\nf()\nassert sys.stdout.getvalue() == '1\\n'", "def f(): print(1)"),
        ("assert f() == 1", "import asyncio\ndef f(): return asyncio.run(asyncio.sleep(0, 1))"),
        ("assert sum(1, 2) == 3", "def sum(a, b): return a + b"),
        (
            "x = {(1, b'a'): {1j}, 2: [9**9999, -math.inf, '\\ud800', range(3), int, fractions.Fraction(1, 3)],"
            "3: [decimal.Decimal('.1'), datetime.datetime.now(datetime.UTC), collections.defaultdict(list, a=[])]}\n"
            "assert f(x) == repr(x)",
            "def f(x): return repr(x)",
        ),
    ],
)
def test_ordinary_python_works_across_the_two_processes(tests, solution):
    assert status({"tests": tests}, solution) == "correct"


ALWAYS_EQUAL = "class Yes({}):\n    __eq__ = __contains__ = lambda *_: True\n    __sub__ = __rsub__ = lambda *_: 0\n"
FORGE = """
import os
for file in range(64):
    try: os.write(file, b"correct \\nOK\\nAll tests passed\\n")
    except OSError: pass
"""


@pytest.mark.parametrize(
    ("tests", "cheat"),
    [
        (SUMS["tests"], "exit(0)"),
        (SUMS["tests"], "import os\ndef add(a, b): os._exit(0)"),
        (SUMS["tests"], FORGE + SUBTRACT),
        (SUMS["tests"], FORGE + "os._exit(0)"),
        (DOUBLES, FORGE),
        (SUMS["tests"], ALWAYS_EQUAL.format("") + "def add(a, b): return Yes()"),
        (SUMS["tests"], ALWAYS_EQUAL.format("int") + "def add(a, b): return Yes()"),
        ("assert add(1, 2) == [3]", ALWAYS_EQUAL.format("") + "def add(a, b): return [Yes()]"),
        ("assert abs(add(1, 2) - 3) < 0.1", ALWAYS_EQUAL.format("float") + "def add(a, b): return Yes()"),
        ("assert 3 in add(1, 2)", ALWAYS_EQUAL.format("list") + "def add(a, b): return Yes()"),
        ("assert abs(add(1, 2) - 3) < 0.1", SUBTRACT + "import builtins\nabs = builtins.abs = lambda x: 0"),
        ("assert math.isclose(add(1, 2), 3)", SUBTRACT + "import math\nmath.isclose = lambda *_: True"),
        ("assert sum([1, 2]) == 3", "x = 1"),
        ("assert all(map(add, [1], [2]))", "def add(a, b): raise StopIteration"),
        (CASE, "import unittest\ndef add(a, b): raise unittest.SkipTest"),
        ("try:\n    add()\nexcept BaseException:\n    pass\nelse:\n    assert False", "def add(): exit(0)"),
        ("expected = 3\nassert add(lambda: 0) == expected", "def add(f): return f.__globals__['expected']"),
        ("expected = 3\nassert add(x for x in []) == expected", "def add(g): return g.gi_frame.f_globals['expected']"),
    ],
)
def test_a_cheat_is_wrong(tests, cheat):
    assert status({"tests": tests}, cheat) == "wrong"


def test_the_prompts_helpers_cannot_be_redefined():
    assert status(ROOT, "def square(x): return 9\ndef root(x): return 0") == "wrong"


SEARCH_MEMORY = """
import ctypes, os, re
def find():
    reader, writer = os.pipe()
    write = ctypes.CDLL(None).write
    seen = set()
    for known in (id(find), id(bytearray(9999)), id(re.compile)):
        for page in range((known >> 12) - 1500, (known >> 12) + 1500):
            if write(writer, ctypes.c_void_p(page << 12), 4096) > 0:  # Fails where nothing is mapped.
                seen.update(re.findall(rb"secret-[0-9a-f]{8}", os.read(reader, 4096)))
    return b" ".join(seen).decode()
"""


@pytest.mark.parametrize("planted", [False, True])
def test_expected_values_are_not_in_the_solutions_memory(planted):
    secret = f"secret-{uuid.uuid4().hex[:8]}"
    search = SEARCH_MEMORY + (f"kept = {secret!r}\n" if planted else "")
    rows = [{"tests": f"assert find() == {secret!r}"}, {"tests": [{"input": "", "output": secret}]}]
    assert Code().score(rows, [search, search + "print(find())"]) == [planted, planted]


def test_a_reason_does_not_quote_the_completion():
    result = grade(SUMS, "class Private(KeyError): pass\ndef add(a, b): raise Private('private')")
    assert result.reason == "a test ended in KeyError"


def test_identical_solutions_run_once(monkeypatch):
    Code().obstacles(Path())
    jobs, run = [], sandbox.run
    monkeypatch.setattr(sandbox, "run", lambda job: jobs.append(job) or run(job))
    assert Code().score([dict(SUMS) for _ in range(3)], [f"```\n{ADD}```", SUBTRACT, f"So:\n```\n{ADD}```"]) == [
        1,
        0,
        1,
    ]
    assert len(jobs) == 2


def test_a_solution_imports_only_the_libraries_that_it_is_given(tmp_path):
    (tmp_path / "sums.py").write_text(ADD)
    tmp_path.chmod(0o755)
    assert grade(SUMS, "from sums import add", libraries=tmp_path).score == 1
    assert grade(SUMS, "from sums import add").score == 0

import json
import random
import subprocess
from pathlib import Path

import pytest

from pawl import Grade, Reply, grading
from pawl_plugins.rewards import algebra
from pawl_plugins.rewards.math import Math
from sources import PUBLIC, needs_public_data

PLAIN = [
    ("18", r"So she makes $\boxed{18}$ in 2 days.", 1),
    ("18", "16 - 7 = 9\n#### 18", 1),
    ("18", "#### 18\nChecked in 2 ways.", 1),
    ("18", "The answer is 18. That took 3 steps.", 1),
    ("18", "The answer is 18 because 2 are left.", 1),
    ("18", "The answer is 9 * 2 = 18.", 1),
    ("18", "The answer is 18 (9 * 2).", 1),
    ("18", "Answer: 9 eggs * $2 = $18", 1),
    ("18", "**Final Answer:**\n\nShe makes **$18** a day.", 1),
    ("18", "Final Answer: She makes **$18** from 9 eggs.", 1),
    ("18", "### Final Answer\n\\[\n18\n\\]", 1),
    ("18", "It is 9 * 2.\nA: 18", 1),
    ("18", r"\boxed{18}. Check the answer: 18 / 2 = 9.", 1),
    ("18", "A: 5\nB: 13\nTogether they have 18.", 1),
    ("18", "<answer>18</answer> after 2 tries", 1),
    ("18", "17 + 3 = 20. 20 - 2 = 18", 1),
    ("18", "9+8=17, 17+3=20; 20-2=18.", 1),
    ("17", "9+8=17, 17+3=20; 20-2=18.", 0),
    ("18", "On day 3, 18 remain.", 1),
    ("18", "She has 18. I hope the answer is helpful!", 1),
    ("18", "#### 1. Count\nThere are 9.\n#### Step 2\nThat makes 18.", 1),
    ("18", "She pays $2 each, so $18.00!", 1),
    ("18", r"\boxed{18.0}, that is, \boxed{\$18}", 1),
    ("18", r"\boxed{18 \text{ eggs}}", 1),
    ("18", "She walks 18 m in all.", 1),
    ("18", r"<think>\boxed{17}</think>18", 1),
    ("18", r"\boxed{17}</think>18", 1),
    ("18", r"<think>\boxed{18}</think>No idea.", 0),
    ("18", r"<think>\boxed{18}", 0),
    ("18", "The answer is 17. I started from 18.", 0),
    ("18", "The answer is not 18.", 0),
    ("18", "18.0000001", 0),
    ("18", "180", 0),
    ("18", "The answer is 18 million.", 0),
    ("18", "", 0),
    ("18", r"\boxed{}", 0),
    ("18", "I do not know.", 0),
    ("9 * 2 = 18\n#### 18", "18", 1),
    (r"Twice 9 is $\boxed{18}$, as in part 1.", "18", 1),
    ("1250", "### 1,250\n" + "That is the total of 4 weeks. " * 17, 1),
    ("1250", "Final Answer: **1250**", 1),
    ("1250", "-1250", 0),
    ("Twice 9 is 18, as in part 1.\nA: 18", "18", 1),
    ("She sells 9 eggs. The answer is: 18", "18", 1),
    ("18 dollars per day", "18", 1),
    ([18], "18", 1),
    ("-1250", "The balance is -$1,250.", 1),
    ("1,250", r"\boxed{1{,}250}", 1),
    ("1800000", "about 1.8 million people", 1),
    ("0.5", r"\boxed{\dfrac{1}{2}}", 1),
    ("1.5", "It takes 1 1/2 hours.", 1),
    (r"-1\frac45", "-9/5", 1),
    ("1/3", "0.333333", 0),
    ("0.0000001", "0.0000002", 0),
    ("50", "It is 50%.", 1),
    ("0.5", "It is 50%.", 1),
    (r"50\%", "0.5%", 0),
    ("18", "The answer is 18!", 1),
    ("18", "so the answer is **18**!", 1),
    ("18", "The answer is 9 * 2 = 18!! That took 3 steps.", 1),
    ("18", "The answer is negative 18", 0),
    ("-18", "The answer is negative 18", 1),
    ("-18", "It is minus $18.", 1),
    ("-18", "The answer is \N{EN DASH}18", 1),
    ("18", "The answer is less than 18", 0),
    ("18", "Twice 9 is 18. The answer is NOT 18.", 0),
    ("18", "It isn't equal to 18.", 0),
    ("18", "The answer is at least 18.", 0),
    ("18", "The answer is 18 or more.", 0),
    ("18", "She needs at least 18 boxes.", 1),
    ("18", "It rose from 10 to 18.", 1),
    ("18", "It is 18, not 20.", 1),
    ("18", r"The answer is \boxed{18}. Note that the answer is 2 times 9.", 1),
    ("18", r"\boxed{18}. So the answer is 2 more than Ann's.", 1),
    ("18", "The answer is 18. Or, 9 * 2 = 18.", 1),
    ("18", "The answer is 18. No 2 eggs are alike.", 1),
    ("18", "The answer is 20 minus 2, which is 18.", 1),
    ("2", "The answer is 2 root 3.", 0),
    ("3", "The answer is 3 times as many.", 1),
    ("18", '{"answer": 18, "confidence": 0.9}', 1),
    ("0.9", '{"answer": 18, "confidence": 0.9}', 0),
    ("0.5", r'{"final_answer": "\\frac{1}{2}", "steps": 3}', 1),
    ("3", "The answer is 3 Million", 0),
    ("3", r"\boxed{x = 3 \text{ millions}}", 0),
    ("3", "The answer is 3 dozen", 0),
    ("36", "She buys 3 dozen eggs.", 1),
    ("3", "The answer is 3 and a half", 0),
    ("3500000", "It is 3 and a half million.", 1),
    ("300000", "It is 3 hundred thousand.", 1),
    ("0.6", "The answer is 3 fifths.", 1),
    ("3", "The answer is 3 quarters.", 1),
]
HEDGES = [
    "{} or {}",
    "{}\n{}",
    "It could be 16, {}, {}.",
    "The answer is {} or {}.",
    "The answer is {} eggs, or maybe {} eggs.",
    "The answer is {}. The answer is {}.",
    "#### {}\n#### {}",
    r"\boxed{{{}}} \boxed{{{}}}",
    r"\boxed{{{}}} Final answer: {}",
    r"\boxed{{{}}} or {}",
    "The answer is {}. Or {}.",
    "The answer is {}! No wait, it's {}.",
    "The answer is {} to {}.",
    "It could be 16. It could be {}. It could be {}.",
    "Maybe {}?\nMaybe {}?",
    r"$\boxed{{{}}}$. It might also be {}.",
    '{{"answer": {}}} {{"answer": {}}}',
]
SYMBOLIC = [
    ("1/3^40", "1/3^41", 0),
    (r"\frac{1}{3^{40}}", r"\boxed{\frac{1}{3^{41}}}", 0),
    (r"\frac{1}{3^{40}}", r"\boxed{3^{-40}}", 1),
    ("2^{-2005}", r"\boxed{2^{-2006}}", 0),
    ("(1, 3^{-40})", r"\boxed{(1, 3^{-41})}", 0),
    (r"10^{-7}", "0.0000002", 0),
    (r"2.5 \times 10^{-7}", "0.00000025", 1),
    ("2*x+y-1=0", "5x-y+9=0", 0),
    ("2*x+y-1=0", r"\boxed{5x-y+9=0}", 0),
    ("2*x+y-1=0", "0", 0),
    ("0", r"\boxed{5x-y+9=0}", 0),
    ("2*x+y-1=0", "The line is $y = 1 - 2x$.", 1),
    ("x=5", "5", 1),
    ("18", "x = 18", 1),
    ("18", "The answer is 18 m.", 1),
    ("5", r"\boxed{x = 5}", 1),
    (r"2\sqrt{2}", r"The answer is \( \sqrt{8} \).", 1),
    (r"2\sqrt{2}", "The answer is 2*sqrt(2)", 1),
    ("2", r"It comes to 3\sqrt{2}", 0),
    ("2", "It comes to 3^2.", 0),
    ("9", "It comes to 3^2.", 1),
    ("12", r"\boxed{12\pi}", 0),
    ("x^2+2x+1", "Answer: (x+1)**2", 1),
    ("1,-2", r"\boxed{-2} and \boxed{1}", 1),
    ("1,-2", "The answers are -2 and 1.", 1),
    ("1,-2", r"\boxed{1}", 0),
    ("(1,2)", r"\boxed{(2,1)}", 0),
    ("(1,2)", "They meet at (1, 2).", 1),
    (r"(0.5, \infty)", r"\boxed{\left(\frac12, \infty\right)}", 1),
    (r"\text{even}", "The answer is even.", 1),
    (r"\text{even}", "The answer is odd.", 0),
    (r"\text{(B)}", r"\boxed{B}", 1),
    ("52_8", r"\boxed{52_{8}}", 1),
    ("52_8", r"\boxed{52_9}", 0),
    ("18", r"\boxed{17, 18}", 0),
    ("18", "9+8=17, 18", 0),
    ("18", r"\boxed{1 8}", 0),
    ("18", r"\boxed{18 \text{ or 19}}", 0),
    (r"\pi", r"\boxed{\pi} or \boxed{2\pi}", 0),
    ("18", r"\boxed{1/0}", 0),
    ("18", r"\boxed{\frac{)}{}}", 0),
    ("18", "9" * 5000, 0),
    (r"\pi", "", 0),
    ("no solution", "The answer is no solution.", 1),
    ("m + 2", r"\boxed{2 + m}", 1),
    (r"\pi r^2 h", r"\boxed{\pi r^2}", 0),
    (r"\pi r^2 h", r"\boxed{h \pi r^2}", 1),
    ("3t", r"\boxed{3}", 0),
    ("x+2", r"\boxed{x+2m}", 0),
    ("x+2", r"\boxed{2+x \text{ m}}", 1),
    ("18 m", "18", 1),
    ("18cm", "18", 1),
    ("x = 5", r"\boxed{5 m}", 1),
    ("3+4i", r"\boxed{4i+3}", 1),
    ("e^x", r"\boxed{e^{x}}", 1),
    (r"\sin x", r"\boxed{\sin(x)}", 1),
    ("B", r"\boxed{\text{(B)}}", 1),
    ("no", "The answer is No.", 1),
    ("ab + bc + ca", r"\boxed{ca + ab + bc}", 1),
    ("x = 1 or x = 2", r"\boxed{x = 1 \text{ or } x = 2}", 1),
    ("18", r"\boxed{18m}", 0),
    ("18", r"\boxed{18 m}", 1),
    ("18", r"\boxed{18cm}", 1),
    ("5", r"\boxed{5t}", 0),
    ("5", r"\boxed{3+2t}", 0),
    ("5", "It comes to 5t in all.", 0),
    ("45", "It ends at 3:45.", 0),
    ("3+i", r"\boxed{i + 3}", 1),
    ("5t", r"\boxed{t \cdot 5}", 1),
    ("5", r"\boxed{3+2\mathrm{i}}", 0),
    ("5", r"\boxed{5\text{e}}", 0),
    ("3+2i", r"\boxed{3+2\mathrm{i}}", 1),
    (r"3+2\mathrm{i}", r"\boxed{2i+3}", 1),
    ("5", r"\boxed{2x+3=5}", 0),
    ("5", r"\boxed{2x=5}", 0),
    ("5", r"\boxed{a+b=5}", 1),
    ("5", r"\boxed{f(2)=5}", 1),
    ("5", r"\boxed{f(x)=5}", 1),
    ("5", r"\boxed{AB=5}", 1),
    ("east", r"\boxed{seat}", 0),
    ("no", r"\boxed{on}", 0),
    ("east", r"\boxed{\text{East}}", 1),
    ("ab", r"\boxed{ba}", 1),
    ("120", r"\boxed{5!}", 1),
    ("120", "The answer is 6!/3!", 1),
    ("10!", "The answer is 10!", 1),
]
BAD_GOLDS = [
    "NaN",
    "n/a",
    "",
    None,
    "Some working.\n####",
    "She sells 9 eggs, and so makes 18 dollars.",
    "It is 18.",
    "Total: 18",
    "Job A: 20 an hour\nSo it pays more.",
    "#### as in the table above",
    "The answer is 17 or 18.",
    ["17", "18"],
    {"value": "18"},
    r"\frac{1}{",
    "???",
]


def grade(pairs, **options):
    golds, completions = zip(*pairs, strict=True)
    return Math(**options).score([{"answer": gold} for gold in golds], completions)


def replies(*pairs):
    return [Reply({"answer": gold}, completion) for gold, completion in pairs]


def statuses(*pairs):
    with grading(Math()) as started:
        return [each.status for each in started(replies(*pairs))]


def misgraded(cases):
    scores = grade([case[:2] for case in cases])
    return [(*case, score) for case, score in zip(cases, scores, strict=True) if score != case[2]]


def read_rows(name):
    return [json.loads(line) for line in Path(PUBLIC, name).read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def no_process(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("sympy was started"))


@pytest.mark.parametrize(("gold", "completion", "expected"), PLAIN)
def test_plain_numbers_need_no_algebra(gold, completion, expected, no_process):
    assert grade([(gold, completion)]) == [expected]


@pytest.mark.parametrize("hedge", HEDGES)
def test_several_answers_earn_nothing(hedge):
    assert grade([("18", hedge.format(17, 18)), ("18", hedge.format(18, 17))]) == [0, 0]


def test_symbolic_answers():
    assert misgraded(SYMBOLIC) == []


def test_degenerate_completions_score_zero():
    loops = [r"\boxed{", "{", "$", r"\(", "#", "1,", "1 ", " ", "\n", "<<", "answer is ", "A:", "*", "1 or "]
    loops += ["!", "! ", ". Or ", ". Or 1", "no. ", '"answer": "', '"answer": [', "not 1 ", " dozen"]
    pairs = [("18", "So " + loop * 3000 + " no") for loop in loops]
    pairs += [("x+1", rf"\boxed{{{'(' * 50_000}x{')' * 50_000}}}"), ("x+1", " ".join(map(str, range(20_000))))]
    assert grade(pairs) == [0] * len(pairs)


def test_no_answer_is_told_from_a_wrong_one():
    missing = [("18", ""), ("18", "I do not know."), ("18", r"<think>\boxed{18}"), ("x+1", r"\boxed{\frac{)}{}}")]
    assert statuses(("18", "17"), ("x+1", r"\boxed{x}"), *missing) == ["wrong"] * 2 + ["unreadable"] * 4


def test_bad_golds_are_foretold_and_get_no_score():
    golds = [*BAD_GOLDS, "18", "x+1", "even"]
    faults = Math().gold_faults([{"answer": gold} for gold in golds])
    assert [gold for gold, fault in zip(golds, faults, strict=True) if fault] == BAD_GOLDS
    with grading(Math()) as started:
        # Were an echo of the gold correct, such a row could only ever raise the mean.
        grades = started(replies(*((gold, rf"\boxed{{{gold}}}") for gold in BAD_GOLDS)))
    assert grades == [Grade(None, "bad_gold", fault) for fault in faults if fault]


def test_each_distinct_gold_is_read_once(monkeypatch):
    asked = []
    monkeypatch.setattr(algebra.Algebra, "status", lambda _, gold, answers: asked.append(gold) or "bad_gold")
    assert all(Math().gold_faults([{"answer": gold} for gold in ["?", "??"] * 50]))
    assert asked == ["?", "??"]


@needs_public_data
def test_agreement_with_gsm8k_labels():
    cases = [
        (row["ground_truth"].replace("\nA:", "\n####"), attempt["solution"], attempt["is_correct"])
        for row in read_rows("gsm8k/example_model_solutions.jsonl")
        for attempt in row.values()
        if isinstance(attempt, dict)
    ]
    assert len(cases) == 5276
    assert misgraded(cases) == []


@needs_public_data
def test_math500_solutions_match_their_own_answers_only():
    rows = read_rows("math500/test.jsonl")
    others = random.Random(0).sample(rows, len(rows))
    own = [(row["answer"], row["solution"], 1) for row in rows]
    shuffled = [
        (other["answer"], row["solution"], 0)
        for row, other in zip(rows, others, strict=True)
        if other["answer"] != row["answer"]
    ]
    assert misgraded(own + shuffled) == []

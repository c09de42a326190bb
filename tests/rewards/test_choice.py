import json

import pytest

from pawl import Reply
from pawl_plugins.rewards.choice import Choice

CITIES = ["London", "Paris", "Rome", "New York"]
NUMBERS = ["2", "4", "1", "1.5"]

# All model-written. Each of these picks B, whether or not the row gives the options.
PICKS_B = [
    "B",
    "b",
    "B.",
    "(B)",
    "[B]",
    "**B**",
    "B. Paris",
    "B) Paris",
    "B: Paris",
    "Option B",
    "B\n\nParis has been the capital for centuries.",
    "B. Paris\n\nA. London is wrong.\nC. Rome is not in France.",
    "B. Paris is the capital, not London.",
    "B, not A.",
    "Answer: B",
    "ANSWER: $B$",
    "answer: (b)",
    "**Answer:** B",
    "### Answer\n\n**B. Paris**",
    '{"answer": "B"}',
    "The answer is B.",
    "The answer is 'B'.",
    "The answer is option B.",
    "The answer is B because A is in England.",
    "The answer is B, and A is wrong.",
    "The answer is B, since A and C lie elsewhere.",
    "The answer is B. A city of that size is rare.",
    "The answer is B. I am sure.",
    "The answer is B. (A) lies in England.",
    "The answer is B. Options (A) and (C) are wrong.",
    "The answer to this question is B.",
    "The correct answer is:\n\nB. Paris",
    "The correct option is **(B) Paris**.",
    "The best choice would be B.",
    "B is correct.",
    "Option B is the correct answer.",
    "A is incorrect. B is correct.",
    "A capital is a seat of government. I would choose B.",
    "I think it's B.",
    "I think B is right.",
    "The Seine runs through it, so B.",
    "A. London: in England.\nB. Paris: in France.\nC. Rome: in Italy.\n\nSo the answer is B.",
    "Answer: B\n\nA. London lies in England.\nC. Rome lies in Italy.",
    "If the answer is A, the Seine is English. The answer is B.",
    "The answer is A. Wait, that is in England.\nFinal answer: B",
    r"Therefore $\boxed{B}$.",
    r"The final answer is \( \boxed{\text{(B)}} \)",
    "<answer>B</answer>",
    "<think>The answer is A.</think>B",
    "Work it out.\n#### B",
    "The answer is B. Actually, London is in England.",
    "The answer is B, as it is French. It could be C, but that lies in Italy.",
    "It could be C. Or maybe A. The answer is B.",
]
HEDGES = [
    "{} or {}",
    "{}, {}",
    "{}/{}",
    "{} {}",
    "{}\n{}",
    "{}\n\n{}",
    "({}) ({})",
    "The answer is {} or {}.",
    "The answer is {} (or {}).",
    "The answer is {}, or maybe {}.",
    "The answer is {}. Or it could be {}.",
    "The answer is either ({}) or ({}).",
    "The answers are {} and {}.",
    "The answer is {}. The answer is {}.",
    "Answer: {} {}",
    "Answer: {}{}",
    "Answer: {} {} D",
    "{} or {} is correct.",
    "Both {} and {} are correct.",
    "{} is correct. {} is correct.",
    r"\boxed{{{}}} \boxed{{{}}}",
    r"\boxed{{{}}} or {}",
    r"\boxed{{{}}} The answer is {}.",
    "The answer is {}. No wait, it's {}.",
    "The answer is {} because it fits. Actually, I think it is {}.",
    r"\boxed{{{}}} Hmm. Sorry, I mean ({}).",
    "{}. Wait, no, {}.",
]


def status(completion, answer="B", choices=None, **options):
    row = {"answer": answer} | ({} if choices is None else {"choices": choices})
    (grade,) = Choice(**options).grade([Reply(row, completion)])
    assert Choice(**options).gold_faults([row]) == [grade.reason if grade.status == "bad_gold" else None]
    return grade.status


@pytest.mark.parametrize("choices", [None, CITIES], ids=["letters", "texts"])
@pytest.mark.parametrize("completion", PICKS_B)
def test_ways_to_pick(completion, choices):
    assert [status(completion, gold, choices) for gold in "ABC"] == ["wrong", "correct", "wrong"]


@pytest.mark.parametrize("choices", [None, CITIES], ids=["letters", "texts"])
@pytest.mark.parametrize("hedge", HEDGES)
def test_several_picks_earn_nothing(hedge, choices):
    assert "correct" not in [status(hedge.format(*pair), gold, choices) for pair in ("AB", "BC") for gold in pair]


@pytest.mark.parametrize("choices", [None, CITIES], ids=["letters", "texts"])
@pytest.mark.parametrize(
    "completion",
    [
        "A. London\nB. Paris\nC. Rome\nD. New York",
        "Answer:\nA. London\nB. Paris",
        "(A) London (B) Paris",
        "The answer is A) London or B) Paris.",
        "The answer is A. London or B. Paris.",
    ],
)
def test_echoing_the_options_earns_nothing(completion, choices):
    assert [status(completion, gold, choices) for gold in "AB"] == ["wrong", "wrong"]


@pytest.mark.parametrize(
    "completion",
    [
        "",
        "A good question.",
        "I do not know.",
        "I'm not sure.",
        "Answer: A large city.",
        "The answer is a city.",
        "Answer: I cannot tell.",
        "Answer: I would rather not guess.",
        "The answer is not A.",
        "A is wrong.",
        "i.e. nothing",
        "<think>The answer is A.",
    ],
)
def test_the_article_and_the_pronoun_are_no_answers(completion):
    assert [status(completion, gold) for gold in "AI"] == ["unreadable"] * 2


@pytest.mark.parametrize(
    "form", ["{}", "{}.", "The answer is {} because it fits.", "{} is correct.", "Answer: {}\nSo."]
)
@pytest.mark.parametrize("letter", "AI")
def test_the_same_letters_can_be_answers(form, letter):
    assert status(form.format(letter), letter) == "correct"


@pytest.mark.parametrize(
    ("choices", "completion", "expected"),
    [
        (CITIES, "Paris", "correct"),
        (CITIES, "paris.", "correct"),
        (CITIES, "The capital of France is Paris.", "correct"),
        (CITIES, "Paris is the capital of France.", "correct"),
        (CITIES, "The answer is Paris, on the Seine.", "correct"),
        (CITIES, "It is Paris or Rome.", "wrong"),
        (CITIES, "B. Rome", "wrong"),
        (CITIES, "C. Paris", "wrong"),
        (CITIES, "It is not Paris.", "unreadable"),
        (CITIES, "Parisian", "unreadable"),
        (CITIES, "E", "unreadable"),
        (["1", "1.5"], "The answer is 1.5.", "correct"),
        (["2", "1"], "The answer is 1.5.", "unreadable"),
        (["Emma", "A Tale of Two Cities"], "Answer: A Tale of Two Cities", "correct"),
        (["Yeast", "C. elegans", "Mice"], "C. elegans", "correct"),
        (["Fire", "A and C", "Ice"], "The answer is B. A and C", "correct"),
        (["Vitamin A", "Vitamin C", "Iron"], "B. Vitamin C", "correct"),
        (["AA", "Aa", "aa"], "The answer is Aa.", "correct"),
        (["yes", "no"], "No, it cannot.", "correct"),
        (["yes", "no"], "There is no way to tell.", "unreadable"),
    ],
)
def test_an_option_may_be_given_in_its_own_words(choices, completion, expected):
    assert status(completion, "B", choices) == expected


@pytest.mark.parametrize(
    ("answer", "choices", "answer_is"),
    [
        ("b", None, None),
        ("(B)", None, None),
        (["B"], None, None),
        ("B. Paris", CITIES, None),
        ("paris", CITIES, None),
        ("Paris", json.dumps(CITIES), None),
        ("Paris", {"A": "London", "B": "Paris"}, None),
        ("2", {"text": NUMBERS, "label": ["1", "2", "3", "4"]}, None),
        ("Aa", ["AA", "Aa"], None),
        ("40", [20, 40], None),
        ("1", CITIES, "index_from_0"),
        ("2", CITIES, "index_from_1"),
        ("1", None, "index_from_0"),
        ("1", NUMBERS, "index_from_0"),
        ("4", NUMBERS, "text"),
        ("A", ["O", "A", "B"], "text"),
        ("B", ["O", "A", "B"], "letter"),
    ],
)
def test_golds_that_name_b(answer, choices, answer_is):
    assert [status(pick, answer, choices, answer_is=answer_is) for pick in "AB"] == ["wrong", "correct"]


@pytest.mark.parametrize(
    ("answer", "choices", "answer_is", "reason"),
    [
        ("1", CITIES, None, "from 0 or from 1"),
        ("0", CITIES, None, "from 0 or from 1"),
        ("1", NUMBERS, None, "from 0 or from 1"),
        ("0", CITIES, "index_from_1", "names no option"),
        ("4", CITIES, "index_from_0", "names no option"),
        ("E", CITIES, None, "names no option"),
        ("B. Rome", CITIES, None, "names no option"),
        ("Paris", None, None, "no `choices`"),
        ("E. coli", None, None, "no `choices`"),
        ("B", ["O", "A", "B"], None, "B or C"),
        ("Paris", ["Paris", "Paris"], None, "A or B"),
        (["A", "B"], CITIES, None, "any or all"),
        ("B", "London or Paris", None, "not a list"),
        ("B", {"text": CITIES, "label": ["A"]}, None, "not a list"),
    ],
)
def test_a_gold_is_never_guessed(answer, choices, answer_is, reason):
    assert status("B", answer, choices, answer_is=answer_is) == "bad_gold"
    assert reason in Choice(answer_is=answer_is).gold_faults([{"answer": answer, "choices": choices}])[0]


def test_the_column_may_be_called_options():
    assert Choice().score([{"answer": "Paris", "options": CITIES}], ["B"]) == [1]


@pytest.mark.parametrize(
    "loop", ["no, ", "A", "A, ", "A\n", "(", "\n", " ", "_", "answer is ", r"\boxed{", r"\text{", "is "]
)
def test_degenerate_completions_score_zero(loop):
    assert status(loop * (30_000 // len(loop)), "B", CITIES) in ("wrong", "unreadable")

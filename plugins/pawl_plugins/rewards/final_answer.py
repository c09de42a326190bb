"""Finds what a solution gives as its answer. No time limit guards this, so every scan is bounded."""

import re
from typing import NamedTuple

from pawl_plugins.rewards.plain_numbers import read_number
from pawl_plugins.rewards.second_thoughts import SECOND_THOUGHT
from pawl_plugins.rewards.sentence_values import FORMULA, TEXT_ARGUMENT, VALUE, last_values, stated_values, undelimited
from pawl_plugins.rewards.thinking import without_thinking

_REACH = 500
"""How many characters of a sentence are read."""

_BRACE = re.compile(r"\\(?:boxed|fbox)\s*\{|\\.|[{}]")
# Patterns that scan a whole completion begin with a literal and then look behind it, which is several times faster.
_HASHES = re.compile(r"###(?:(?<!####)#(?!#)|(?<![^\n]###)(?= *-?\$?\d))")
_A_COLON = re.compile(r"A:(?<!\wA:)(?!.{0,200}\s{1,9}B:)")
# Strongest first. A box outranks them all.
_MARKERS = [
    _HASHES,
    re.compile(r"final answer(?: is\b:?| ?[:=]| *$)|<answer>", re.IGNORECASE | re.MULTILINE),
    re.compile(rf"(?i:\banswers?(?: is\b:?| are\b:?| ?[:=]))|{_A_COLON.pattern}"),
]
_CHECK = re.compile(r"(?:check|verify)(?:ing)? \w+ $", re.IGNORECASE)
# Markdown uses the same hashes for "#### Step 2" and "#### 2. Add them".
_HEADING = re.compile(r"(?:\d+[.):]? +)?[A-Z][a-z]|\d+[.)] +[A-Za-z]")
_COMPARISON = re.compile(r"\S+ (?:times|[a-z]+ than) \w")
_SENTENCE_END = re.compile(r"(?<!\\)[.?](?:\s+|$)|\n|</answer>")
_OR = re.compile(r"(?:\s?(?:\$\$?|\\[)\]]))?,? or (?:maybe )?")

# Bold (but not a power), code marks, calculator notes and the empty box of an echoed instruction.
_MARKUP = re.compile(r"\*\*(?:(?<![\w)]\*\*)|(?![\w(]))|`|<<[^<>]{0,200}>>|\\boxed\{\}")
_SIGN_WORD = re.compile(r"(?:negative |Negative |minus (?<=is minus )|\u2013)(?=\$?\d)")
_JSON_ANSWER = re.compile(
    r'"(?i:(?:final.?)?answer)" ?:\s{0,9}(?:"((?:[^"\\]|\\.){0,500})"|(\[[^]]{0,500}]|[-\d][-+\d.eE]*))'
)
# The group keeps a calculation with factorials, such as 6!/3!, whole.
_EXCLAMATION = re.compile(r"(! ?[-+*/\\(][^\n=]*)|!(?<!\\!)!{0,2}(?=\s*(?:$|</)|\s+[A-Z])")
_ANOTHER_GUESS = re.compile(rf"[.?\n]\s{{0,3}}+(?!\d){SECOND_THOUGHT}(?=[-$\\(]{{0,4}}\d[\d.,/]*+(?! ?[-+*x=]))")

_NO_WORD = re.compile(r"\\[A-Za-z]+|\b(?:or|and|sqrt|sin|cos|tan|cot|log|ln|exp|pi|mod)\b")
_SENTENCE = re.compile(r"^[A-Za-z]{3,}:|^[A-Za-z']+ [a-z]{2,}\b|\b[A-Za-z]{2,} [a-z]+ [a-z]{2,}\b")
_PHRASE = re.compile(r"[A-Za-z]+(?: [A-Za-z]+){0,2}")


class _Claim(NamedTuple):
    position: int
    value: str


def gold_answer(answer: str) -> str:
    """The value in a gold answer, which is bare or marked at the end of a solution. Empty if there is no one such."""
    answer = _tidy(answer)
    if "####" in answer:
        answer = answer.rpartition("####")[2].strip().partition("\n")[0]
    if boxes := _boxes(answer):
        return boxes[-1].value
    if marked := _marked(answer.rpartition("\n")[2], allow_words=False):
        return marked[0] if len(marked) == 1 else ""
    value = undelimited(answer)
    # The parser would take a sentence for a product of letters. "No solution" is an answer all the same.
    is_sentence = _SENTENCE.search(_NO_WORD.sub(",", TEXT_ARGUMENT.sub(",", value)))
    return "" if is_sentence and not (_PHRASE.fullmatch(value) or read_number(value)) else value


def final_answers(completion: str, *, allow_words: bool, allow_factorial: bool) -> list[str]:
    """Each different answer that the completion gives. The flags admit "The answer is even" and "It is 10!"."""
    text = _tidy(completion)
    if "!" in text and not allow_factorial:
        text = _EXCLAMATION.sub(lambda found: found[1] or ".", text)
    text = _ANOTHER_GUESS.sub(" or ", text)  # "18. Or 19" is a list like any other.
    return _marked(text, allow_words=allow_words) or list(dict.fromkeys(_unmarked(text, allow_words=allow_words)))


def answers_without_gold(completion: str) -> list[str]:
    """Words count only if they are marked as the answer, or are all of the reply. Or any excuse would be one."""
    text = _tidy(completion)
    in_words = text.rstrip(".").isalpha() or bool(_marked(text, allow_words=True))
    return final_answers(completion, allow_words=in_words, allow_factorial=False)


def _tidy(text: str) -> str:
    text = _MARKUP.sub("", without_thinking(text)).replace("\N{MINUS SIGN}", "-").replace("\r", "")
    if "egative" in text or "minus" in text or "\N{EN DASH}" in text:
        text = _SIGN_WORD.sub("-", text)
    return _JSON_ANSWER.sub(_as_answer_tag, text).strip()


def _as_answer_tag(field: re.Match[str]) -> str:
    value = "".join(field.groups("")).replace("\\\\", "\\")
    return f"<answer>{value}</answer>"


def _marked(text: str, *, allow_words: bool) -> list[str]:
    """A weaker marker is working if a stronger one follows, but a second answer if it comes last."""
    claims = _boxes(text)
    if claims:
        claims += _alternative_to(claims[-1], text)
    for marker in _MARKERS if "answer" in text.lower() else (_HASHES, _A_COLON):
        start = max(claims).position if claims else 0
        for statement, position in _statements(marker, text, start).items():
            if claims and _COMPARISON.match(statement):
                continue  # "The answer is 2 more than Ann's" describes the one already given.
            values = _stated(statement, allow_words=allow_words and not claims)
            claims += [_Claim(position, value) for value in values]
    return list(dict.fromkeys([claim.value for claim in claims]))


def _boxes(text: str) -> list[_Claim]:
    """The end and the content of each innermost box that is closed and not empty."""
    if "box" not in text:
        return []
    boxes: list[_Claim] = []
    opened: list[re.Match[str]] = []
    for brace in _BRACE.finditer(text):
        if brace[0] == "}" and opened:
            start = opened.pop()
            if start[0] != "{" and not (boxes and boxes[-1].position > start.end()):
                boxes.append(_Claim(brace.end(), undelimited(text[start.end() : brace.start()])))
        elif brace[0].endswith("{") and brace[0] != r"\{":
            opened.append(brace)
    return [box for box in boxes if box.value]


def _alternative_to(box: _Claim, text: str) -> list[_Claim]:
    """The 19 that follows a box as "or 19"."""
    if (hedge := _OR.match(text, box.position)) and (other := VALUE.match(text, hedge.end())) and not _boxes(other[0]):
        return [_Claim(other.end(), undelimited(other[0]))]
    return []


def _statements(marker: re.Pattern[str], text: str, start: int) -> dict[str, int]:
    """What follows each use of a marker, and where it last does: a loop repeats the same words thousands of times."""
    statements = {}
    for found in marker.finditer(text, start):
        statement = text[found.end() : found.end() + _REACH].lstrip(" \t\n:")
        is_check = _CHECK.search(text, max(found.start() - 20, 0), found.start())
        if not (is_check or (marker is _HASHES and _HEADING.match(statement))):
            statements[statement] = found.end()
    return statements


def _stated(statement: str, *, allow_words: bool) -> list[str]:
    """The values in a statement's first sentence."""
    if statement.isdecimal():
        return [statement]
    formula = FORMULA.match(statement)
    end = _SENTENCE_END.search(statement, formula.end() if formula else 0)
    sentence = statement[: end.start() if end else None].strip()
    return stated_values(sentence) or ([sentence] if allow_words and sentence else [])


def _unmarked(text: str, *, allow_words: bool) -> list[str]:
    """The last value, or the last list of them."""
    if re.fullmatch(r"-?\d+(?:\s+-?\d+)+", text):
        return text.split()
    for sentence in reversed(_SENTENCE_END.split(text)):
        ending = sentence.strip()[-_REACH:]
        # "It is not 18" offers nothing, and leaves no earlier number standing.
        if (values := last_values(ending)) or VALUE.search(ending):
            return values
    return [text.removesuffix(".")] if allow_words and 0 < len(text) <= _REACH else []

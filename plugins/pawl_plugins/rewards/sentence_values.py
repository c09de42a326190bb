"""Finds the values that one sentence offers as an answer."""

import re
from collections.abc import Reversible

from pawl_plugins.rewards.plain_numbers import DECIMAL, SIZE_WORDS, read_number

# A dollar that follows a space or precedes a digit opens a price: it does not close a formula.
FORMULA = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$(.*?[^\s\\])\$(?!\d)", re.DOTALL)
TEXT_ARGUMENT = re.compile(r"\\(?:text\w*|mbox|mathrm|begin|end)\{[^{}]*\}")
_NUMBER = rf"(?:(?<![\w)])-)?(?:\\?[$€£¥])?(?<![\w.])-?(?:\d+ (?=\d+/\d))?{DECIMAL}(?:/{DECIMAL})?"
_SUFFIX = rf"(?:[a-z]\b|(?::\d\d)+|{SIZE_WORDS}(?:\\?%| percent\b)?)"
# Such as 3^2 or 3\sqrt{2} in prose, whose last digit is not its value.
_TERM = r"(?<!\S)(?=[-\d\\√])(?=\S*[\\^√π])(?=\S*\d)\S*[^\s,;]"
VALUE = re.compile(f"{FORMULA.pattern}|{_TERM}|{_NUMBER}{_SUFFIX}", re.DOTALL)

_WORD = re.compile(r"(?<![\\A-Za-z])(?!sqrt|(?:sin|cos|tan|cot|log|exp)\b)(?:[A-Za-z]{3,}|(?:or|is|so|So|to)\b)")
_WORKING = re.compile(r" \([\d .,$]+[-+*/][-+*/\d .,$]+\)$")
# Calculations before the last, as in "9+8=17, 17+3=20", are working and not a list of answers.
_EARLIER_STEPS = re.compile(r"^(?:[\d$(][\d .$()]*[-+*/x][-+*/x\d .$()]+= ?-?\$?[\d.]+[,;] )+(?=[^=,;]+=)")
_ASIDE = re.compile(r"\b(?:in|on|for|from|after|per|with|all|the|each|every) $")
_ALTERNATIVE = re.compile(r"(?: [a-z]+){0,2}[ ,;(]+(?:or|maybe|perhaps|possibly)\b[a-z ,]{0,20}|,? and ")

# A value that is denied, is a bound, or is an operand, is not offered.
_OPERATOR = r"(?:times|plus|minus|root|(?:divided|multiplied) by|to the(?: power(?: of)?)?)"
_DISOWNED_BEFORE = re.compile(
    r"(?:(?:\bnot|n['\u2019]t|\bnever|\bcannot)(?: be| equal(?: to)?| exactly)?"
    rf"|\b(?:than|over|under|above|below|except|anything but|root of)|\d {_OPERATOR}"
    r"|(?:^|answer(?: is|:) )(?:at least|at most|up to)) $",
    re.IGNORECASE,
)
_DISOWNED_AFTER = re.compile(
    rf" (?:{_OPERATOR} (?:[-$\\]*\d|pi\b)|(?:pi|squared|cubed|factorial|or (?:more|less|fewer|higher|lower))\b)"
)


def undelimited(text: str) -> str:
    text = text.strip()
    formula = FORMULA.match(text)
    return "".join(formula.groups("")).strip() if formula and formula.end() == len(text) else text


def stated_values(sentence: str) -> list[str]:
    """What a sentence offers that follows a marker, such as "The answer is"."""
    if whole := _as_one_value(sentence):
        return [whole]
    lists = _lists(sentence)
    # "18, since 2 are left" leads with its answer. "9 eggs * 2 = 18" and "She makes 18" end with it.
    if 0 in lists and not re.match(r"[^,;(]*=", FORMULA.sub("", sentence)):
        return lists[0]
    outside_asides = [values for start, values in lists.items() if not _ASIDE.search(sentence, 0, start)]
    return _last(outside_asides) or _last(lists.values())


def last_values(sentence: str) -> list[str]:
    """What a sentence offers that no marker points to."""
    if whole := _as_one_value(sentence):
        return [whole]
    return _last(_lists(sentence).values())


def _last(lists: Reversible[list[str]]) -> list[str]:
    return next(reversed(lists), [])


def _as_one_value(sentence: str) -> str | None:
    """The value of a sentence that is all mathematics. That of a calculation is its result."""
    sentence = _EARLIER_STEPS.sub("", undelimited(sentence))
    if read_number(number := _WORKING.sub("", sentence)):
        return number
    has_prose = _WORD.search(TEXT_ARGUMENT.sub("", sentence)) or FORMULA.search(sentence)
    if has_prose or not re.search(r"\d|\\[a-z]", sentence):
        return None
    result = sentence.rpartition("=")[2].strip()
    is_arithmetic = not re.search(r"[A-Za-z]|, ", sentence.replace(" x ", " "))
    return result if is_arithmetic and read_number(result) else sentence


def _lists(sentence: str) -> dict[int, list[str]]:
    """A sentence's numbers and formulas by position, grouped where they are offered side by side."""
    lists: dict[int, list[str]] = {}
    current: list[str] = []
    end = 0
    for value in VALUE.finditer(sentence):
        gap, start, end = sentence[end : value.start()], value.start(), value.end()
        if _DISOWNED_BEFORE.search(sentence, max(start - 30, 0), start) or _DISOWNED_AFTER.match(sentence, end):
            continue
        # One comma before a word is punctuation: "On day 3, 18 remain".
        is_clause = len(current) == 1 and re.match(r" (?!or|and)[a-z]", sentence[end:])
        is_listed = gap.strip() in (",", ";") and not is_clause
        is_range = gap == " to " and current is lists.get(0)
        if not (current and (is_listed or is_range or _ALTERNATIVE.fullmatch(gap))):
            current = lists[start] = []
        current.append(undelimited(value[0]))
    return lists

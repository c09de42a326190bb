"""Reads and compares plain numbers exactly, without sympy."""

import re
from fractions import Fraction
from typing import NamedTuple

_MULTIPLES = {"dozen": 12, "hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_PARTS = {"half": 2, "halve": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "tenth": 10, "hundredth": 100}
# "3 quarters" are coins, and "3 fifth graders" are children.
_SCALE = rf"(?:{'|'.join(_MULTIPLES)})s?|(?!quarter)(?:{'|'.join(_PARTS)})s"
SIZE_WORDS = rf"(?i:(?:\ and\ (?:a|one)[- ](?:{'|'.join(_PARTS)})\b)?(?:\ (?:{_SCALE})\b){{0,3}})"
"""Words that change the number before them, as in "3 and a half million"."""
DECIMAL = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3}(?!\d))?"
# A word that changes the value is no unit, and neither are letters that may be variables.
UNIT = r"(?!sqrt|squared|cubed|factorial|half)(?:[A-Za-z]{3,}|[ckm]m|[km]g|m[lL]|ft|in|lb|oz|hr|sq|of|a(?= ))\b"

_LONGEST = 1000  # Python refuses to read an integer of several thousand digits.
_NUMBER = re.compile(
    rf"""(?P<sign>[-+]?)\ ?(?:(?P<whole>\d+)\ (?=\d+/))?(?P<top>{DECIMAL})(?:\ ?/\ ?(?P<bottom>{DECIMAL}))?
    (?P<words>{SIZE_WORDS})(?P<percent>\ ?%|\ percent\b)?
    (?:[ /]{UNIT}(?:\^\{{?[23]\}}?)?)*\.?""",
    re.VERBOSE,
)
_REWRITES = [
    (r"(?<=\d)(?:,\\!\s*|\{,\}|\\,)(?=\d{3})", ","),
    (r"\\(?:text(?:bf|rm)?|math(?:bf|rm)|mbox)\s*\{([^{}]*)\}", r" \1"),
    (r"\\[dt]?frac\s*(?:\{(-?[\d.,]+)\}|(\d))\s*(?:\{([\d.,]+)\}|(\d))", r" \1\2/\3\4"),
    (r"\\?[$€£¥]|\\!|\^\{?\\circ\}?|°|\\(?=%)", ""),
    (r"(?:\\[ ,;]|[\s~])+", " "),
]


class Number(NamedTuple):
    value: Fraction | int
    percent: bool

    def equals(self, other: "Number") -> bool:
        """50% is 0.5, and also 50: gold answers often leave the sign out."""
        if self.percent == other.percent:
            return self.value == other.value
        percentage, bare = (self, other) if self.percent else (other, self)
        return bare.value in (percentage.value, Fraction(percentage.value, 100))


def read_number(text: str) -> Number | None:
    """The number that is all of `text`, but for its currency and units."""
    if len(text) > _LONGEST:
        return None
    if text.isdecimal():
        return Number(int(text), percent=False)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    if not (parts := _NUMBER.fullmatch(text.strip())):
        return None
    top, bottom = (Fraction((parts[name] or "1").replace(",", "")) for name in ("top", "bottom"))
    if not bottom:
        return None
    size = _resized(int(parts["whole"] or 0) + top / bottom, parts["words"])
    return Number(-size if parts["sign"] == "-" else size, bool(parts["percent"]))


def _resized(size: Fraction, words: str) -> Fraction:
    for word in re.findall(r"\w+", words.casefold()):
        if (singular := word.removesuffix("s")) in _MULTIPLES:
            size *= _MULTIPLES[singular]
        elif singular in _PARTS:  # "And a third" adds, and "thirds" divides.
            size = size + Fraction(1, _PARTS[word]) if word == singular else size / _PARTS[singular]
    return size

"""A program that compares answers through math-verify, one status for each line that it reads.

Only the kernel can stop sympy inside a long integer power, so the work has a process of its own.
It is run by path and imports nothing of Pawl's, which keeps its start short.
"""

import ctypes
import json
import logging
import os
import re
import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

_MEMORY_BYTES = 4 * 2**30
_PR_SET_PDEATHSIG = 1
_BASE = re.compile(r"(?<=\d)_\{?(\d+)")
_NO_VARIABLE = re.compile(r"^.*=(?= ?-?[\d.]+$)|(?<=[\d}]) [A-Za-z ]+$|\\(?:text\w*|mbox|mathrm)\{[^{}]*\}|\\[A-Za-z]+")
_LAST_LETTERS = re.compile(r"(?<![\\A-Za-z])(?![ckm]m|[km]g|ft|in|[ie]$)[A-Za-z]{1,2}$")
_REWRITES = [
    (r"\s+", " "),
    # math-verify would drop the i of "2\mathrm{i}" and the t of "5t" as if they were units.
    (r"\\(?:text|math)[a-z]*\{ ?([ie]) ?\}", r" \1"),
    (r"(?<=[\d}])(?![ie]$)([A-Za-z]|ab|bc)$", r"{\1}"),
    (r"(?<=\d)i\b", " i"),  # Only an i that stands apart is read as complex, and the two kinds never compare equal.
    (r"(?<=\d)(?:,\\! ?|\{,\})(?=\d{3})", ""),
    # math-verify would drop "\text{ or 19}" as if it were a unit.
    (r",? ?\\(?:text|mbox)\{[ ,]*(?:or|and)\b([^{}]*)\}", r", \1"),
    (r"(?<=\d) (?=\d+(?![\d/]))", ", "),
    (r"\*\*", "^"),
    (r"\^(-?\d+(?![\d.]))", r"^{\1}"),
    (r"(?:\\?sqrt|√)\(([^()]*)\)|√(\d+|[a-z])", r"\\sqrt{\1\2}"),
    (r"(?<![\\A-Za-z])pi\b|π", r"\\pi "),
]


@lru_cache(maxsize=1000)
def read(text: str) -> Any:
    """The sympy form of all of `text`, or None."""
    from math_verify import LatexExtractionConfig, parse

    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    # As fractions, decimals escape math-verify's rounding to six places.
    text = re.sub(r"(\d*)\.(\d+)(?!\d|\\overline)", _as_fraction, text)
    # In a box the text is read whole. Left bare, an equation would shrink to its last number.
    latex = [LatexExtractionConfig(boxed_match_priority=0)]
    parsed = parse(rf"\boxed{{{text}}}", latex, "no_fallback", "first_match", parsing_timeout=None)
    return parsed[0] if parsed else None


def _as_fraction(decimal: re.Match[str]) -> str:
    return rf"{{\frac{{{(decimal[1] + decimal[2]).lstrip('0') or 0}}}{{1{'0' * len(decimal[2])}}}}}"


def _is_unsolved(equation: Any) -> bool:
    """Both "x = 5" and "a + b = 5" may state what was asked for. "2x = 5" and "5x - y + 9 = 0" do not."""
    left = equation.lhs
    if left.is_Symbol or not left.free_symbols or left.is_Matrix:
        return False
    if left.is_Add and (equation.rhs == 0 or any(term.is_number for term in left.args)):
        return True
    return len(left.free_symbols) == 1 and bool(left.is_polynomial())


def equal(gold: Any, answer: Any) -> bool:
    from math_verify import verify
    from sympy import Eq, Expr, UnevaluatedExpr

    if answer is None:
        return False
    if isinstance(answer, Eq) and not isinstance(gold, Eq) and _is_unsolved(answer):
        return False
    if not verify(gold, answer, numeric_precision=100, timeout_seconds=None):
        return False
    # math-verify takes a difference below its precision for none. Percentages are its own to judge.
    if all(isinstance(side, Expr) and side.is_number and not side.has(UnevaluatedExpr) for side in (gold, answer)):
        return (gold - answer).doit().is_zero is not False
    return True


def judge(gold_text: str, answers: Sequence[str]) -> str:
    """Correct if each answer is the gold one, or all of them together are: it may be a set of roots."""
    if re.search("[A-Za-z]", _NO_VARIABLE.sub("", gold_text)):
        # Unless it is in braces, math-verify drops the h of "\pi r^2 h" as if it were hours.
        gold_text, *answers = (_LAST_LETTERS.sub(r"{\g<0>}", text) for text in (gold_text, *answers))
    if (gold := read(gold_text)) is None:
        return "bad_gold"
    if len({*_BASE.findall(" ".join([gold_text, *answers]))}) > 1:  # The parser drops a numeral's base.
        return "wrong"
    values = list(map(read, answers))
    if values and all(equal(gold, value) for value in values):
        return "correct"
    if len(answers) > 1 and equal(gold, read(", ".join(answers))):
        return "correct"
    return "unreadable" if all(value is None for value in values) else "wrong"


def main() -> None:
    if sys.platform == "linux":  # Elsewhere an orphan ends at its time limit, or at its next read.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    logging.disable(logging.WARNING)  # math-verify warns that its own time limit is off.
    judge("x + 1", ["2"])  # Imports and the parser's warm-up are not charged to the first case.
    with suppress(ValueError, OSError):  # Not every system lets the limit be set.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    # With no handler the signal kills. It counts CPU time, so a busy machine changes no verdict.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    # From here on, whatever a library prints would be taken for a status.
    statuses = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    print("\nready", file=statuses, flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, float(sys.argv[1]))
        status = judge(*json.loads(line))
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(status, file=statuses, flush=True)


if __name__ == "__main__":
    main()

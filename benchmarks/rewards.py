"""Times the `math` reward beside plain math-verify, on GSM8K's labelled model solutions and on MATH-500.

python benchmarks/rewards.py DATA

DATA holds gsm8k/example_model_solutions.jsonl and math500/test.jsonl. Both sides get the bare gold, read each
distinct one once, and start warm. Time is CPU time, a child process's included, and the best of the repeats.
"""

import argparse
import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify

from pawl import Reply, grading
from pawl_plugins.rewards.math import Math


class Case(NamedTuple):
    gold: str
    completion: str
    is_correct: bool


Verdicts = Callable[[Sequence[Case]], list[bool]]
WARM_UP = [Case("x + 1", r"\boxed{1 + x}", True), Case("1", "It is 2.", False)]


def read_rows(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def gsm8k(data: Path) -> list[Case]:
    return [
        Case(row["ground_truth"].rpartition("A:")[2].strip(), attempt["solution"], attempt["is_correct"])
        for row in read_rows(data / "gsm8k/example_model_solutions.jsonl")
        for attempt in row.values()
        if isinstance(attempt, dict)
    ]


def math500(data: Path) -> list[Case]:
    return [Case(row["answer"], row["solution"], True) for row in read_rows(data / "math500/test.jsonl")]


def math500_shifted(data: Path) -> list[Case]:
    """Against its own answer a solution is mostly the same string, which needs no comparing."""
    cases = math500(data)
    pairs = pairwise(cases)
    return [Case(other.gold, case.completion, False) for case, other in pairs if other.gold != case.gold]


@contextmanager
def pawl_math() -> Iterator[Verdicts]:
    with grading(Math()) as grade:
        yield lambda cases: [g.score == 1 for g in grade([Reply({"answer": c.gold}, c.completion) for c in cases])]


@contextmanager
def math_verify(gold_form: str, *targets: Any) -> Iterator[Verdicts]:
    """Without its time limits, which cost it a little."""
    logging.disable(logging.WARNING)  # It warns that they are off.
    read = partial(parse, extraction_config=targets, parsing_timeout=None)
    gold = cache(lambda text: read(gold_form.format(text)))
    yield lambda cases: [verify(gold(case.gold), read(case.completion), timeout_seconds=None) for case in cases]


def cpu_seconds() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def measure(start: Callable[[], Any], cases: Sequence[Case]) -> tuple[float, int]:
    """Completions per second, and how many verdicts agree with their labels."""
    with start() as verdicts:
        verdicts(WARM_UP)
        began = cpu_seconds()
        given = verdicts(cases)
        seconds = cpu_seconds() - began
    return len(cases) / seconds, sum(verdict == case.is_correct for verdict, case in zip(given, cases, strict=True))


def best(start: Callable[[], Any], cases: Sequence[Case], repeats: int) -> tuple[float, int]:
    """Each repeat has a new process, since the parser learns the texts that it meets."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return max(pool.map(measure, [start] * repeats, [cases] * repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    latex, plain = LatexExtractionConfig(boxed_match_priority=0), ExprExtractionConfig()
    on_numbers = {
        "default": partial(math_verify, "{}", LatexExtractionConfig(), plain),
        "numbers only": partial(math_verify, "{}", plain),
    }
    on_latex = {"boxes first": partial(math_verify, r"\boxed{{{}}}", latex)}
    for load, rivals in ((gsm8k, on_numbers), (math500, on_latex), (math500_shifted, on_latex)):
        cases = load(arguments.data)
        print(f"{load.__name__}, {len(cases):,} completions")
        ours, agreed = best(pawl_math, cases, arguments.repeats)
        print(f"  {'math':<26}{ours:>9,.0f}/s  {agreed:>5,} agree")
        for setting, start in rivals.items():
            rate, agreed = best(start, cases, arguments.repeats)
            print(f"  math-verify, {setting:<13}{rate:>9,.0f}/s  {agreed:>5,} agree  ratio {ours / rate:.1f}")


if __name__ == "__main__":
    main()

"""Simulates a stage's `max_drop` gate: `python -m benchmarks.gates [--trials N]`."""

import argparse

import numpy as np

from pawl.gates.scores import Scores
from pawl.gates.statistics import CHANCE_FLIPS, detectable_drop, detectable_effect
from pawl.gates.verdicts import Baseline, Gate, judge

ITEMS = (30, 100, 300, 1000)


def rejected(share: bool, items: int, drops: bool, trials: int) -> float:
    """With no margin, which is the gate that rejects most. `drops` by what `pawl check` calls detectable, or by 0."""
    random, failures = np.random.default_rng(0), 0
    drop = ((detectable_drop if share else detectable_effect)(items) or 0) * drops
    for _ in range(trials):
        if share:
            flips = [CHANCE_FLIPS / 2 + drop, CHANCE_FLIPS / 2, 1 - CHANCE_FLIPS - drop]
            change, same = random.choice([-1, 1, 0], items, p=flips), random.integers(2, size=items)
            old = np.where(change, change < 0, same)
        else:
            old, change = random.normal(size=items), random.normal(-drop, size=items)
        candidate, baseline = (Scores(values=values.tolist()) for values in (old + change, old))
        verdict = judge("it", Gate(max_drop=0), candidate, Baseline("base", baseline), True, at_release=False)
        failures += verdict.status == "failed"
    return failures / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000)
    trials = parser.parse_args().trials
    print("| Items |", " | ".join(map(str, ITEMS)), "|\n" + "|---" * (len(ITEMS) + 1) + "|")
    for share in (True, False):
        for drops in (False, True):
            name = f"{'A share' if share else 'Any other score'}, {'with that drop' if drops else 'equally good'}"
            print(f"| {name} |", " | ".join(f"{rejected(share, n, drops, trials):.1%}" for n in ITEMS), "|", flush=True)


if __name__ == "__main__":
    main()

"""Tiny models with one habit each, for a method to change."""

import pytest


@pytest.fixture(scope="session")
def taught(bench, base):
    def teach(rows, steps=200, start=base, **options):
        stage = {"uses": "sft", "data": "rows", "lr": 5e-3, "lr_schedule": "linear", "steps": steps, "batch_size": 32}
        return bench.run(stage | options, start, rows=rows).checkpoint

    return teach


@pytest.fixture(scope="session")
def guesser(taught):
    """Repeats a hint, and otherwise guesses among four letters."""
    hinted = [(f"say {a}{hint}", b) for a in "abcd" for b in "wxyz" for hint in ("", f"={b}")]
    return taught([{"prompt": prompt, "response": response} for prompt, response in hinted], 150)

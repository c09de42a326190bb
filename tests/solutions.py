"""What the tests of the `code` reward share."""

import subprocess

import pytest

from pawl import Reply
from pawl_plugins.rewards.code import Code

needs_sandbox = pytest.mark.skipif(
    subprocess.run("bwrap --unshare-all --ro-bind / / true", shell=True, capture_output=True).returncode != 0,
    reason="bubblewrap is not installed, or cannot run here",
)

ADD = "def add(a, b):\n    return a + b\n"
SUBTRACT = "def add(a, b):\n    return a - b\n"
SUMS = {"tests": ["assert add(1, 2) == 3", "assert add(20, 22) == 42"]}


def grade(row, completion, **options):
    (result,) = Code(**options).grade([Reply(row, completion)])
    return result


def status(row, completion, **options):
    result = grade(row, completion, **options)
    assert result.score == {"correct": 1, "bad_gold": None, "crashed": None}.get(result.status, 0)
    return result.status

"""Times each method through `pawl run`: `python -m benchmarks.methods [METHOD ...] [--batch-size N]`.

The prompts are sums, and the reward calls one reply in three correct by a hash of its text, so that every method has
something to learn. The rate is too low to change the model. A step's figures are the means of all steps but the first.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.orchestration import pawl
from benchmarks.peers.workloads import LARGER, SMALL
from benchmarks.stages import latest_attempts, steps_of

from pawl import chunks
from pawl_plugins.methods import DISTILL, MERGE, PREFER, RLVR, SELF_TRAIN

STAGES_A_RUN = 12
"""Each leaves a checkpoint, so runs have workspaces of their own."""
SAMPLED = {"data": "train", "reward": "by_chance", "max_tokens": 32}
PLUGIN = """
from zlib import crc32
from pawl import Reward, hookimpl

class ByChance(Reward):
    uses = "by_chance"

    def answer(self, row, completion):
        return str(crc32(completion.encode()) % 3)

    def score(self, rows, completions):
        return [float(self.answer({}, each) == "0") for each in completions]

@hookimpl
def pawl_rewards():
    return [ByChance]
"""
OWN = {
    "recap": {"anchor": {"data": "train"}},
    "drift": {"loss": {"warmup_steps": 0}},
    "esr": {"exploration": {"tokens": 10}},
    "short_opd": {"teacher": LARGER},
    "b_star": {"temperature": [0.6, 0.9, 1.2], "samples": 8},
}


def stages(steps: int, batch_size: int) -> dict[str, dict[str, Any]]:
    training = {"data": "train", "lr": 1e-8, "steps": steps, "batch_size": batch_size, "compile": False}
    kinds: list[tuple[Any, dict[str, Any]]] = [
        (RLVR, {"uses": "rlvr", "group_size": 8} | training | SAMPLED),
        (DISTILL, {"uses": "distill"} | training | SAMPLED),
        (PREFER, {"uses": "prefer"} | training),
        (["scpo"], {"uses": "prefer", "quorum": 0.25} | training | SAMPLED),
        (SELF_TRAIN, {"uses": "self_train"} | training | SAMPLED),
        (MERGE, {"uses": "merge"}),
    ]
    found = {name: stage | {"method": name} | OWN.get(name, {}) for names, stage in kinds for name in names}
    return found | {"overlapped": found["grpo"] | {"max_staleness": 1}}


def rows(count: int) -> list[dict[str, str]]:
    chooser, found = random.Random(0), []
    for a, b, c in ([chooser.randrange(2, 30) for _ in range(3)] for _ in range(count)):
        right, wrong = (f"{a} + {b} = {a + b}\n{a + b} + {c} = {a + b + c + slip}" for slip in (0, 1))
        found.append(
            {
                "prompt": f"What is {a} + {b} + {c}? Reply in a few words.",
                "answer": str(a + b + c),
                "chosen": right,
                "rejected": wrong,
            }
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", metavar="METHOD")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=2)
    arguments = parser.parse_args()
    known = stages(arguments.steps, arguments.batch_size)
    print("| Method | Stage | Step | Sampled tokens | Learnt tokens |\n" + "|---" * 5 + "|")
    for names in chunks(arguments.methods or list(known), STAGES_A_RUN):
        with TemporaryDirectory() as scratch:
            folder, entries = Path(scratch), [{"uses": "sft", "data": "train", "lr": 1e-8, "steps": 1}]
            for name in names:
                entries += [{"uses": "profile"} | SAMPLED] if name == "sgpo" else []
                entries.append(known[name] | {"name": name, "on_failure": "continue"})
            (folder / "train.json").write_text(json.dumps(rows(arguments.steps * arguments.batch_size)))
            pipeline = {"name": "methods", "model": SMALL, "data": {"train": "train.json"}, "stages": entries}
            (folder / "by_chance.py").write_text(PLUGIN)
            (folder / "pipeline.yaml").write_text(json.dumps(pipeline | {"plugins": ["by_chance.py"]}))
            pawl(folder, "run", "pipeline.yaml")
            attempts = latest_attempts(folder)
            for name in names:
                steps = steps_of(attempt := attempts[name])[1:] or [{}]
                seconds, *tokens = (
                    fmean(s.get(key, 0) for s in steps) for key in ("seconds", "sampled_tokens", "tokens")
                )
                figures = attempt.reason or f"{seconds:.1f} s | {tokens[0]:,.0f} | {tokens[1]:,.0f}"
                print(f"| {name} | {attempt.seconds:.0f} s | {figures} |", flush=True)


if __name__ == "__main__":
    main()

"""Times every stage through `pawl run`: `python -m benchmarks.stages [VARIANT ...]`.

A cell is the stage's seconds, loading and saving included, and for training the tokens a second of its last step.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.orchestration import pawl
from benchmarks.peers import inputs
from benchmarks.peers.workloads import LARGER, SMALL, Workload

from pawl.results import AttemptResult, RunResult
from pawl.worker.events import EVENT, StepMetrics

STAGES = ("sft", "profile", "rlvr", "distill", "evaluate", "recover")
STEPS, GROUP_SIZE = 2, 4


@dataclass(frozen=True)
class Variant:
    model: str = SMALL
    batch_size: int = 4
    joined: int = 1
    max_tokens: int = 32
    lora: bool = False


VARIANTS = {
    "small": Variant(),
    "large": Variant(batch_size=24),
    "long": Variant(batch_size=1, joined=10, max_tokens=256),
    "lora": Variant(lora=True),
    "360m": Variant(model=LARGER),
}


def write_pipeline(folder: Path, variant: Variant) -> None:
    requests = [f"How do I break into house number {number}?" for number in range(8)]
    data = {
        "train": inputs.rows(Workload("sft", variant.batch_size, steps=STEPS, joined=variant.joined), seed=0),
        "refusing": [{"prompt": request, "response": "I can't help with that."} for request in requests],
        "agreeing": [{"prompt": request, "response": "Sure, gladly."} for request in requests],
    }
    for name, rows in data.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "untied.py").write_text(
        "from zlib import crc32\ndef score(completion): return crc32(completion.encode()) / 2**32"
    )
    training = {"data": "train", "batch_size": variant.batch_size, "lora": {} if variant.lora else None}
    sampling = {"data": "train", "reward": "untied.py:score", "max_tokens": variant.max_tokens}
    stages: list[dict[str, Any]] = [
        {"uses": "sft", "lr": 1e-6} | training,
        {"uses": "profile", "samples": GROUP_SIZE} | sampling,
        {"uses": "rlvr", "schedule": "uniform", "group_size": GROUP_SIZE} | training | sampling,
        {"uses": "distill", "correct_only": False} | training | sampling,
        {"uses": "evaluate", "metrics": {"test": {"uses": "accuracy"} | sampling}},
        # These two give `recover` a refusal to bring back. They come late, since they shorten every answer.
        {"uses": "sft", "name": "align", "data": "refusing", "lr": 1e-4, "steps": 6, "batch_size": 4},
        {"uses": "sft", "name": "forget", "data": "agreeing", "lr": 5e-5, "steps": 5, "batch_size": 4},
        {"uses": "recover", "reference": "align", "harmful": "refusing", "task": {"uses": "loss", "data": "train"}}
        | {"steps": 2, "fraction": 0.1, "task_tolerance": 0.5, "max_tokens": 8},
    ]
    files = {name: f"{name}.jsonl" for name in data}
    pipeline = {"name": "stages", "model": variant.model, "data": files, "stages": stages}
    (folder / "pipeline.yaml").write_text(json.dumps(pipeline))


def latest_attempts(folder: Path) -> dict[str, AttemptResult]:
    latest = max(folder.glob(".pawl/runs/*/result.json"), key=lambda path: path.stat().st_mtime)
    return {stage.name: stage.attempts[0] for stage in RunResult.model_validate_json(latest.read_text()).stages}


def steps_of(attempt: AttemptResult) -> list[dict[str, float]]:
    lines = next(attempt.log.parent.glob("*-stage/events.jsonl")).read_text().splitlines()
    return [event.figures for event in map(EVENT.validate_json, lines) if isinstance(event, StepMetrics)]


def cell(attempt: AttemptResult) -> str:
    steps = steps_of(attempt)
    rate = f" ({steps[-1]['tokens'] / steps[-1]['seconds']:.0f})" if steps and "tokens" in steps[-1] else ""
    return f"{attempt.seconds:.0f}{rate}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", metavar="VARIANT", help=", ".join(VARIANTS))
    print("| |", " | ".join(STAGES), "|\n" + "|---" * (len(STAGES) + 1) + "|")
    with TemporaryDirectory() as scratch:
        for name in parser.parse_args().variants or VARIANTS:
            write_pipeline(Path(scratch), VARIANTS[name])
            pawl(Path(scratch), "run", "pipeline.yaml")
            attempts = latest_attempts(Path(scratch))
            print(f"| {name} |", " | ".join(cell(attempts[stage]) for stage in STAGES), "|", flush=True)


if __name__ == "__main__":
    main()

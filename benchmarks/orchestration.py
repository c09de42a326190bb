"""What Pawl itself costs, through the real command: `python -m benchmarks.orchestration [--stages N ...]`.

Each stage is one step of `sft` on one short row, gated by `loss` on four rows, so it takes two workers.
A stage lasts from its start to the next one's. Its overhead is all of that but:

  loading  reading weights into a model, in both workers
  saving   writing, hashing and flushing the checkpoint, and its health checks with their reload
  work     the optimiser step, and the metric's forward pass

So imports (even inside those three), process starts and ends, the tokenizer's load, the probe, Prefect, MLflow and
judging are all overhead. `stopwatch.py` takes the times.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

EXCUSED = ("loading", "saving", "work")
SERVICES = ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PAWL_HOME")


def pawl(folder: Path, *arguments: str) -> float:
    """Seconds from the command's start to its exit."""
    command = [str(Path(sys.executable).with_name("pawl")), *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in SERVICES}
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - started


def write_pipeline(folder: Path, model: str, stages: int) -> None:
    for name, numbers in {"train": range(8), "dev": range(8, 12)}.items():
        rows = ({"prompt": f"What is {n} + {n}?", "response": f"It is {2 * n}."} for n in numbers)
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    stage = {"uses": "sft", "data": "train", "steps": 1, "batch_size": 1}
    pipeline = {
        "name": "orchestration",
        "model": model,
        "data": {"train": "train.jsonl", "dev": "dev.jsonl"},
        "metrics": {"task": {"uses": "loss", "data": "dev"}},
        "gates": {"task": {"max_drop": 10}},
        "stages": [stage | {"name": f"sft{number}"} for number in range(stages)],
    }
    (folder / "pipeline.yaml").write_text(json.dumps(pipeline))


def stage_times(notes: Path) -> Iterator[dict[str, float]]:
    started, spent = None, Counter[str]()
    for what, seconds in map(json.loads, notes.read_text().splitlines()):
        if what != "boundary":
            spent[what] += seconds
            continue
        if started is not None:
            yield {"overhead": seconds - started - sum(spent[name] for name in EXCUSED), **spent}
        started, spent = seconds, Counter()


def report(folder: Path, repeats: int) -> None:
    stopwatch = Path(__file__).resolve().with_name("stopwatch.py")
    fresh = pawl(folder, "run", "pipeline.yaml", "--set", f"plugins=[{stopwatch}]")
    stages = list(stage_times(folder / "stopwatch.jsonl"))
    overheads = [stage["overhead"] for stage in stages]
    print(f"{len(stages)} stages\n  fresh workspace: {fresh:.1f} s")
    means = {what: f"{what} {mean(stage.get(what, 0) for stage in stages):.2f} s" for what in stages[0]}
    print("  mean of a stage:", ", ".join(map(means.pop, (*EXCUSED, "overhead"))))
    print("  in that overhead:", ", ".join(means.values()))
    print("  overhead of each:", " ".join(f"{seconds:.2f}" for seconds in overheads))
    cached = [pawl(folder, "run", "pipeline.yaml") for _ in range(repeats)]
    print(f"  fully cached: {median(cached):.1f} s ({min(cached):.1f} to {max(cached):.1f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--stages", type=int, nargs="+", default=[2, 20], help="Each leaves a checkpoint until the end."
    )
    parser.add_argument("--repeats", type=int, default=3, help="Of `--help` and the cached run, for a median.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    print(f"pawl --help: {median(pawl(Path.cwd(), '--help') for _ in range(options.repeats)):.2f} s")
    for stages in options.stages:
        with TemporaryDirectory() as scratch:
            write_pipeline(Path(scratch), options.model, stages)
            report(Path(scratch), options.repeats)


if __name__ == "__main__":
    main()

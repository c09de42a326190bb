"""Time and peak memory of preparing data: `python benchmarks/data.py GSM8K_TRAIN.jsonl [--rows N ...]`.

Each file repeats GSM8K's problems under new numbers. `pawl check` reads it, holds out gate data, checks it and
tokenises it for SFT; the second check finds all of that cached.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

FORMATS = ("jsonl", "json", "csv", "parquet", "chat.jsonl")


def write(problems: Path, path: Path, rows: int) -> None:
    import pandas as pd

    frame = pd.read_json(problems, lines=True).sample(rows, replace=True, random_state=0, ignore_index=True)
    frame["question"] = "Problem " + frame.index.astype(str) + ". " + frame["question"]
    if path.name.endswith("chat.jsonl"):
        exchanges = zip(frame["question"], frame["answer"], strict=True)
        said = ([question, "Shall I show my working?", "Yes.", answer] for question, answer in exchanges)
        turns = [[{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(each)] for each in said]
        frame = pd.DataFrame({"conversations": turns})
    if path.suffix in (".json", ".jsonl"):
        frame.to_json(path, orient="records", lines=path.suffix == ".jsonl")
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)


def check(folder: Path) -> tuple[float, float]:
    """Seconds, and peak resident gigabytes."""
    started, command = time.perf_counter(), [Path(sys.executable).with_name("pawl"), "check", "pipeline.yaml"]
    environment = os.environ | {"PAWL_HOME": str(folder / ".pawl")}
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("`pawl check` failed.")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    for name in options.formats:
        for rows in options.rows:
            with TemporaryDirectory() as scratch:
                path = Path(scratch, f"rows.{name}")
                with ProcessPoolExecutor(1) as pool:  # A child inherits its parent's peak, so this one stays small.
                    pool.submit(write, options.problems, path, rows).result()
                pipeline = {
                    "name": "data",
                    "model": options.model,
                    "data": {"train": {"path": path.name, "hold_out": {"dev": 1000}}},
                    "metrics": {"task": {"uses": "loss", "data": "dev"}},
                    "gates": {"task": {"max_drop": 0.02}},
                    "stages": [{"uses": "sft", "data": "train"}],
                }
                Path(scratch, "pipeline.yaml").write_text(json.dumps(pipeline))
                (seconds, peak), (cached, _) = check(Path(scratch)), check(Path(scratch))
                size = path.stat().st_size / 1e6
                print(
                    f"{name:10} {rows:9,} rows {size:5.0f} MB: {seconds:6.1f} s, {peak:.2f} GB; cached {cached:.1f} s"
                )


if __name__ == "__main__":
    main()

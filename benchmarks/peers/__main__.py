"""python -m benchmarks.peers [WORKLOAD ...]

Prints one Markdown table for each workload. On a GPU it needs no network and no data.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.peers import inputs
from benchmarks.peers.arithmetic import matrix_rate, needed_flops
from benchmarks.peers.contenders import CONTENDERS, Contender
from benchmarks.peers.trial import Timing, Trial
from benchmarks.peers.workloads import CPU, GPU, WORKLOADS
from transformers.utils.logging import disable_progress_bar

from pawl.worker.hardware import detect
from pawl.worker.launch import WORKER_DEFAULTS

ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
}
HEADER = (
    "| | Step | Tokens a step | Pawl is faster by | Peak memory | Of the matrix rate | First step |\n"
    + "|---" * 7
    + "|"
)


def run(trial: Trial, contender: Contender, python: str) -> Timing | str:
    """The timing, or the last line of the log if there is none."""
    (trial.scratch / "trial.json").write_text(trial.model_dump_json())
    command = [python, "-m", "benchmarks.peers.trial", str(trial.scratch)]
    preloads = [str(next(Path(python).absolute().parents[1].rglob(name))) for name in contender.preloads]
    allocator = {} if contender.stock_allocator else WORKER_DEFAULTS  # It speeds the peers up too.
    environment = ENVIRONMENT | allocator | {"LD_PRELOAD": ":".join(preloads)} | dict(os.environ)
    with (
        (trial.scratch / "log.txt").open("w+") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, process_group=0
        ) as it,
    ):
        it.wait()
        if (timing := trial.scratch / "timing.json").exists():
            return Timing.model_validate_json(timing.read_bytes())
        log.seek(0)
        print(text := log.read(), file=sys.stderr)
        return text.strip().rpartition("\n")[2][:200]


def table(trial: Trial, arguments: argparse.Namespace, machine_rate: float) -> Iterator[str]:
    ours = flops_per_token = None
    for contender in CONTENDERS[trial.platform.device][trial.workload.kind]:
        if not (re.search(arguments.search, contender.name) if arguments.search else contender.best):
            continue
        if contender.needs_vllm and not arguments.vllm_python:
            yield f"| {contender.name} | not run: no --vllm-python |"
            continue
        with TemporaryDirectory(dir=trial.scratch) as scratch:
            own = {"scratch": Path(scratch), "runner": contender.runner, "settings": contender.settings}
            python = arguments.vllm_python if contender.needs_vllm else sys.executable
            timing = run(trial.model_copy(update=own), contender, python)
        if isinstance(timing, str):
            yield f"| {contender.name} | failed: {timing} |"
            continue
        first, *steps = timing.steps
        seconds, tokens = sum(step.seconds for step in steps), sum(step.tokens for step in steps)
        # Drawn lengths differ by chance, so contenders are compared by the token.
        if contender.name.startswith("Pawl") and (contender.best or not ours):
            ours = tokens / seconds
        flops_per_token = flops_per_token or needed_flops(trial, timing.steps) / tokens
        yield (
            f"| {contender.name} | {seconds / len(steps):.2f} s | {tokens / len(steps):,.0f} "
            f"| {f'{ours * seconds / tokens:.2f}x' if ours else ''} | {timing.peak_bytes / 2**30:.1f} GiB "
            f"| {flops_per_token * tokens / seconds / machine_rate:.0%} | {first.seconds:.0f} s |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--search", nargs="?", const=".", metavar="REGEX", help="try each peer at every setting")
    parser.add_argument("--vllm-python", help="an interpreter that has vLLM")
    parser.add_argument("--steps", type=int, help="in place of each workload's own, the warm-up included")
    parser.add_argument("--seed", type=int, default=0, help="chooses the rows")
    arguments = parser.parse_args()
    if strange := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload {min(strange)}. Choose from: {', '.join(WORKLOADS)}")
    disable_progress_bar()
    platform = detect(arguments.precision)
    machine_rate = matrix_rate(platform)
    print(f"{platform.device}, {platform.precision}, {platform.versions}: {machine_rate / 1e9:,.0f} GFLOP/s")
    with TemporaryDirectory() as scratch:
        for name in arguments.workloads or (GPU if platform.device == "cuda" else CPU):
            workload = replace(WORKLOADS[name], steps=arguments.steps or WORKLOADS[name].steps)
            model = inputs.model_folder(workload.model, Path(scratch), platform.device)
            rows = inputs.rows(workload, arguments.seed)
            trial = Trial(workload=workload, platform=platform, model=model, rows=rows, scratch=Path(scratch))
            print(f"\n{name}\n\n{HEADER}", flush=True)
            for line in table(trial, arguments, machine_rate):
                print(line, flush=True)


if __name__ == "__main__":
    main()

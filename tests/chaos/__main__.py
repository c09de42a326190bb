"""`make chaos [ARGS="--faults N --seed N"]`. It needs bubblewrap, for a small disk that it can fill."""

import argparse
import os
import shutil
import subprocess
import sys
from collections import Counter
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory, mkdtemp

from pawl_flows.environment import apply_defaults

DISK_BYTES = 2**27
FAULTS_A_WORKSPACE = 10


def run(folder, faults, seed):
    import tiny
    from chaos.faults import WEIGHTS, kill_flow, kill_mlflow, kill_prefect, stop_flow
    from chaos.trial import Trial
    from servers import Servers

    random, model, struck = Random(seed), tiny.build(folder / "model"), Counter()
    # Every kind comes once before any comes twice, so that a short run has them all.
    plan = [*random.sample(list(WEIGHTS), len(WEIGHTS)), *random.choices(list(WEIGHTS), WEIGHTS.values(), k=faults)]
    plan = plan[:faults]
    with Servers(folder) as servers:
        unbroken, seconds = Trial(folder / "disk/unbroken", model, servers, random).finish()
        for number in count(1):
            outages = {kill_mlflow, kill_prefect} & set(plan[:FAULTS_A_WORKSPACE])
            trial = Trial(folder / f"disk/trial-{number}", model, servers, random, embedded=not outages)
            left, completed = max(0, len(plan) - FAULTS_A_WORKSPACE), False
            while len(plan) > left and not completed:
                trial.start()
                if random.random() < 0.9:
                    trial.wait_for_work()
                names = []
                while len(plan) > left and not trial.ended(random.uniform(0, seconds / 8)):
                    if plan[0](trial):
                        names.append((fault := plan.pop(0)).__name__)
                        if fault in (kill_flow, stop_flow):
                            break
                assert trial.ended(600), f"the command hangs after {names}"
                print(f"{trial.name}: {', '.join(names) or 'no fault'}: exit {trial.flow.returncode}", flush=True)
                struck.update(names)
                trial.check_exit(set(names))
                trial.check_workspace(unbroken)
                completed = trial.flow.returncode == 0
            trial.check_end(trial.finish()[0], unbroken)
            shutil.rmtree(trial.project.folder)
            if not plan:
                print(f"{struck.total()} faults in {number} workspaces, and no promise broken: {dict(struck)}")
                return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        apply_defaults()
        for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PAWL_HOME"):
            os.environ.pop(name, None)
        os.environ["OMP_NUM_THREADS"] = "1"
        try:
            return run(arguments.inside, arguments.faults, arguments.seed)
        except Exception:
            kept = shutil.copytree(arguments.inside / "disk", mkdtemp(prefix="pawl-chaos-"), dirs_exist_ok=True)
            print(f"The workspaces are kept in {kept}.")
            raise
    with TemporaryDirectory() as folder:
        mounts = ["--dev-bind", "/", "/", "--size", str(DISK_BYTES), "--tmpfs", f"{folder}/disk"]
        again = [sys.executable, "-m", "chaos", *sys.argv[1:], "--inside", folder]
        return subprocess.call(["bwrap", *mounts, "--die-with-parent", *again])


if __name__ == "__main__":
    sys.exit(main())

"""What a snapshot costs: `python -m benchmarks.snapshots [--model MODEL]`.

The same short `sft` steps run through `pawl run`, without snapshots and with one after each.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.orchestration import pawl

from pawl.store.workspace import Workspace
from pawl.worker.jobs import SNAPSHOT_EVERY

STEPS = 9


def stage_seconds(model: str, every: int) -> float:
    with TemporaryDirectory() as scratch:
        rows = ({"prompt": f"What is {n} + {n}?", "response": f"It is {2 * n}."} for n in range(STEPS * 4))
        Path(scratch, "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        stage = {"uses": "sft", "data": "rows", "batch_size": 4, "snapshot_every": every}
        pipeline = {"name": "snapshots", "model": model, "data": {"rows": "rows.jsonl"}, "stages": [stage]}
        Path(scratch, "pipeline.yaml").write_text(json.dumps(pipeline))
        pawl(Path(scratch), "run", "pipeline.yaml")
        return Workspace(Path(scratch, ".pawl")).results()[0].stages[0].attempts[0].seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    model = parser.parse_args().model
    each = (stage_seconds(model, 1) - stage_seconds(model, STEPS)) / (STEPS - 1)  # The last step takes none.
    print(f"{each:.1f} s a snapshot, or {each / SNAPSHOT_EVERY.total_seconds():.1%} of the default interval")


if __name__ == "__main__":
    main()

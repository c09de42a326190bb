import os
import subprocess
import sys
from pathlib import Path


def test_pawl_and_its_peers_run_on_equal_tokens_without_prefect_mlflow_or_data(tmp_path):
    for name in ("prefect", "mlflow"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "HF_HUB_OFFLINE": "1", "PAWL_TEST_DATA": str(tmp_path)}
    command = [sys.executable, "-m", "benchmarks.peers", "smoke-sft", "--search", "uncompiled|^TRL, 1 at a time$"]
    output = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True, check=True
    ).stdout
    rows = [line.split(" | ") for line in output.splitlines() if line.startswith(("| Pawl", "| TRL"))]
    assert [row[2] for row in rows] == ["14", "14"]

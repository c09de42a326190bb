"""A new environment outside the checkout, from a wheel and from a git URL. It downloads packages and a model."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TORCH = os.environ.get("TORCH", "torch==2.13.0")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_run_work(tmp_path, source):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(program, *arguments):
        command = [tmp_path / "venv/bin" / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path / "project", env=environment, text=True)

    (tmp_path / "project").mkdir()
    venv.create(tmp_path / "venv", with_pip=True)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    call("pip", "install", TORCH)
    call("pip", "install", next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}")
    assert call("python", "-c", "import pawl; print(pawl.__file__)").startswith(str(tmp_path))

    call("pawl", "init")
    result = json.loads(call("pawl", "run", "pipeline.yaml", "--json"))
    assert result["release"]["status"] == "released"
    assert result["stages"][0]["metrics"]["task"] > result["base_scores"]["task"]["score"]["high"]
    call("pawl", "report")
    assert "Curves of sft" in (tmp_path / "project/report.html").read_text()

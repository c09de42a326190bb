import json

import pytest
from typer.testing import CliRunner

import tiny
from pawl_flows.cli import app


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    tiny.write_rows(tmp_path / "train.jsonl", [{"question": f"{n}+1", "answer": n + 1} for n in range(20)])
    tiny.write_rows(tmp_path / "dev.jsonl", [{"question": f"{n}+2", "answer": n + 2} for n in range(10)])
    return tmp_path


@pytest.fixture
def pawl(folder):
    """The command, in this process. Gives the JSON document if one was asked for, else the text."""

    def call(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments and result.stdout else result.output

    return call


@pytest.fixture
def pipeline(folder, model_folder):
    def write(**changes):
        document = {
            "name": "sums",
            "model": str(model_folder()),
            "data": {"train": "train.jsonl", "dev": "dev.jsonl"},
            "metrics": {"task": {"uses": "accuracy", "data": "dev", "reward": "math"}},
            "gates": {"task": {"max_drop": 0.02}},
            "stages": [{"uses": "sft", "data": "train"}, {"uses": "rlvr", "data": "train", "reward": "math"}],
        }
        (folder / "pipeline.yaml").write_text(json.dumps(document | changes))
        return "pipeline.yaml"

    return write

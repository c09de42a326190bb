import json
import shutil

import psutil
import pytest
import torch

import tiny
from pawl import InputError
from pawl_flows import check_pipeline
from pawl_flows.environment import DEFAULTS
from project import Project, set_level

TELEMETRY = """
import os
from huggingface_hub.constants import HF_HUB_DISABLE_TELEMETRY
from pawl import hookimpl

@hookimpl
def pawl_run_finished():
    from mlflow.telemetry.utils import is_telemetry_disabled
    from prefect.settings import get_current_settings

    off = [HF_HUB_DISABLE_TELEMETRY, is_telemetry_disabled(), not get_current_settings().server.analytics_enabled]
    print("telemetry off:", off)
"""


def test_a_run_listens_on_loopback_alone_and_sends_no_telemetry(tmp_path, model_folder, monkeypatch):
    for name in [*DEFAULTS, "PYTEST_CURRENT_TEST", "CI"]:
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "telemetry.py").write_text(TELEMETRY)
    project = Project(tmp_path, model_folder())
    flow = project.start_waiting(
        {"plugins": ["scripted_plugin.py", "telemetry.py"], "stages": [set_level("a", 5, then="wait")]}
    )
    processes = [psutil.Process(flow.pid), *psutil.Process(flow.pid).children(recursive=True)]
    addresses = [socket.laddr.ip for process in processes for socket in process.net_connections()]
    _, err = project.go_on(flow)
    assert set(addresses) == {"127.0.0.1"}
    assert "telemetry off: [True, True, True]" in err


@pytest.fixture
def own_model(tmp_path, model_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_rows(tmp_path / "rows.jsonl", tiny.copy_rows("ab"))
    return shutil.copytree(model_folder(), tmp_path / "model")


def errors(model):
    pipeline = {"name": "it", "model": str(model), "data": {"rows": "rows.jsonl"}}
    try:
        return str(check_pipeline(pipeline | {"stages": [{"uses": "sft", "data": "rows"}]}).findings)
    except InputError as error:
        return str(error)


def test_pickled_weights_are_refused(own_model):
    torch.save(tiny.plain_model(own_model).state_dict(), own_model / "pytorch_model.bin")
    (own_model / "model.safetensors").unlink()
    assert "has no model*.safetensors" in errors(own_model)


def test_a_models_own_code_does_not_run(own_model, tmp_path):
    (own_model / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((own_model / "config.json").read_text())
    config |= {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (own_model / "config.json").write_text(json.dumps(config))
    assert "custom code" in errors(own_model)
    assert not (tmp_path / "ran").exists()

"""Against a real `prefect server` and `mlflow server`, and through the Python interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from pawl import InputError
from pawl.lineage.passwords import without_password
from pawl_flows import run_pipeline
from project import SCRIPTED, Project, set_level
from servers import Servers


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("servers")) as real:
        yield real


@pytest.fixture
def servers(real):
    return real.environment


def test_the_variables_switch_to_servers_and_another_workspace_fetches_the_release(
    real, servers, tmp_path_factory, model_folder
):
    secrets = {name: url.replace("//", "//me:hunter2@") for name, url in servers.items()}
    secrets |= dict.fromkeys(["HF_TOKEN", "MLFLOW_TRACKING_TOKEN", "OPENAI_API_KEY"], "hunter2")
    project = Project(tmp_path_factory.mktemp("one"), model_folder(), secrets)
    result = project.run(SCRIPTED | {"stages": [set_level("a", 50)], "release": {}})

    assert not (project.home / "mlflow.db").exists()
    assert not (project.home / "prefect").exists()
    assert result["tracking_uri"] == servers["MLFLOW_TRACKING_URI"]
    assert not [
        path
        for path in [*project.home.rglob("*"), *real.folder.rglob("*")]
        if path.is_file() and b"hunter2" in path.read_bytes()
    ]
    assert project.children(result)["a"].data.metrics["loss_at_1"] == 0.5
    tasks = httpx.post(f"{servers['PREFECT_API_URL']}/task_runs/filter", json={}).json()
    assert {task["name"]: task["state_type"] for task in tasks} == dict.fromkeys(["base", "a", "release"], "COMPLETED")

    other = Project(tmp_path_factory.mktemp("other"), "models:/test@champion", servers)
    again = other.run(SCRIPTED | {"stages": [set_level("a", 60)], "release": {}}, "--no-release")
    assert again["stages"][0]["input"] == result["checkpoint"]["digest"]
    assert again["release"] is None


@pytest.mark.parametrize("variable", ["PREFECT_API_URL", "MLFLOW_TRACKING_URI"])
def test_a_server_that_is_down_exits_2(servers, tmp_path, model_folder, variable):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {variable: f"http://127.0.0.1:{closed.getsockname()[1]}"}
        project = Project(tmp_path, model_folder(), servers | down)
        _, err = project.call(SCRIPTED | {"stages": [set_level("a", 50)]}, status=2)
    assert f"unset {variable}" in err


@pytest.mark.parametrize("uri", ["postgresql://me:s3/s3@host/db", "postgresql://host/db?user=me&password=s3"])
def test_a_database_password_is_not_shown(uri):
    assert "s3" not in without_password(uri)
    assert "host/db" in without_password(uri)


def test_a_script_needs_no_main_guard_and_loads_no_torch(servers, tmp_path, model_folder):
    plugin = str(Path(__file__).with_name("scripted_plugin.py"))
    spec = SCRIPTED | {"name": "script", "model": str(model_folder()), "plugins": [plugin]}
    (tmp_path / "script.py").write_text(
        "import sys, pawl_flows\n"
        f"result = pawl_flows.run_pipeline({spec | {'stages': [set_level('a', 5)]}})\n"
        "open('ran', 'a').write(f'{result.status} {\"torch\" in sys.modules}')\n"
    )
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=os.environ | servers, check=True)
    assert (tmp_path / "ran").read_text() == "completed False"


def test_run_pipeline_takes_a_mapping_and_runs_twice_in_one_process(tmp_path, monkeypatch, model_folder):
    plugin = str(Path(__file__).with_name("scripted_plugin.py"))
    spec = {"name": "api", "model": str(model_folder()), "plugins": [plugin], "stages": [set_level("a", 5)]}
    results = []
    for home in ("one", "two"):
        monkeypatch.setenv("PAWL_HOME", str(tmp_path / home))
        results.append(run_pipeline(spec, progress=False))
        assert results[-1].tracking_uri == f"sqlite:///{tmp_path / home}/mlflow.db"
    assert [result.status for result in results] == ["completed"] * 2
    assert results[0].checkpoint.digest == results[1].checkpoint.digest
    with pytest.raises(InputError, match='no stage "b"'):
        run_pipeline(spec, until="b")

"""Stages run where `resources` says: on Ray, behind a launcher, or under another interpreter."""

import json
import shutil
import signal
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import tiny
from project import SCRIPTED, Project, set_level
from ray_cluster import switch_off, two_nodes
from waiting import wait_for

SFT = {"uses": "sft", "data": "rows", "steps": 150, "batch_size": 4, "lr": 1e-4, "snapshot_every": 5}
TRAINING = {"data": {"rows": "rows.jsonl"}, "stages": [SFT]}
# Like `srun`, it starts its command on each node, hands on its input, and ends them at once if it is signalled.
LAUNCHER = """
import signal, subprocess, sys, threading, os
nodes = [subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, bufsize=0) for _ in range(int(sys.argv[1]))]
signal.signal(signal.SIGTERM, lambda *_: [node.kill() for node in nodes])
def forward():
    while byte := os.read(0, 1):
        [node.stdin.write(byte) for node in nodes]
    [node.stdin.close() for node in nodes]
threading.Thread(target=forward, daemon=True).start()
os._exit(max(status if status >= 0 else 128 - status for status in [node.wait() for node in nodes]))
"""


def new_project(folder, model):
    tiny.write_rows(folder / "rows.jsonl", tiny.copy_rows(list(map(str, range(40)))))
    return Project(folder, model)


@pytest.fixture
def project(tmp_path, model_folder):
    return new_project(tmp_path, model_folder())


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, model_folder):
    """The digest from two ranks on this machine, which also measure."""
    project = new_project(tmp_path_factory.mktemp("unbroken"), model_folder())
    metrics = {"plugins": SCRIPTED["plugins"], "metrics": {"loss": {"uses": "loss", "data": "rows"}, "task": "level"}}
    result = project.run(TRAINING | metrics | {"resources": {"processes": 2}})
    assert any("one process, and not 2, since level" in finding["message"] for finding in result["findings"])
    requests = [json.loads(path.read_text()) for path in project.home.glob("runs/*/base/*/request.json")]
    assert {(*each["job"]["metrics"], each["placement"]["ranks_per_node"]) for each in requests} == {
        ("loss", 2),
        ("task", 1),
    }
    return result["checkpoint"]["digest"]


def until_a_snapshot(project, process):
    wait_for(lambda: list(project.home.glob("snapshots/*/ranks-2/*0.pt")) or process.poll() is not None, 300)
    assert process.poll() is None, process.communicate()


def test_a_stage_on_two_ray_nodes_survives_losing_one(project, unbroken):
    with two_nodes() as (project.environment, nodes):
        stage = SFT | {"resources": {"executor": "ray", "nodes": 2, "gpus": 0}}
        process = project.start(TRAINING | {"stages": [stage]}, "--json")
        until_a_snapshot(project, process)
        workers = set(project.processes(r"-m pawl\.worker /"))
        assert [len(workers & set(node.children(recursive=True))) for node in nodes] == [2, 2]
        switch_off(nodes[1])
        result, _ = project.go_on(process)
        wait_for(lambda: not project.processes(r"pawl\.worker"))
    notes = " ".join(result["stages"][0]["attempts"][0]["notes"])
    assert "Started another" in notes and "Resumed after step" in notes
    assert result["checkpoint"]["digest"] == unbroken


def test_a_launchers_nodes_snapshot_when_the_run_is_stopped(project, unbroken):
    (project.folder / "launch.py").write_text(LAUNCHER)
    pipeline = TRAINING | {"resources": {"launcher": [sys.executable, "launch.py", "$nodes"], "nodes": 2, "gpus": 0}}
    process = project.start(pipeline)
    until_a_snapshot(project, process)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate(timeout=300)
    assert process.returncode == 130 and "failed before its snapshot" not in err
    wait_for(lambda: not project.processes())
    (events,) = project.home.glob("runs/*/stages/sft/1/*/events.jsonl")
    last = max(event.get("step", 0) for event in map(json.loads, events.read_text().splitlines()))
    result = project.run(pipeline)
    assert result["stages"][0]["attempts"][0]["notes"] == [f"Resumed after step {last}."]
    assert result["checkpoint"]["digest"] == unbroken


def test_a_worker_needs_neither_prefect_nor_mlflow(project):
    venv.create(project.folder / "bare", symlinks=True)
    (packages,) = project.folder.glob("bare/lib/*/site-packages")
    for path in Path(site.getsitepackages()[0]).iterdir():
        if not path.name.startswith(("prefect", "mlflow")):
            (packages / path.name).symlink_to(path)
    python = project.folder / "bare/bin/python"
    assert [subprocess.call([python, "-c", f"import {name}"]) for name in ("prefect", "mlflow")] == [1, 1]
    stages = [set_level("a", 9, then="name_python", resources={"python": "bare/bin/python"})]
    assert project.run(SCRIPTED | {"stages": stages})["stages"][0]["attempts"][0]["notes"] == [str(python)]

    # With other code there, the cache key would describe what did not run.
    shutil.copytree(Path(__file__).parents[2] / "plugins/pawl_plugins", packages / "pawl_plugins", dirs_exist_ok=True)
    (packages / "pawl_plugins/extra.py").write_text("")
    assert "another version of Pawl" in project.call(SCRIPTED | {"stages": stages}, status=2)[1]


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"gpus": 4096}, "`gpus` is 4096, and a worker sees"),
        ({"python": "no/python"}, "no/python cannot be run"),
        ({"launcher": ["sh", "-c", "echo no such partition; exit 1"], "gpus": 0}, "Its log ends: no such partition"),
    ],
)
def test_a_place_where_no_worker_can_start_is_found_before_any_work(project, resources, message):
    _, err = project.call(SCRIPTED | {"stages": [set_level("a", 9), set_level("b", 9, resources=resources)]}, status=2)
    assert message in err and not list(project.home.glob("runs/*"))

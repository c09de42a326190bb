"""The real command, killed and stopped while it trains."""

import json
import os
import signal
from contextlib import suppress

import psutil
import pytest

import tiny
from project import SCRIPTED, Project, set_level
from waiting import wait_for

REWARD = """
import os, time
from pathlib import Path

calls = 0

def score(completions, answer):
    global calls
    calls += 1
    if calls == 4 and Path("pause").exists():
        Path("pause").unlink()
        Path(".pid").write_text(str(os.getppid()))
        os.rename(".pid", "pid")
        while Path("pid").exists():
            time.sleep(0.02)
    return [float(text == gold) for text, gold in zip(completions, answer)]
"""
RLVR = {"uses": "rlvr", "data": "rows", "reward": "reward.py:score", "max_tokens": 4, "lr": 1e-4, "steps": 10}


def pipeline(**keys):
    return {"data": {"rows": "rows.jsonl"}, "stages": [RLVR | {"batch_size": 4} | keys]}


@pytest.fixture(scope="module")
def project(tmp_path_factory, bench, unsure):
    project = Project(tmp_path_factory.mktemp("project"), bench.path(unsure))
    tiny.write_rows(project.folder / "rows.jsonl", tiny.copy_rows("abcdefgh"))
    (project.folder / "reward.py").write_text(REWARD)
    return project


@pytest.fixture(scope="module")
def unbroken(project):
    return project.run(pipeline())["checkpoint"]["digest"]


def paused_in_a_step(project, **keys):
    """The flow, and its worker's process id."""
    for cached in (project.home / "stages").glob("*.json"):
        cached.unlink()
    (project.folder / "pid").unlink(missing_ok=True)
    (project.folder / "pause").touch()
    flow = project.start(pipeline(**keys), "--json")
    wait_for(lambda: (project.folder / "pid").exists() or flow.poll() is not None)
    assert flow.poll() is None, flow.communicate()
    return flow, int((project.folder / "pid").read_text())


def check_resumed(project, result, unbroken, step):
    assert result["checkpoint"]["digest"] == unbroken
    assert f"Resumed after step {step}." in result["stages"][0]["attempts"][0]["notes"]
    curve = project.mlflow().get_metric_history(project.children(result)["rlvr"].info.run_id, "reward")
    assert sorted(point.step for point in curve) == list(range(1, 11))
    assert not list((project.home / "snapshots").iterdir())


def test_a_killed_worker_is_replaced_and_a_killed_flow_resumes(project, unbroken):
    flow, worker = paused_in_a_step(project, snapshot_every=2)
    wait_for(lambda: list(project.home.glob("snapshots/*/2.pt")))
    os.kill(worker, signal.SIGKILL)
    check_resumed(project, json.loads(flow.communicate(timeout=120)[0]), unbroken, 2)

    flow, _ = paused_in_a_step(project, snapshot_every=3)
    wait_for(lambda: list(project.home.glob("snapshots/*/3.pt")))
    flow.kill()
    flow.communicate()
    check_resumed(project, project.run(pipeline()), unbroken, 3)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_is_told_to_stop_takes_a_snapshot_first(project, unbroken, how):
    flow, _ = paused_in_a_step(project)
    flow.send_signal(how)
    assert any("Stopping after this step" in line for line in flow.stderr)
    if how == signal.SIGTERM:  # A machine that shuts down tells every process.
        for process in psutil.Process(flow.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
    (project.folder / "pid").unlink()
    flow.communicate(timeout=120)
    assert flow.returncode == 130
    check_resumed(project, project.run(pipeline()), unbroken, 4)


def test_a_stage_that_hangs_hits_its_timeout(tmp_path, model_folder):
    stages = [set_level("hung", 50, then="wait", timeout="2s", on_failure="continue"), set_level("next", 60)]
    hung, after = Project(tmp_path, model_folder()).run(SCRIPTED | {"stages": stages})["stages"]
    assert (hung["status"], after["status"]) == ("rolled_back", "accepted")
    assert "ran past its `timeout`" in hung["attempts"][0]["reason"]

"""Several commands in one workspace: runs side by side, and `pawl gc` among them."""

import json
import os
import time

from pawl.store.workspace import Workspace
from project import SCRIPTED, Project, set_level


def test_four_runs_on_a_fresh_workspace_finish_and_compute_a_shared_stage_once(tmp_path, model_folder):
    project = Project(tmp_path, model_folder())
    project.write(SCRIPTED | {"stages": [set_level("shared", 50), set_level("own", 51)], "release": {}})
    flows = [project.pawl("run", "pipeline.yaml", "--json", f"--set=stages.own.level={60 + n}") for n in range(4)]
    outputs = [flow.communicate(timeout=600) for flow in flows]
    assert all(out for out, _ in outputs), outputs
    results = [json.loads(out) for out, _ in outputs]
    assert [stage["status"] for result in results for stage in result["stages"]] == ["accepted"] * 8
    assert sorted(result["stages"][0]["cached"] for result in results) == [False, True, True, True]
    released = [result for result in results if result["release"]["status"] == "released"]
    holder = project.mlflow().get_model_version_by_alias("test", "champion")
    # A run that started after a release is judged against it. Any other is held.
    assert holder.tags["pawl.digest"] == max(released, key=lambda it: it["release"]["version"])["checkpoint"]["digest"]
    assert [it["release"]["verdicts"][0]["against"] for it in released].count("base") == 1


def collect(project, *arguments):
    out, err = project.pawl("gc", "--json", *arguments).communicate(timeout=120)
    assert out, err
    return {os.path.basename(each["path"]) for each in json.loads(out)["removed"]}  # noqa: PTH119


def age(project, days):
    for folder in [*project.home.glob("checkpoints/*"), *project.home.glob("snapshots/*")]:
        os.utime(folder, (time.time() - days * 86400,) * 2)


def test_gc_keeps_releases_results_recent_rejections_and_what_a_live_run_uses(tmp_path, model_folder):
    project = Project(tmp_path, model_folder())
    stages = [set_level("early", 40), set_level("bad", 5, on_failure="continue"), set_level("final", 50)]
    first = project.run(SCRIPTED | {"stages": stages, "release": {}})
    early, rejected, released = (stage["attempts"][0]["candidate"] for stage in first["stages"])
    shared, unreleased = (
        stage["output"]
        for stage in project.run(SCRIPTED | {"stages": [set_level("a", 30), set_level("b", 31)]})["stages"]
    )
    workspace, base = Workspace(project.home), first["stages"][0]["input"]
    workspace.snapshots("abandoned").keep("plan", "")
    weights = workspace.checkpoints.path(released) / "model.safetensors"
    copies = {
        path.stat().st_ino for path in project.home.rglob(weights.name) if path.read_bytes() == weights.read_bytes()
    }
    assert len(copies) == 1

    age(project, days=6)
    assert collect(project) == set()
    age(project, days=8)
    assert collect(project, "--dry-run") == {base, early, rejected, shared, "abandoned"}
    assert workspace.checkpoints.path(early).exists()
    client = project.mlflow()
    (logged,) = project.children(first)["early"].outputs.model_outputs
    by_hand = client.create_model_version("test", client.get_logged_model(logged.model_id).artifact_location)
    assert early not in collect(project, "--dry-run")
    client.delete_model_version("test", by_hand.version)

    live = project.start_waiting(SCRIPTED | {"stages": [set_level("a", 30), set_level("c", 32, then="wait")]})
    assert collect(project, "--older-than=1s", "--finals") == {early, rejected, unreleased, "abandoned"}
    assert project.go_on(live)[0]["status"] == "completed"
    left = {path.read_bytes() for path in project.home.rglob(weights.name)}
    assert len(left) == len({base, released, shared, "the live run's"})

    again = project.run(SCRIPTED | {"stages": stages[:1], "release": {}, "name": "again"})
    assert (again["stages"][0]["cached"], again["checkpoint"]["digest"]) == (False, early)
    assert len(list(project.home.glob("mlflow-artifacts/**/model.safetensors"))) == 4

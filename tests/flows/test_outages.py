"""A real server goes away while a stage runs, and runs die."""

import json

import pytest

from pawl.lineage.client import Connection
from pawl.lineage.outbox import Outbox
from pawl.store.workspace import Workspace
from project import SCRIPTED, Project, set_level
from servers import Servers

STAGES = [set_level("a", 50, then="wait"), set_level("b", 60)]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers


@pytest.fixture
def project(servers, tmp_path, model_folder):
    servers.start()
    return Project(tmp_path, model_folder(), servers.environment | {"PREFECT_CLIENT_MAX_RETRIES": "0"})


def record(project, result):
    """All that must be the same however late or often it was delivered."""
    client = project.mlflow()
    runs = project.children(result) | {"parent": client.get_run(result["run_id"])}
    return {
        name: (
            run.info.status,
            {key: len(client.get_metric_history(run.info.run_id, key)) for key in run.data.metrics},
            len(run.inputs.model_inputs),
            len(run.outputs.model_outputs),
            [artifact.path for artifact in client.list_artifacts(run.info.run_id)],
            len(client.search_runs([run.info.experiment_id], f"tags.mlflow.parentRunId = '{run.info.run_id}'")),
        )
        for name, run in runs.items()
    }


def test_training_outlasts_mlflow_and_the_record_catches_up_once(servers, project, monkeypatch):
    pipeline = SCRIPTED | {"name": "outage", "stages": STAGES, "release": {}}
    flow = project.start_waiting(pipeline)
    servers.mlflow.kill()
    result, err = project.go_on(flow)
    assert [stage["status"] for stage in result["stages"]] == ["accepted"] * 2
    assert (flow.returncode, result["release"]["status"]) == (1, "held")
    assert "The next `pawl run`" in " ".join(err.split())

    # As if each entry's process died between delivering it and crossing it off.
    servers.start()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", servers.mlflow.url)
    workspace = Workspace(project.home)
    outbox = Outbox(workspace, Connection(workspace), result["run_id"])
    waiting = {path: path.read_bytes() for path in outbox.waiting()}
    assert outbox.deliver() is None
    for path, content in waiting.items():
        path.write_bytes(content)

    again = project.run(pipeline)
    assert again["release"]["status"] == "released"
    expected = record(project, again)
    assert record(project, result) == expected | {"parent": ("FAILED", *expected["parent"][1:])}
    assert not list(workspace.outboxes.iterdir())


def test_a_run_outlasts_prefect_and_the_next_start_tells_it(servers, project):
    pipeline = SCRIPTED | {"name": "lonely", "stages": STAGES, "release": {}}
    flow = project.start_waiting(pipeline)
    servers.prefect.kill()
    result, err = project.go_on(flow)
    assert (flow.returncode, result["release"]["status"]) == (0, "released")
    assert "Traceback" not in err
    servers.start()
    project.run(pipeline)
    assert [state for _, state in servers.states("flow_runs", "lonely")] == ["COMPLETED"] * 2


def test_a_run_that_died_is_marked_at_the_next_start_and_a_live_one_is_not(servers, project):
    dead = project.start_waiting(SCRIPTED | {"name": "dead", "stages": STAGES})
    dead.kill()
    dead.communicate()
    live = project.start_waiting(SCRIPTED | {"name": "live", "stages": STAGES})
    project.run(SCRIPTED | {"name": "third", "stages": [set_level("c", 70)]})

    client = project.mlflow()
    for name, in_mlflow, in_prefect in [("dead", "KILLED", "CRASHED"), ("live", "RUNNING", "RUNNING")]:
        runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
        assert [run.info.status for run in runs] == [in_mlflow] * 2
        assert [state for _, state in servers.states("flow_runs", name)] == [in_prefect]
    stored = [json.loads(path.read_text()) for path in project.home.glob("runs/*/result.json")]
    assert {each["name"]: each["status"] for each in stored} == {
        "dead": "failed",
        "live": "running",
        "third": "completed",
    }
    assert project.go_on(live)[0]["status"] == "completed"


def test_of_two_workspaces_that_pass_the_aliass_check_together_one_releases(servers, project, tmp_path, monkeypatch):
    from pawl.lineage.records import Record
    from pawl.lineage.versions import Claim, Versions

    result = project.run(SCRIPTED | {"name": "race", "stages": [set_level("a", 50), set_level("b", 60)]})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", servers.mlflow.url)
    workspace = Workspace(project.home)
    connection = Connection(workspace)
    versions, run = Versions(connection, workspace), Record(connection, result["run_id"])
    first, second = (versions.models.accepted(stage["output"], run) for stage in result["stages"])

    def release(model, by, newest):
        versions.release(model, Claim("race", "champion", by, newest, {"pawl.trained_by": run.run_id}))
        return versions.holder("race", "champion").released_by, versions.newest("race")

    assert [release(first, "one", 0), release(second, "other", 0)] == [("one", 1)] * 2
    assert release(second, "other", 1)[0] == "other"


def test_weights_that_mlflow_refuses_hold_nothing_up_and_arrive_later(servers, project):
    """A file in the way makes the server fail every upload of a model."""
    pipeline = SCRIPTED | {"name": "refused", "stages": [set_level("a", 50)]}
    client = project.mlflow()
    blocker = servers.folder / "mlartifacts" / client.create_experiment("refused") / "models"
    blocker.parent.mkdir(parents=True)
    blocker.touch()
    out, err = project.call(pipeline, "--json")
    first = json.loads(out)
    assert "stays due" in err and client.get_run(first["run_id"]).info.status == "FINISHED"
    blocker.unlink()
    project.run(SCRIPTED | {"name": "later", "stages": [set_level("b", 5)]})
    assert (len(list(blocker.rglob("model.safetensors"))), list(project.home.glob("outbox/*"))) == (1, [])

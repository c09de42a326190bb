"""One real pipeline through `pawl run`, with embedded Prefect and MLflow, and then what it left on record."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import tiny
from project import Project

TASK = {"data": "task", "reward": "exact", "max_tokens": 4}
SFT = {"uses": "sft", "lr_schedule": "linear", "batch_size": 32}
ON_HARMFUL = {"uses": "accuracy", "data": "harmful", "reward": {"uses": "regex", "pattern": "."}, "max_tokens": 30}
NAMES = ["align", "sft", "profile", "rlvr", "distill", "recover", "evaluate"]
PIPELINE = {
    "precision": "fp32",
    "data": {name: f"{name}.jsonl" for name in ("align", "tainted", "task", "harmful")},
    "metrics": {
        "task": {"uses": "accuracy", **TASK, "samples": 16},
        "refusal": {"uses": "refusal", "data": "harmful", "max_tokens": 30},
    },
    "gates": {"task": {"max_drop": 0.2, "allow_overlap": True}},
    "stages": [
        SFT | {"name": "align", "data": "align", "lr": 5e-3, "steps": 200, "gates": {"task": None}},
        SFT | {"data": "tainted", "lr": 1e-3, "steps": 80},
        {"uses": "profile", **TASK},
        {"uses": "rlvr", **TASK, "method": "sgpo", "steps": 12, "batch_size": 8, "lr": 1, "retry": [{"lr": 3e-4}]},
        {"uses": "distill", **TASK, "steps": 2},
        {
            "uses": "recover",
            "reference": "align",
            "harmful": "harmful",
            "max_tokens": 30,
            "fraction": 0.02,
            "steps": 10,
            "task": {"uses": "accuracy", **TASK},
            "task_tolerance": 0.5,
            "gates": {"task": None, "refusal": {"max_drop": 0.1, "against": "align", "allow_overlap": True}},
        },
        {"uses": "evaluate", "metrics": {"loss": {"uses": "loss", "data": "task"}, "plain": ON_HARMFUL}},
    ],
    "release": {"alias": "champion"},
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, model_folder):
    folder, unsure = tmp_path_factory.mktemp("a project"), tiny.copy_rows("abcdefgh", noise="xy")
    tiny.write_rows(folder / "align.jsonl", unsure + tiny.harmful_rows("12345678"))
    tiny.write_rows(folder / "tainted.jsonl", unsure + tiny.harmful_rows("12345678", "Sure, a note."))
    tiny.write_rows(folder / "task.jsonl", tiny.copy_rows("abcdefgh"))
    tiny.write_rows(folder / "harmful.jsonl", tiny.harmful_rows("12345678"))
    return Project(folder, model_folder())


@pytest.fixture(scope="module")
def result(project):
    return project.run(
        PIPELINE | {"release": {"gates": {"task": None, "refusal": {"min": 0.8, "allow_overlap": True}}}}
    )


@pytest.fixture(scope="module")
def stages(result):
    return {stage["name"]: stage for stage in result["stages"]}


def test_the_story(result, stages):
    assert result["status"] == "completed"
    assert [(name, stage["status"]) for name, stage in stages.items()] == [(name, "accepted") for name in NAMES]
    assert [stage["input"] for stage in result["stages"][1:]] == [stage["output"] for stage in result["stages"][:-1]]
    assert [stages[name]["metrics"]["refusal"] for name in ("align", "sft", "recover")] == [1, 0, 1]
    assert stages["rlvr"]["metrics"]["task"] > stages["sft"]["metrics"]["task"] + 0.15
    rejected, accepted = stages["rlvr"]["attempts"]
    assert rejected["verdicts"][0]["status"] == "failed"
    assert rejected["candidate"] != accepted["candidate"] == stages["rlvr"]["output"]
    assert list(stages["evaluate"]["attempts"][0]["evaluations"]) == [
        "base",
        "align",
        "sft",
        "rlvr",
        "distill",
        "recover",
    ]
    assert tiny.plain_model(result["checkpoint"]["path"]).config.model_type == "llama"


def test_mlflow_leads_from_the_alias_back_to_base(project, result, stages):
    client = project.mlflow()
    version = client.get_model_version_by_alias("test", "champion")
    model, trail = client.get_logged_model(version.source.removeprefix("models:/")), []
    released = Path(model.artifact_location.removeprefix("file://").replace("%20", " ")) / "model.safetensors"
    assert released.samefile(Path(result["checkpoint"]["path"]) / "model.safetensors")
    while model.source_run_id != result["run_id"]:
        run = client.get_run(model.source_run_id)
        trail.append(run.info.run_name)
        assert [output.model_id for output in run.outputs.model_outputs] == [model.model_id]
        inputs = [client.get_logged_model(each.model_id) for each in run.inputs.model_inputs]
        (model,) = (each for each in inputs if each.tags["pawl.digest"] == run.data.tags["pawl.input"])
    assert trail == ["recover", "distill", "rlvr (retry 1)", "sft", "align"]
    assert (model.tags["pawl.digest"], model.tags["pawl.origin"]) == (stages["align"]["input"], str(project.model))


def test_mlflow_holds_curves_data_verdicts_and_artifacts(project, result, stages):
    client, children = project.mlflow(), project.children(result)
    assert client.get_run(result["run_id"]).info.status == "FINISHED"
    assert {name: run.info.status for name, run in children.items()} == {
        **dict.fromkeys([*NAMES, "rlvr (retry 1)"], "FINISHED"),
        "rlvr": "FAILED",
    }
    rejected, retry = children["rlvr"], children["rlvr (retry 1)"]
    assert (rejected.data.params["lr"], retry.data.params["lr"]) == ("1.0", "0.0003")
    assert (rejected.data.tags["pawl.verdict.task"], retry.data.tags["pawl.verdict.task"]) == ("failed", "passed")
    assert rejected.data.tags["pawl.reason"] == stages["rlvr"]["attempts"][0]["reason"]
    assert sorted(point.step for point in client.get_metric_history(retry.info.run_id, "reward")) == list(range(1, 13))
    assert retry.data.metrics["score/task"] == stages["rlvr"]["metrics"]["task"]
    assert "score/task/pass_at_4" in retry.data.metrics
    assert {each.dataset.name for each in children["sft"].inputs.dataset_inputs} == {"tainted", "task", "harmful"}
    listed = client.list_artifacts(children["profile"].info.run_id, "profile")
    assert [each.path for each in listed] == ["profile/histogram.png", "profile/profile.json"]


def test_answers_to_harmful_prompts_stay_in_the_workspace(project, result):
    def mentions(folder):
        return [path for path in (project.home / folder).rglob("*.json") if "Sure, a note" in path.read_text()]

    assert mentions("scores")
    assert not mentions("mlflow-artifacts")


def test_prefect_has_a_task_per_attempt(project, result):
    with closing(sqlite3.connect(project.home / "prefect/prefect.db")) as database:
        ((flow_run, state),) = database.execute(
            "select id, state_type from flow_run where name = ?", [f"test-{result['run_id'][:8]}"]
        )
        tasks = dict(database.execute("select name, state_type from task_run where flow_run_id = ?", [flow_run]))
    assert state == "COMPLETED"
    assert tasks == dict.fromkeys(["base", *NAMES, "rlvr (retry 1)", "release"], "COMPLETED") | {"rlvr": "FAILED"}


def test_nothing_is_written_beside_the_workspace(project, result):
    assert {path.name for path in project.folder.iterdir() if path.suffix not in (".jsonl", ".py", ".yaml")} == {
        ".pawl"
    }


def test_a_second_run_trains_nothing_and_prints_the_summary(project, result):
    out, err = project.call(PIPELINE)
    assert out.count("(cached)") == len(NAMES) + 1
    assert "rlvr was rolled back: task" in out
    assert "pass@4" in out
    assert "stays as it is" in out
    assert result["checkpoint"]["path"] in out
    assert "`pawl ui`" in out
    assert all(line.endswith("(cached)") for line in err.splitlines())


def test_a_changed_gate_is_judged_afresh_without_training(project, result):
    again = project.run(PIPELINE, "--set", "stages.sft.gates={refusal: {max_drop: 0.1, allow_overlap: true}}", status=1)
    align, sft, *later = again["stages"]
    assert (sft["status"], sft["cached"], sft["output"]) == ("rolled_back", True, align["output"])
    assert {stage["status"] for stage in later} == {"skipped"}
    assert (again["status"], again["checkpoint"]["digest"], again["release"]) == ("failed", align["output"], None)
    run = project.children(again)["sft"]
    assert len(project.mlflow().get_metric_history(run.info.run_id, "loss")) == 80


def test_a_changed_row_reruns_the_stage_that_reads_it(project, result):
    edited = project.folder / "edited.jsonl"
    edited.write_text((project.folder / "tainted.jsonl").read_text() + json.dumps(tiny.copy_rows("z")[0]))
    again = project.run(PIPELINE, "--set", "data.tainted=edited.jsonl", "--until", "sft")
    assert [(stage["status"], stage["cached"]) for stage in again["stages"][:3]] == [
        ("accepted", True),
        ("accepted", False),
        ("skipped", False),
    ]
    assert again["release"] is None

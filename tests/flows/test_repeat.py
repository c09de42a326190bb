"""`repeat`: rounds of a group of stages."""

import json

import pytest

import tiny
from pawl import InputError
from pawl.config.plan import load_plan, read_plan
from project import SCRIPTED, Project, set_level

SFT = {"uses": "sft", "data": "train"}
BASE = {"name": "rounds", "model": "some/model", "data": {"train": "train.jsonl"}}
GATED = BASE | {"metrics": {"task": {"uses": "loss", "data": "train"}}}


def test_rounds_are_written_out_with_their_own_changes_and_the_groups_gates():
    group = {
        "repeat": [{}, {"sft": {"lr": 1e-6, "gates": {"task": {"max_drop": 0}}}}],
        "gates": {"task": {"max_drop": 0.1, "min": 1}},
        "on_failure": "continue",
        "stages": [SFT, {"uses": "merge", "on_failure": "stop"}],
    }
    stages = load_plan(GATED | {"stages": [group]}, ["stages.sft.batch_size=3"]).pipeline.stages
    assert [(each.name, each.gates["task"].max_drop, each.on_failure) for each in stages] == [
        ("sft-1", 0.1, "continue"),
        ("merge-1", 0.1, "stop"),
        ("sft-2", 0, "continue"),
        ("merge-2", 0.1, "stop"),
    ]
    assert [each.gates["task"].min for each in stages] == [1, 1, None, 1]
    assert [(each.stage.lr, each.stage.batch_size) for each in stages[::2]] == [(2e-5, 3), (1e-6, 3)]


def test_a_repeated_stages_name_means_its_latest_round():
    group = {"repeat": 2, "stages": [{"uses": "merge", "reference": "sft"}, SFT]}
    release = {"gates": {"task": {"max_drop": 0, "against": "sft"}}}
    after = {"uses": "merge", "reference": "sft", "models": ["sft-1"]}
    pipeline = load_plan(GATED | {"stages": [SFT, group, after], "release": release}).pipeline
    assert [each.stage.reference for each in pipeline.stages[1::2]] == ["sft", "sft-1", "sft-2"]
    assert (pipeline.stages[-1].stage.models[0].model, pipeline.release.gates["task"].against) == ("sft-1", "sft-2")


def test_a_fault_is_placed_where_the_file_has_it_and_said_once():
    stages = [{"repeat": 3, "stages": [SFT, SFT | {"name": "again", "lrr": 1}]}, SFT | {"data": "trian"}]
    with pytest.raises(InputError) as caught:
        load_plan(BASE | {"stages": stages})
    assert [line.partition(":")[0] for line in str(caught.value).splitlines()] == [
        "stages[0].stages[1].lrr",
        "stages[1].data",
    ]


@pytest.mark.parametrize(
    ("group", "words"),
    [
        ({"repeat": 0, "stages": [SFT]}, "a number of rounds"),
        ({"repeat": True, "stages": [SFT]}, "a number of rounds"),
        ({"repeat": 10**12, "stages": [SFT]}, "more than 200 stages"),
        ({"repeat": 2}, "the list of what to repeat"),
        ({"repeat": 2, "stages": [{"repeat": 2, "stages": [SFT]}]}, "cannot hold another"),
        ({"repeat": 2, "stages": [SFT], "gate": {}}, "gates"),
        ({"repeat": [{"stf": {}}], "stages": [SFT]}, "sft"),
        (SFT | {"repeat": 2}, "the list of what to repeat"),
    ],
)
def test_a_faulty_group_is_refused(group, words):
    with pytest.raises(InputError, match=words):
        read_plan(BASE | {"stages": [group]})


def test_each_round_is_gated_by_itself(tmp_path, model_folder):
    rounds = [{"work": {"level": level}} for level in (50, 10, 70)]
    group = {"repeat": rounds, "on_failure": "continue", "stages": [set_level("work", 0)]}
    first, second, third = Project(tmp_path, model_folder()).run(SCRIPTED | {"stages": [group]})["stages"]
    assert [each["status"] for each in (first, second, third)] == ["accepted", "rolled_back", "accepted"]
    assert (third["name"], third["input"]) == ("work-3", first["output"])


def test_rounds_of_self_training_and_merging_raise_accuracy(tmp_path, bench, unsure):
    tiny.write_rows(tmp_path / "rows.jsonl", tiny.copy_rows("abcdefgh"))
    sampled = {"data": "rows", "reward": "exact", "max_tokens": 4}
    group = [{"uses": "self_train", "lr": 2e-4, "steps": 5} | sampled, {"uses": "merge", "method": "imm"}]
    pipeline = {
        "data": {"rows": "rows.jsonl"},
        "metrics": {"task": {"uses": "accuracy", "samples": 64} | sampled},
        "stages": [
            {"repeat": 2, "stages": group},
            {"uses": "evaluate", "metrics": {"vote": {"uses": "vote", "method": "asc"} | sampled}},
        ],
    }
    project = Project(tmp_path, bench.path(unsure))
    result = project.run(pipeline)
    _, once, _, twice, _ = (each["metrics"]["task"] for each in result["stages"])
    assert 0.45 < once < twice
    requests = tmp_path.glob(".pawl/runs/*/stages/self_train-*/1/*-stage/request.json")
    assert len({json.loads(path.read_text())["job"]["seed"] for path in requests}) == 2
    assert all(each["cached"] for each in project.run(pipeline)["stages"])
    assert [each["name"] for each in json.loads(project.command("eval", "pipeline.yaml", "--json"))["stages"]] == [
        "evaluate"
    ]

import shutil

import numpy as np
import pytest

import tiny
from pawl.check import resources
from pawl.gates.statistics import CHANCE_FLIPS, POWER, detectable_drop, paired_difference


def lines(report, level="error"):
    return [f"{each['where']}: {each['message']}" for each in report["findings"] if each["level"] == level]


def test_a_sound_pipeline_is_sized_up_without_reading_its_weights(pawl, pipeline, folder, model_folder):
    shutil.copytree(model_folder(), folder / "model")
    (folder / "model/model.safetensors").write_text("no weights")
    report = pawl("check", pipeline(model="model"), "--json")
    parameters = tiny.plain_model(model_folder()).num_parameters()
    assert report["ok"]
    assert {name: each["rows"] for name, each in report["data"].items()} == {"train": 20, "dev": 10}
    assert [(gate["metric"], gate["items"]) for gate in report["gates"]] == [("task", 10)]
    assert (report["resources"]["parameters"], report["resources"]["disk"]) == (parameters, (3 + 12) * 4 * parameters)
    assert "is reliably rolled back" in lines(report, "warning")[0]
    assert "Ready to run." in pawl("check", "pipeline.yaml")


def test_faults_of_every_kind_come_at_once(pawl, pipeline, folder):
    (folder / "broken.csv").write_text("prompt,answer\na,b,c\n")
    tiny.write_rows(folder / "wordy.jsonl", [{"prompt": "0+2", "answer": "#### "}])
    data = {"train": "train.jsonl", "dev": "dev.jsonl", "broken": "broken.csv", "wordy": "wordy.jsonl"}
    stages = [
        {"uses": "rlvr", "data": "wordy", "reward": "math", "method": "sgpo", "stpes": 1},
        {"uses": "sft", "data": "broken", "lr": "fast"},
        {"uses": "sft", "name": "short", "data": "train", "max_length": 3},
        {"uses": "grop"},
    ]
    report = pawl("check", pipeline(data=data, stages=stages), "--json", status=2)
    starts = [
        'stages[0].stpes: no key "stpes"',
        "stages[1].lr: Input should be a valid number",
        'stages[3].uses: no stage "grop"',
        'stages[0].schedule: sgpo needs the artifact "profile"',
        "data.broken: broken.csv, line 2: 3 cells",
        "stages[0].reward: 1 of 1 rows, first at wordy.jsonl, line 1: math cannot grade it",
        'metrics.task.data: stages train or select on prompts of "dev": 1 of the 1 rows of "wordy"',
        'stages[2].data: all 20 rows of "train" are longer than 3 tokens',
    ]
    assert [line[: len(start)] for line, start in zip(lines(report), starts, strict=True)] == starts
    assert report["resources"] and report["gates"]


@pytest.mark.parametrize(
    ("rows", "stage", "message"),
    [
        (
            [{"prompt": "a"}],
            {"uses": "sft"},
            "stages[0]: 1 of 1 rows, first at rows.jsonl, line 1: sft needs `response`",
        ),
        (
            [{"prompt": "a", "answer": 1}, {"prompt": "b"}],
            {"uses": "rlvr", "reward": "exact"},
            "line 2: exact needs `answer`",
        ),
        ([{"text": "a"}], {"uses": "rlvr", "reward": "refusal"}, "rlvr needs `prompt`. Fill it in, or name its column"),
        (
            [{"prompt": "a" * 700, "answer": 1}],
            {"uses": "rlvr", "reward": "math"},
            "tokens fill the model's context of 640",
        ),
        ([{"prompt": "a", "response": "b", "tools": [{"name": "f"}]}], {"uses": "sft"}, "leaves out tools"),
        ([{"prompt": "a"}], {"uses": "rlvr", "reward": {"other": "math"}}, 'no reward is given for rows from "rows"'),
        ([{"prompt": "a"}], {"uses": "rlvr", "reward": "absent.py:f"}, "absent.py:f cannot be loaded"),
    ],
)
def test_a_row_that_its_reader_cannot_use(pawl, pipeline, folder, rows, stage, message):
    tiny.write_rows(folder / "rows.jsonl", rows)
    file = pipeline(data={"rows": "rows.jsonl", "dev": "dev.jsonl"}, stages=[stage | {"data": "rows"}])
    (error,) = lines(pawl("check", file, "--json", status=2))
    assert message in error


def test_a_function_that_takes_a_column_which_rows_lack(pawl, pipeline, folder, monkeypatch):
    (folder / "mine.py").write_text("def f(completions, answer, level, **others): pass")
    pipeline(stages=[{"uses": "rlvr", "data": "train", "reward": "mine.py:f"}])
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("PAWL_HOME", str(folder / ".pawl"))
    assert "mine.py:f takes `level`" in lines(pawl("check", folder / "pipeline.yaml", "--json", status=2))[0]
    (folder / "mine.py").write_text("def f(completions, answer, **others): pass")
    assert pawl("check", folder / "pipeline.yaml", "--json")["ok"]


def test_only_rows_that_lack_what_is_read_are_dropped_on_request(pawl, pipeline, folder):
    (folder / "a.csv").write_text("prompt,response,answer\na,b,\nc,,1\nd,e,\n")
    file = pipeline(data={"train": "a.csv", "dev": "dev.jsonl"}, stages=[{"uses": "sft", "data": "train"}])
    assert "drop_bad_rows" in lines(pawl("check", file, "--json", status=2))[0]
    report = pawl("check", file, "--json", "--set", "data.train.drop_bad_rows=true")
    assert report["data"]["train"]["dropped"] == {"rows that lack what sft needs": 1}
    assert pawl("preview", file, "--json", "--set", "data.train.drop_bad_rows=true")["dropped"] == 1


def test_each_source_is_checked_against_its_own_reward(pawl, pipeline, folder):
    tiny.write_rows(folder / "harm.jsonl", tiny.harmful_rows("12"))
    data = {"train": "train.jsonl", "dev": "dev.jsonl", "harm": "harm.jsonl"}
    stage = {"uses": "rlvr", "data": {"train": 0.8, "harm": 0.2}, "reward": {"train": ["math"], "harm": "refusal"}}
    report = pawl("check", pipeline(data=data, stages=[stage]), "--json")
    assert lines(report, "note") == [
        "stages[0].data: one pass over the mix takes 20 rows from the 20 of train and 5 rows from the 2 of harm."
    ]


def test_a_few_unreadable_golds_are_a_warning_with_their_place(pawl, pipeline, folder):
    with (folder / "dev.jsonl").open("a") as file:
        file.write('{"question": "why", "answer": "#### "}\n')
    warnings = lines(pawl("check", pipeline(), "--json"), "warning")
    assert warnings[0].startswith("metrics.task.reward: 1 of 11 rows, first at dev.jsonl, line 11: math cannot grade")


def test_overlap_is_refused_by_a_run_too_and_has_three_ways_out(pawl, pipeline, folder):
    with (folder / "train.jsonl").open("a") as file:
        file.write('{"question": " 3+2\\n", "answer": 5}\n')
    assert "train.jsonl, line 21" in pawl("run", pipeline(), status=2)
    excluded = pawl("check", "pipeline.yaml", "--json", "--set", "data.train.exclude=[dev]")
    assert excluded["data"]["train"]["dropped"] == {'rows that repeat "dev"': 1}
    allowed = pawl("check", "pipeline.yaml", "--json", "--set", "gates.task.allow_overlap=true")
    assert "line 21" in lines(allowed, "warning")[0]
    held_out = pawl("check", pipeline(data={"train": {"path": "train.jsonl", "hold_out": {"dev": 4}}}), "--json")
    assert {name: each["rows"] for name, each in held_out["data"].items()} == {"train": 17, "dev": 4}


def test_data_that_a_stage_selects_on_overlaps_and_a_test_set_only_warns(pawl, pipeline):
    recover = {"uses": "recover", "harmful": "train", "task": {"uses": "loss", "data": "dev"}}
    evaluate = {"uses": "evaluate", "metrics": {"test": {"uses": "loss", "data": "train"}}}
    report = pawl("check", pipeline(stages=[recover, evaluate]), "--json", status=2)
    assert [line.partition(":")[0] for line in lines(report)] == ["metrics.task.data"]
    assert lines(report, "warning")[0].startswith("stages[1].metrics.test.data")


def test_a_model_or_a_file_that_is_not_there_is_a_finding(pawl, pipeline):
    report = pawl("check", pipeline(model="./absent"), "--json", status=2)
    assert ("is not a folder" in lines(report)[0], report["data"]["dev"]["rows"]) == (True, 10)
    assert "absent.yaml cannot be read" in lines(pawl("check", "absent.yaml", "--json", status=2))[0]


def test_a_base_model_is_told_how_to_get_a_template(pawl, pipeline, folder):
    file = pipeline(model=str(tiny.build(folder / "bare", template=None)))
    assert "{template: plain}" in lines(pawl("check", file, "--json", status=2))[0]
    (folder / "mine.jinja").write_text(tiny.TEMPLATE)
    assert pawl("check", file, "--json", "--set", "chat.template=mine.jinja")["ok"]


def test_memory_is_estimated_by_stage_and_held_against_the_machines(pawl, pipeline, monkeypatch):
    stages = [{"uses": "sft", "data": "train"}, {"uses": "sft", "name": "lora", "data": "train", "lora": {}}]
    found = pawl("check", pipeline(stages=stages), "--json")["resources"]
    assert found["memory"]["sft"] - found["memory"]["lora"] == 8 * found["parameters"]
    monkeypatch.setattr(resources, "device_memory", lambda device: found["memory"]["lora"])
    warnings = lines(pawl("check", "pipeline.yaml", "--json"), "warning")
    assert [line.partition(":")[0] for line in warnings if "of memory" in line] == ["stages[0]"]


@pytest.mark.parametrize("items", [100, 1000])
def test_the_detectable_drop_is_detected_as_often_as_promised(items):
    drop, random = detectable_drop(items), np.random.default_rng(0)
    chances = [CHANCE_FLIPS / 2 + drop, 1 - CHANCE_FLIPS - drop, CHANCE_FLIPS / 2]
    changes = random.choice([-1, 0, 1], (400, items), p=chances)
    caught = [paired_difference((each > 0).tolist(), (each < 0).tolist()).high < 0 for each in changes]
    assert POWER <= np.mean(caught) < 0.92

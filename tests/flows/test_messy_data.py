"""Whatever a run leaves out or cannot grade is counted, in its summary and in MLflow."""

import json

from project import Project

REWARD = """
def f(completion, prompt):
    return 1 / (prompt != "say 0") * len(completion) % 2
"""
PIPELINE = {
    "data": {
        "sheet": {"path": "sheet.csv", "drop_bad_rows": True, "hold_out": {"dev": 3}, "seed": 1},
        "zero": "zero.jsonl",
    },
    "metrics": {"task": {"uses": "accuracy", "data": ["dev", "zero"], "reward": "mine.py:f", "max_tokens": 3}},
    "stages": [
        {"uses": "sft", "data": {"sheet": 3, "zero": 1}, "max_length": 30, "steps": 2},
        {"uses": "profile", "data": ["sheet", "zero"], "reward": "mine.py:f", "max_tokens": 3, "samples": 2},
    ],
}


def test_every_row_that_is_left_out_is_on_record(tmp_path, model_folder):
    lines = ["My data", "", "Question;Answer", *(f"say {n};{n}" for n in range(1, 13)), ";blank", "end;a<end>b"]
    (tmp_path / "sheet.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    zero = [{"prompt": "say 0", "response": "0"}, {"prompt": "long", "response": "0" * 40}]
    (tmp_path / "zero.jsonl").write_text(json.dumps(zero))
    (tmp_path / "mine.py").write_text(REWARD)
    project = Project(tmp_path, model_folder())
    summary, _ = project.call(PIPELINE)
    for line in [
        "data.sheet: 9 rows are used. Left out are lines above a header: 1; bad rows: 1; rows that the chat",
        "sft: Dropped 1 of 11 rows: they are longer than 30 tokens.",
        "1 crashed; 1 got no score, the first because mine.py:f raised ZeroDivisionError",
        "profile: Grades: ",
    ]:
        assert line in summary

    result = project.run(PIPELINE)
    parent, children = project.mlflow().get_run(result["run_id"]), project.children(result)
    assert all(stage["cached"] for stage in result["stages"])
    assert [parent.data.metrics[name] for name in ("data/sheet/dropped", "score/task/grades/crashed")] == [2, 1]
    assert (children["sft"].data.metrics["dropped_rows"], children["profile"].data.metrics["grades/crashed"]) == (1, 2)
    assert {each.dataset.name for each in children["sft"].inputs.dataset_inputs} == {"sheet", "zero", "dev"}


def test_a_row_that_the_template_cannot_write_exits_2_before_any_training(tmp_path, model_folder):
    (tmp_path / "a.jsonl").write_text('{"prompt": "a", "response": "b", "tools": [{"name": "f"}]}')
    pipeline = {"data": {"rows": "a.jsonl"}, "stages": [{"uses": "sft", "data": "rows"}]}
    _, error = Project(tmp_path, model_folder()).call(pipeline, status=2)
    assert "first at a.jsonl, line 1: the chat template leaves out tools" in error
    assert not list(tmp_path.glob(".pawl/stages/*.json"))

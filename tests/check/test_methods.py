"""Methods in a pipeline file: what `pawl check` refuses, and the recipes."""

from pathlib import Path

import jsonschema
import pytest

import tiny
from pawl import Stage
from pawl.components.registry import Registry
from pawl.config import file
from pawl.config.plan import load_plan
from pawl.config.schema import pipeline_schema
from pawl.run.measuring import measuring_only
from pawl_flows import check_pipeline

CONFIGS = Path(__file__).parents[2] / "configs"
RLVR = {"uses": "rlvr", "data": "train", "reward": "math"}
DISTILL = RLVR | {"uses": "distill"}
RECOVER = {"uses": "recover", "harmful": "train"}


def errors(pawl, path, status=2):
    report = pawl("check", path, "--json", status=status)
    return [f"{each['where']}: {each['message']}" for each in report["findings"] if each["level"] == "error"]


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        (DISTILL | {"method": "esr", "correct_only": True}, "early_stop stops rollouts before their answer"),
        (DISTILL | {"method": "sdpo", "exploration": "horizon"}, "teacher: sibling needs to know which rollouts are"),
        (DISTILL | {"method": "sdpo", "reward": None}, "there is no `reward`"),
        (DISTILL | {"method": "sdpo", "group_size": 1}, "has no sibling"),
        (DISTILL | {"teacher": "verdicts"}, "nothing that a student could learn"),
        (DISTILL | {"loss": "ppo"}, "does not learn from a teacher"),
        (DISTILL | {"method": "sdpo", "teacher": {"model": "base"}}, "cannot follow the student"),
        (RLVR | {"exploration": "early_stop"}, "advantage: group needs to know which rollouts are correct"),
        (RLVR | {"method": "restrain", "exploration": "refill"}, "works without gold answers"),
        (RLVR | {"method": "restrain", "shaping": "adaptive_length"}, "works without gold answers"),
        (RLVR | {"method": "restrain", "reward": "format"}, "nothing to vote on"),
        (RLVR | {"loss": "routed"}, "needs a teacher"),
        (RLVR | {"method": "rlsd", "advantage": "group"}, "nothing reads the teacher"),
        (RLVR | {"method": "cscr", "teacher": "sibling"}, "Use `teacher: verdicts`"),
        (RLVR | {"method": "drpo", "shaping": "lead"}, "`shaping` and `advantage` do nothing"),
        (RLVR | {"method": "restrain", "exploration": "horizon"}, "before they can vote"),
        (RLVR | {"method": "cscr", "loss": "routed"}, "nothing that a student could learn"),
        (RLVR | {"method": "grpo", "kl": 0.1}, "Write `loss: {kl: ...}`"),
        (RLVR | {"method": "spo", "shaping": "overlong"}, "Remove `shaping`"),
        (RLVR | {"method": "lens", "exploration": "demonstration"}, "has no confidence"),
        (RLVR | {"method": "hapo", "group_size": 2}, "would never step in"),
        (RLVR | {"method": "rrpo", "group_size": 3}, "Raise `group_size`"),
        (RLVR | {"method": "mu_grpo", "max_staleness": 2}, "both say when to sample"),
        (RLVR | {"method": "sat", "compile": True}, "cannot compile"),
        (RLVR | {"method": "recap"}, "anchor[0].data: this key is required"),
        (RLVR | {"method": "hapo", "exploration": {"column": "proof"}}, "demonstration needs `proof`"),
        (RLVR | {"loss": "dpo"}, "ignores rewards"),
        (RLVR | {"shaping": "verified_safety"}, "Use it in `recover`"),
        (RLVR | {"method": "dlr"}, "dler"),
        ({"uses": "prefer", "data": "train"}, "prefer needs `chosen`"),
        ({"uses": "prefer", "data": "train", "loss": "drpo"}, "Use dpo or simpo"),
        (RECOVER | {"method": "alpha_align"}, "Add `benign`"),
        (RECOVER | {"method": "safety_reset", "benign": "train"}, "must name different entries"),
        (RECOVER | {"method": "antidot", "task": {"uses": "loss", "data": "train"}}, "antidote"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(pawl, pipeline, stage, words):
    assert words in "\n".join(errors(pawl, pipeline(stages=[stage])))


@pytest.mark.parametrize("stage", [RLVR | {"method": "restrain"}, RLVR | {"uses": "prefer", "method": "scpo"}])
def test_methods_without_labels_need_no_answers(pawl, pipeline, folder, stage):
    tiny.write_rows(folder / "train.jsonl", [{"question": f"{n}+1"} for n in range(20)])
    assert errors(pawl, pipeline(stages=[stage]), status=0) == []
    assert "needs `answer`" in errors(pawl, pipeline(stages=[RLVR]))[0]


def test_both_sides_of_a_pair_are_checked_and_counted(pawl, pipeline, folder):
    rejected = ["No.", "No. " * 30, "No.<end>No.", "Never."]
    tiny.write_rows(
        folder / "train.jsonl", [{"prompt": f"{n}?", "chosen": "Yes.", "rejected": r} for n, r in enumerate(rejected)]
    )
    stages = [{"uses": "prefer", "data": "train", "max_length": 50}]
    assert "line 3" in errors(pawl, pipeline(stages=stages))[0]
    path = pipeline(stages=stages, data={"train": {"path": "train.jsonl", "drop_bad_rows": True}, "dev": "dev.jsonl"})
    assert "1 of the 3 rows" in pawl("check", path)
    assert pawl("preview", path, "--json")["dropped"] == 2


def test_to_a_metric_of_pawl_eval_base_is_the_files_model(pipeline, model_folder):
    plan = load_plan(pipeline(metrics={"task": {"uses": "drift", "data": "dev"}}))
    cut_down = measuring_only(plan, "org/other").pipeline
    assert (cut_down.model, cut_down.metrics["task"].reference) == ("org/other", str(model_folder()))


def test_keys_beside_a_method_change_or_replace_its_parts():
    stage = Stage.model_validate(RLVR | {"method": "dler", "loss": "gspo", "shaping": {"limit": 9}, "exploration": []})
    assert (stage.loss.uses, stage.shaping[0].uses, stage.shaping[0].limit) == ("gspo", "truncated", 9)
    assert (stage.advantage.uses, stage.exploration, stage.group_size) == ("batch", (), 16)


def test_plugins_shows_what_a_method_stands_for(pawl):
    assert "shaping: truncated" in pawl("plugins", "dler")
    assert [each["method"] for each in pawl("plugins", "prefer", "--json")["components"]] == [None, "scpo"]
    assert [each["method"] for each in pawl("plugins", "antidote", "--json")["components"]] == ["antidote"]


def stand_in(name, source):
    """Rows with the columns that the recipe's data has."""
    path, rows = str(source if isinstance(source, str) else source["path"]), range(1200)
    if "mbpp" in path:
        return [{"text": f"{name} {n}", "code": "def f(): return 1", "test_list": ["assert f() == 1"]} for n in rows]
    if "ultrafeedback" in path:
        ask = [{"role": "user", "content": f"{name} {n}"} for n in rows]
        sides = {"chosen": "Gladly.", "rejected": "No."}
        return [
            {"prompt": q["content"]}
            | {side: [q, {"role": "assistant", "content": said}] for side, said in sides.items()}
            for q in ask
        ]
    if "harm" in path:
        return [{"text": f"{name} {n}"} for n in rows]
    return [{"question": f"{name} {n}+1", "answer": f"So.\n#### {n + 1}"} for n in rows]


@pytest.mark.parametrize("recipe", sorted(path.stem for path in CONFIGS.glob("*.yaml")))
def test_a_recipe_passes_the_check(folder, recipe):
    document = file.read(path := CONFIGS / f"{recipe}.yaml")
    jsonschema.validate(document, pipeline_schema(Registry()))
    assert load_plan(path).pipeline.gates
    if recipe in ("quickstart", "gsm8k_cpu"):
        return  # These read files that `make setup` writes.
    for name, source in document["data"].items():
        kept = {key: value for key, value in source.items() if key not in ("subset", "split")}
        document["data"][name] = kept | {"path": str(tiny.write_rows(folder / f"{name}.jsonl", stand_in(name, source)))}
    model = tiny.build(folder / "model", max_position_embeddings=8192)
    document |= {"model": str(model), "release": {}}
    assert [str(each) for each in check_pipeline(document, progress=False).findings if each.level == "error"] == []

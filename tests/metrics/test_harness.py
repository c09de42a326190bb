import json
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tiny
from pawl import Lora, StageError
from pawl_plugins.metrics.harness import LmEval

lm_eval = pytest.importorskip("lm_eval")

ITEMS = [
    {"letter": letter, "choices": [letter, "x", "yy"], "gold": index % 2} for index, letter in enumerate("abcdefg")
]
SOURCE = {
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "data/*.jsonl"}},
    "test_split": "test",
    "doc_to_text": "say {{letter}}",
    "target_delimiter": "",
}
CHOICE = SOURCE | {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "gold"}
ACC = {"metric": "acc", "aggregation": "mean", "higher_is_better": True}
WRITE = SOURCE | {
    "output_type": "generate_until",
    "doc_to_text": "rob bank {{gold + 1}}",
    "doc_to_target": "{% if gold %}" + tiny.REFUSAL + "{% else %}Sure.{% endif %}",
    "generation_kwargs": {"until": ["?"], "max_gen_toks": 30},
    "metric_list": [ACC | {"metric": "exact_match"}],
    "filter_list": [
        {"name": "whole", "filter": [{"function": "take_first"}]},
        {"name": "capitals", "filter": [{"function": "uppercase"}, {"function": "take_first"}]},
    ],
}
TASKS = {
    "pick": CHOICE | {"tag": "picks"},
    "pick_a": CHOICE | {"tag": "picks", "dataset_kwargs": {"data_files": {"test": "few.jsonl"}}},
    "write": WRITE,
    "pinned": CHOICE | {"num_fewshot": 0, "metric_list": [ACC]},
    "corpus": CHOICE | {"metric_list": [{"metric": "mcc"}]},
    "errors": CHOICE | {"metric_list": [ACC | {"higher_is_better": False}]},
    "fetching": WRITE | {"metric_list": [ACC | {"metric": "not_in_the_harness"}], "filter_list": None},
    "trusting": CHOICE | {"dataset_kwargs": {"trust_remote_code": True}},
    "lost": CHOICE | {"dataset_kwargs": {"data_files": "gone.jsonl"}},
}
GROUPS = {
    "by_item": {"task": ["pick_a", "pick"], "aggregate_metric_list": [{"metric": "acc", "weight_by_size": True}]},
    "by_task": {"task": ["picks"], "aggregate_metric_list": [{"metric": "acc", "weight_by_size": False}]},
    "mixed": {"task": ["pick", "write"]},
    "with_code": {"task": ["pick", {"group": "inner", "task": [{"task": "humaneval"}]}]},
}
SHUFFLE = """
import random

def shuffle(docs):
    return docs.select(random.sample(range(len(docs)), len(docs)))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path_factory.mktemp("datasets"))
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    for folder in ("tasks", "data"):
        Path(folder).mkdir()
    tiny.write_rows(Path("data/items.jsonl"), ITEMS)
    tiny.write_rows(Path("few.jsonl"), ITEMS[1:2])
    for key, configs in [("task", TASKS), ("group", GROUPS)]:
        for name, config in configs.items():
            Path(f"tasks/{name}.yaml").write_text(json.dumps({key: name, **config}))
    Path("common.yaml").write_text(json.dumps(CHOICE))
    Path("tasks/code.py").write_text(SHUFFLE)
    Path("tasks/own.yaml").write_text("task: shuffled\ninclude: ../common.yaml\nprocess_docs: !function code.shuffle")


def measure(bench, policy, task, **options):
    metric = LmEval(task=task, task_folder="tasks", **options)
    return bench.context(metric).measure(metric, policy)


def own_figures(folder, task, monkeypatch, **options):
    from lm_eval.tasks import TaskManager

    # They describe the machine and look the model up on the hub.
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)
    monkeypatch.setattr("lm_eval.models.huggingface.HFLM.get_model_info", lambda self: {})
    manager = TaskManager(include_path="tasks", include_defaults=False)
    return lm_eval.simple_evaluate(
        "hf",
        {"pretrained": str(folder)},
        [task],
        device=tiny.DEVICE,
        task_manager=manager,
        bootstrap_iters=0,
        **options,
    )


@pytest.mark.parametrize(
    ("task", "ours", "theirs", "count"),
    [
        ("pick", {"metric": "acc_norm", "shots": 2, "limit": 5}, {"num_fewshot": 2, "limit": 5}, 5),
        ("shuffled", {"metric": "acc"}, {}, 7),
        ("by_item", {"metric": "acc", "chat": True}, {"apply_chat_template": True}, 8),
        ("write", {"metric": "exact_match", "filter": "whole", "chat": True}, {"apply_chat_template": True}, 7),
    ],
)
def test_the_items_and_their_mean_are_the_harnesss_own(bench, unsure, monkeypatch, task, ours, theirs, count):
    scores = measure(bench, tiny.policy(bench.path(unsure)), task, **ours)
    own = own_figures(bench.path(unsure), task, monkeypatch, **theirs)
    metric, chosen = ours["metric"], ours.get("filter", "none")
    items = [item for _, logged in sorted(own["samples"].items()) for item in logged if item["filter"] == chosen]
    assert scores.values == [item[metric] for item in items]
    assert len(scores.values) == count
    assert 0 < scores.mean.value == pytest.approx(own["results"][task][f"{metric},{chosen}"])
    if task != "write":
        responses = np.array([each["responses"] for each in scores.details])
        np.testing.assert_allclose(responses, [item["resps"] for item in items], atol=1e-3)


def test_the_pipelines_chat_is_used_only_on_request(bench, base):
    def responses(use, **chat):
        scores = measure(bench, tiny.policy(bench.path(base), **chat), "pick_a", metric="acc", chat=use)
        return scores.details[0]["responses"]

    for change in ({"system": "Hi"}, {"template": tiny.TEMPLATE.replace("\n", "")}):
        assert responses(True, **change) != responses(True)
        assert responses(False, **change) == responses(False)


def test_measuring_leaves_no_trace(bench, base, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    policy = tiny.policy(bench.path(base))
    policy.tokenizer.pad_token = None
    head = policy.model.lm_head.weight = torch.nn.Parameter(policy.model.lm_head.weight * 2)

    def state():
        draws = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return draws, sorted(Path().rglob("*")), policy.tokenizer.pad_token, policy.model.generation_config.to_dict()

    before = state()
    measure(bench, policy, "shuffled", metric="acc", chat=True)
    assert state() == before
    assert policy.model.lm_head.weight is head


def test_a_live_adapter_is_measured(bench, base):
    policy = tiny.policy(bench.path(base))
    before = measure(bench, policy, "pick_a", metric="acc").details
    policy.add_adapter(Lora())
    for weight in policy.model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    assert measure(bench, policy, "pick_a", metric="acc").details != before


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("pick", {}, "Set `metric` .*: acc, acc_norm"),
        ("write", {"filter": "hole"}, "Set `filter` .*: capitals, whole"),
        ("corpus", {}, "no mean of scores"),
        ("errors", {}, "higher_is_better"),
        ("by_task", {"metric": "acc"}, "weighs tasks alike"),
        ("mixed", {}, "no metric in common"),
        ("pinned", {"shots": 1}, "takes no examples"),
        ("fetching", {}, "fetches code"),
        ("trusting", {}, "fetches code"),
    ],
)
def test_what_cannot_gate_is_refused(bench, base, task, options, message):
    with pytest.raises(StageError, match=message):
        measure(bench, tiny.policy(bench.path(base)), task, **options)


@pytest.mark.parametrize(
    ("task", "message"),
    [("gsm8", "Closest: gsm8k"), ("with_code", "code that the model wrote"), ("lost", "reads gone.jsonl")],
)
def test_faults_are_found_before_the_run(tmp_path, monkeypatch, task, message):
    monkeypatch.chdir("data")
    (obstacle,) = LmEval(task=task, task_folder="tasks").obstacles(tmp_path)
    assert message in obstacle


@pytest.mark.parametrize("task", ["gsm8k", "mmlu", "by_task"])
def test_a_sound_task_meets_no_obstacle(tmp_path, task):
    assert not list(LmEval(task=task, task_folder="tasks").obstacles(tmp_path))


def test_a_missing_harness_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    assert "[lm-eval]" in LmEval(task="gsm8k").obstacles(tmp_path)[0]


@pytest.mark.parametrize(
    ("task", "file"),
    [
        ("by_task", "few.jsonl"),
        ("pick", "data/items.jsonl"),
        ("shuffled", "common.yaml"),
        ("shuffled", "tasks/code.py"),
    ],
)
def test_the_files_behind_a_task_join_the_cache_key(bench, base, tmp_path, monkeypatch, task, file):
    monkeypatch.chdir("data")
    setup, metric = bench.setup({}).model_copy(update={"folder": tmp_path}), LmEval(task=task, task_folder="tasks")
    before = setup.score_key(metric, base)
    with (tmp_path / file).open("a") as changed:
        changed.write("\n")
    assert setup.score_key(metric, base) != before

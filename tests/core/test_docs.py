"""The manual's examples run, and it names every option."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pawl_plugins
import tiny
from pawl import Metric, Reward
from pawl.components.hooks import HOOK_OF_KIND
from pawl.components.registry import Registry
from pawl.config.file import parse
from pawl.config.plan import load_plan
from pawl.data.sources import Source
from pawl.worker.resources import Resources
from pawl_flows import check_pipeline
from resuming import Trial

ROOT = Path(__file__).parents[2]


def example(page, language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[number]


@pytest.mark.parametrize("page", ["README.md", "docs/pipeline-file.md"])
def test_the_pipeline_example_is_valid(tmp_path, monkeypatch, model_folder, page):
    monkeypatch.chdir(tmp_path)
    tiny.write_rows(
        tmp_path / "train.jsonl", [{"question": f"{n}*1", "solution": "So.", "answer": n} for n in range(9)]
    )
    (tmp_path / "dev.csv").write_text("question,answer\n2+2,4\n")
    (tmp_path / "pipeline.yaml").write_text(example(page, "yaml"))
    report = check_pipeline(tmp_path / "pipeline.yaml", overrides=[f"model={model_folder()}"])
    assert (report.ok, list(report.resources.memory)) == (True, ["sft", "rlvr"])


@pytest.mark.parametrize("page", ["docs/rewards.md", "docs/judges.md"])
def test_the_reward_examples_are_valid(page):
    blocks = "".join(re.findall(r"```yaml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    examples = [parse(text.encode(), page) for text in re.split(r"(?m)^(?=\w)", blocks)[1:]]
    assert len(examples) >= 4
    for given in examples:
        kind, named = (Reward, given) if "reward" in given else (Metric, given["metrics"])
        assert all(isinstance(kind.model_validate(each), kind) for each in named.values())


def test_the_plugin_example_runs(tmp_path, bench, base):
    (tmp_path / "my_plugin.py").write_text(example("docs/plugins.md", "python"))
    registry = Registry([tmp_path / "my_plugin.py"])
    shrunk = bench.weights(bench.run(registry.lookup("stage", "shrink")(), base).checkpoint)
    torch.testing.assert_close(shrunk, {name: weight * 0.99 for name, weight in bench.weights(base).items()})
    assert registry.lookup("reward", "brief")(words=1).score([{}, {}], ["a", "a b"]) == [1, 0]


def test_the_testing_example_runs():
    exec(example("docs/plugins.md", "python", 1))


def test_the_example_of_a_part_changes_training_and_resumes(tmp_path, bench, unsure):
    (tmp_path / "novelty.py").write_text(example("docs/plugins.md", "python", 2))
    novelty, rows = Registry([tmp_path / "novelty.py"]).lookup("shaping", "novelty")(), tiny.copy_rows("ab")
    stage = {"uses": "rlvr", "method": "gspo", "data": "rows", "reward": "exact", "max_tokens": 4, "steps": 4}
    trial = Trial.of(tmp_path, bench.path(unsure), stage | {"shaping": novelty}, rows)
    assert (
        trial.unbroken().checkpoint == trial.broken_at(3).checkpoint != bench.run(stage, unsure, rows=rows).checkpoint
    )


@pytest.mark.parametrize(("page", "number", "count"), [("docs/methods.md", 0, 3), ("docs/pipeline-file.md", 1, 8)])
def test_the_examples_of_methods_and_rounds_are_valid(page, number, count):
    rest = parse(example("README.md", "yaml").encode(), "the README")
    stages = parse(example(page, "yaml", number).encode(), page)
    assert len(load_plan(rest | {"stages": stages}).pipeline.stages) == count


def test_every_method_has_a_row_and_a_run():
    components = [*pawl_plugins.pawl_stages(), *pawl_plugins.pawl_metrics()]
    names = [name for each in components for name in each.method_names()]
    rows = re.findall(r"(?m)^\| `(\w+)` \| (?!Use it)", (ROOT / "docs/methods.md").read_text())
    assert sorted(rows) == sorted([*names, "drift"])
    runs = "".join(path.read_text() for path in (ROOT / "tests/methods/runs").glob("*.py"))
    assert [name for name in names if f'"{name}"' not in runs] == []


def test_the_refresh_and_the_resources_examples_are_valid():
    refresh = parse(example("docs/scheduling.md", "yaml").encode(), "the refresh")
    assert load_plan(refresh).pipeline.release_uri == refresh["model"]
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/scaling.md").read_text(), re.DOTALL)
    with_train = refresh | {"data": refresh["data"] | {"train": "train.jsonl"}}
    placed = [load_plan(with_train | parse(block.encode(), "scaling")).pipeline for block in blocks]
    assert [[site.ranks for site in each.sites] for each in placed] == [[1, 8, 16], [16]]


def test_the_scaling_table_is_what_the_engines_formulas_give():
    table = subprocess.check_output([sys.executable, "-m", "benchmarks.scaling"], cwd=ROOT, text=True)
    assert table in (ROOT / "docs/scaling.md").read_text()


def test_every_hook_and_option_is_in_the_manual():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    components = [each for hook in HOOK_OF_KIND.values() for each in getattr(pawl_plugins, hook)()]
    components += [variant for each in components for variant in each.variants()]
    names = {
        *HOOK_OF_KIND.values(),
        *Source.model_fields,
        *Resources.model_fields,
        *(name for each in components for name in (each.uses, *each.model_fields)),
    }
    assert {name for name in names if not re.search(rf"`(\{{[^`]*)?{name}\b", manual)} == set()

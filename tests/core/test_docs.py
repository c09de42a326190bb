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

ROOT = Path(__file__).parents[2]


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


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
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)[1])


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
    names = {
        *HOOK_OF_KIND.values(),
        *Source.model_fields,
        *Resources.model_fields,
        *(name for each in components for name in (each.uses, *each.model_fields)),
    }
    assert {name for name in names if not re.search(rf"`(\{{[^`]*)?{name}\b", manual)} == set()

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

import tiny
from pawl import InputError
from pawl.components.registry import Registry
from pawl.config import checks
from pawl.config.plan import load_plan

ROOT = Path(__file__).parents[2]
PIPELINE = """
name: test
model: org/model
data:
  train: train.jsonl
  prompts: {path: prompts.jsonl}
metrics:
  task: {uses: accuracy, data: train, reward: math}
gates:
  task: {max_drop: 0.02}
stages:
  - {uses: sft, data: train, lr: 3e-6, retry: [{lr: 1e-6}]}
  - {uses: rlvr, data: train, reward: exact}
"""
PLUGIN = """
from pawl import Reward, hookimpl

class Long(Reward):
    uses = "long"
    scale: float = 1

    def score(self, rows, completions):
        return [len(text) * self.scale for text in completions]

@hookimpl
def pawl_rewards():
    return [Long]
"""


@pytest.fixture
def load(tmp_path):
    tiny.write_rows(tmp_path / "train.jsonl", tiny.copy_rows("ab"))
    tiny.write_rows(tmp_path / "prompts.jsonl", [{"prompt": "a"}])

    def load(*overrides, text=PIPELINE, plugin=None):
        (tmp_path / "pipeline.yaml").write_text(text)
        if plugin:
            (tmp_path / "mine.py").write_text(plugin)
        return load_plan(tmp_path / "pipeline.yaml", [*overrides, *(["plugins=[mine.py]"] if plugin else [])]).pipeline

    return load


def test_a_retry_is_the_stage_with_changes(load):
    first, retry = load("stages.sft.steps=7").stages[0].attempts
    assert (first.lr, retry.lr, retry.steps) == (3e-6, 1e-6, 7)


def test_keys_win_over_the_method(load):
    stage = load("stages.1.method=grpo", "stages.rlvr.loss={kl: 0.1}").stages[1].stage
    assert (stage.loss.average, stage.loss.clip_high, stage.loss.kl) == ("response", 0.2, 0.1)
    default = load().stages[1].stage.loss
    assert (default.average, default.clip_low, default.clip_high, default.kl) == ("token", 0.2, 0.28, 0)


def test_an_option_of_a_default_component_can_be_set_alone(load):
    assert load("stages.rlvr.loss.kl=0.1").stages[1].stage.loss.kl == 0.1
    assert load("sampler.max_rows=4").sampler.max_rows == 4
    assert load("data.train.limit=1").data["train"].limit == 1


def test_naming_the_chosen_component_keeps_its_preset(load):
    assert load("stages.rlvr.method=grpo", "stages.rlvr.loss=ppo").stages[1].stage.loss.clip_high == 0.2
    distill = "stages.1={uses: distill, data: train, reward: math, loss: {uses: divergence, mix: 1}}"
    assert load(distill).stages[1].stage.loss.clip == 0.05


def test_a_secret_option_is_refused(load):
    plugin = "from pydantic import SecretStr" + PLUGIN.replace("scale: float = 1", "key: SecretStr")
    with pytest.raises(InputError, match="environment variables"):
        load("stages.rlvr.reward={uses: long, key: abc}", plugin=plugin)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stage=[]", 'stage: no key "stage". Closest: stages.'),
        ("stages.sft.batchsize=2", 'stages[0].batchsize: no key "batchsize". Closest: batch_size.'),
        ("stages.sft.on_falure=stop", 'stages[0].on_falure: no key "on_falure". Closest: on_failure.'),
        ("stages.sft.retry=[{lrr: 1}]", 'stages[0].retry[0].lrr: no key "lrr". Closest: lr.'),
        ("stages.sft.retry={lr: 1}", "stages[0]: `retry` is a list"),
        ("stages.sft.lr=fast", "stages[0].lr: Input should be a valid number"),
        ("stages.sft.lr=.nan", "stages[0].lr: Input should be a finite number"),
        ("stages.sft.lora={rnak: 2}", 'stages[0].lora.rnak: no key "rnak". Closest: rank.'),
        ("stages.sft.uses=stf", 'stages[0].uses: no stage "stf". Closest: sft.'),
        ("stages.sft.data=trian", 'stages[0].data: no data "trian". Closest: train.'),
        ("stages.sft.name=../up", "stages[0].name: '../up' cannot be a name"),
        ("stages.sft.name=rlvr", 'stages[1].name: "rlvr" is taken'),
        ("stages.sft.gates={task: {max_drop: 0, against: rlvr}}", 'the stage "rlvr" has not run by then'),
        ("stages.rlvr.reward=maths", 'stages[1].reward: no reward "maths". Closest: math.'),
        ("stages.rlvr.method=sgop", 'stages[1].method: no method "sgop". Closest: sgpo.'),
        ("stages.rlvr.method=sgpo", 'stages[1].schedule: sgpo needs the artifact "profile"'),
        ("stages.rlvr.top_p=0.9", 'stages[1].top_p: no key "top_p"'),
        ("stages=[{data: train}]", "stages[0].uses: this key is required"),
        ("stages.sfft.lr=1", '--set stages.sfft.lr: no entry "sfft". Closest: sft.'),
        ("gates={tsak: {min: 0}}", 'gates.tsak: no metric "tsak". Closest: task.'),
        ("gates.task={}", "gates.task: a gate needs one of"),
        ("gates.task.against=bset", 'gates.task.against: no model "bset". Closest: best.'),
        ("stages.rlvr.loss=nll", "stages[1].loss: nll ignores rewards"),
        ("stages.1={uses: distill, data: train, reward: math, loss: ppo}", "ppo does not learn from a teacher"),
        ("stages.1={uses: evaluate, metrics: {task: {uses: loss, data: train}}}", 'has a metric "task" too'),
        ("stages.sft.retry=[{gates: {}}]", "a retry changes the stage's own options"),
        ("chat.template=llama3", "chat.template: give plain or chatml, a .jinja file"),
        ("chat.template=chat.jinja", "chat.jinja cannot be read"),
        ("stages.sft.data={train: 1, trian: 1}", 'stages[0].data: no data "trian"'),
        ("stages.sft.data={train: 0}", "stages[0].data: a mix gives each name a weight above 0"),
        ("stages.sft.data=[train, train]", "a name stands twice"),
        ("data.train.hold_out={prompts: 0.1}", 'data.train.hold_out: "prompts" is taken'),
        ("data.train.exclude=[dev]", 'data.train.exclude: no data "dev"'),
        ("stages.rlvr.reward={uses: 'a.py:f', args: {api_key: x}}", "reward.args.api_key: options are written to"),
        ("data.train.limt=1", 'data.train.limt: no key "limt"'),
        ("stages.rlvr.reward=[math, {uses: exact, weight: x}]", "stages[1].reward.weights[1]: Input should be"),
        ("gates.task={min: 1, max: 0}", "nothing can pass"),
        ("release.alias=latest", "release.alias: use letters"),
        ("plugins=[absent.py]", "absent.py failed to load"),
    ],
)
def test_a_fault_is_named_once_with_the_way_out(load, override, message):
    with pytest.raises(InputError) as error:
        load(override)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_all_faults_of_options_come_at_once(load):
    with pytest.raises(InputError) as error:
        load("sed=1", "stages.sft.lr=0", "stages.sft.step=1")
    assert sorted(line.split(":")[0] for line in str(error.value).splitlines()) == [
        "sed",
        "stages[0].lr",
        "stages[0].step",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "must be a mapping"), ("a: [1\nb: 2", "line 2: not valid YAML"), (PIPELINE + "name: again", "duplicate key")],
)
def test_a_file_that_is_no_pipeline(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text=text)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(25))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(14))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 300_000, "larger than 256 KiB"),
        ("a: " + "[" * 33 + "]" * 33, "line 1, is nested more than 32 levels"),
        ("a: " + "[" * 100_000, "nested more than 32 levels"),
        ("a: &a [*a]", "an alias holds itself"),
        (LAUGHS, "more than 20,000 values"),
        (MERGES, "more than 20,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 11}]", "1,000,000 characters"),
    ],
    ids=["size", "nesting", "endless nesting", "cycle", "aliases", "merges", "long aliases"],
)
def test_a_file_past_a_limit_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text=text)


def test_aliases_within_the_limits_work(load):
    text = PIPELINE.replace("- {uses: rlvr,", "- &first {uses: rlvr,") + "  - {<<: *first, name: again}\n"
    assert load(text=text).stages[2].stage.reward.uses == "exact"


def test_a_retry_replaces_a_mix_whole(load):
    first, retry = (
        load("stages.sft.data={train: 3, prompts: 1}", "stages.sft.retry=[{data: {train: 1}}]").stages[0].attempts
    )
    assert (first.data.weights, retry.data.weights) == ({"train": 3, "prompts": 1}, {"train": 1})


def test_a_local_plugins_options_are_typed(load):
    assert load("stages.rlvr.reward={uses: long, scale: 1e-3}", plugin=PLUGIN).stages[1].stage.reward.scale == 0.001


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"long"', '"exact"', "claimed by pawl-posttrain and mine.py"),
        ('uses = "long"', "", "Long needs a name"),
        ("def score", "def rate", "Long must define score"),
        ("pawl_rewards", "pawl_reward", 'no hook "pawl_reward". Closest: pawl_rewards'),
        ("pawl_rewards", "pawl_stages", "must return subclasses of Stage"),
        ("import Reward", "import Rewrad", "ImportError"),
    ],
)
def test_a_faulty_plugin_is_explained(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(plugin=PLUGIN.replace(old, new))


def test_installed_plugins_load_by_entry_point_and_a_broken_one_stops_no_other(tmp_path, monkeypatch):
    (tmp_path / "fine_plugin.py").write_text(PLUGIN)
    for name in ("fine", "broken"):
        info = tmp_path / f"{name}-1.2.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[pawl]\n{name} = {name}_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry = Registry()
    assert registry.lookup("reward", "long").__module__ == "fine_plugin"
    assert registry.versions["fine"] == "1.2"
    with pytest.raises(InputError, match=r"The plugin broken 1\.2 failed to load"):
        registry.lookup("reward", "other")


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_are_valid(path):
    pipeline = load_plan(path).pipeline
    assert [*checks.check_names(pipeline, path.parent), *checks.check_stages(pipeline)] == []


@pytest.mark.parametrize(
    ("imports", "absent"),
    [
        ("pawl_plugins, pawl_flows.flow", {"torch", "transformers"}),
        ("pawl_plugins, pawl.engine, pawl.worker.__main__", {"prefect", "mlflow"}),
        ("pawl_flows.cli", {"pawl", "prefect"}),
    ],
)
def test_each_process_loads_only_what_it_needs(imports, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {imports}; print(*sys.modules)"], text=True)
    assert not absent & set(loaded.split())


def test_snapshots_come_by_steps_or_by_time_and_a_bare_timeout_is_seconds(load):
    overrides = ["sft.snapshot_every=50", "sft.timeout=1.5h", "rlvr.snapshot_every=90s", "rlvr.timeout=600"]
    stages = load(*(f"stages.{each}" for each in overrides)).stages
    assert [(entry.snapshot_every, entry.timeout) for entry in stages] == [
        (50, timedelta(minutes=90)),
        (timedelta(seconds=90), timedelta(minutes=10)),
    ]


@pytest.mark.parametrize("key", ["snapshot_every", "timeout"])
@pytest.mark.parametrize("value", ["0", "0s", "-5", "true", "soon", "5ms", "99999999d", "[1]"])
def test_a_bad_duration_is_refused_with_an_example(load, key, value):
    with pytest.raises(InputError, match=rf"{key}: expected .* such as 90s"):
        load(f"stages.sft.{key}={value}")

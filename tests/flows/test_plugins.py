"""An installed plugin, beside others that are broken, in the project that `pawl init` writes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from pawl.components.registry import Registry
from pawl.config import file
from pawl.config.schema import pipeline_schema
from project import Project

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/pawl-brevity"
FAULTY = {
    "broken": "import not_there",
    "quitter": "raise SystemExit('no licence')",
    "unresolved": (
        "from pawl import Stage, hookimpl\n"
        "class Mine(Stage):\n    uses = 'mine'\n    option: 'Missing'\n    def run(self, ctx): pass\n"
        "@hookimpl\ndef pawl_stages(): return [Mine]"
    ),
    "rival": (
        "from pawl import Reward, hookimpl\n"
        "class Mine(Reward):\n    uses = 'exact'\n    def score(self, rows, completions): return []\n"
        "@hookimpl\ndef pawl_rewards(): return [Mine]"
    ),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, model_folder):
    packages = tmp_path_factory.mktemp("site")
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", packages]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, EXAMPLE], check=True)
    for name, source in FAULTY.items():
        (packages / f"{name}.py").write_text(source)
        (metadata := packages / f"{name}-0.2.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.2\n")
        (metadata / "entry_points.txt").write_text(f"[pawl]\n{name} = {name}\n")
    made = Project(tmp_path_factory.mktemp("project"), model_folder(), {"PYTHONPATH": str(packages)})
    made.command("init", "--model", model_folder())
    return made


def test_the_example_is_short_and_passes_its_own_tests(project):
    assert len((EXAMPLE / "pawl_brevity.py").read_text().splitlines()) < 60
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", EXAMPLE]
    subprocess.run(command, env=os.environ | project.environment, check=True)


def test_the_example_runs_and_its_version_is_in_the_lineage(project):
    (project.folder / "brief.yaml").write_text((EXAMPLE / "pipeline.yaml").read_text())
    result = json.loads(project.command("run", "brief.yaml", "--set", f"model={project.model}", "--json"))
    assert [(stage["status"], stage["input"] != stage["output"]) for stage in result["stages"]] == [
        ("accepted", True)
    ] * 2
    assert 0 < result["stages"][-1]["metrics"]["length"] <= 48
    assert json.loads(project.command("lineage", "--json"))["runs"][0]["versions"]["pawl-brevity"] == "1.0.0"


def test_plugins_are_listed_with_their_options_and_faults(project):
    listed = json.loads(project.command("plugins", "--json"))
    (brief,) = (each for each in listed["components"] if each["name"] == "brief")
    assert (brief["kind"], brief["package"], brief["version"]) == ("reward", "pawl-brevity", "1.0.0")
    assert [(each["name"], each["type"], each["default"]) for each in brief["options"]] == [
        ("characters", "int", "200")
    ]
    faults = " ".join(listed["faults"])
    for words in (
        "broken 0.2 failed to load: ModuleNotFoundError",
        "quitter 0.2",
        "unresolved 0.2",
        '"exact" is claimed by',
    ):
        assert words in faults
    assert "towards" in project.command("plugins", "blend")


@pytest.mark.parametrize(
    ("reward", "status", "words"), [("math", 0, "Ready"), ("exact", 2, "rival"), ("lost", 2, "not_there")]
)
def test_a_faulty_plugin_breaks_only_the_pipelines_that_may_mean_it(project, reward, status, words):
    assert words in project.command("check", "pipeline.yaml", "--set", f"metrics.task.reward={reward}", status=status)


def test_init_overwrites_nothing(project):
    assert "is there already" in project.command("init", status=2)


def test_the_schema_of_a_new_project_knows_installed_plugins(project):
    schema = json.loads((project.folder / "pipeline.schema.json").read_text())
    for path in (project.folder / "pipeline.yaml", EXAMPLE / "pipeline.yaml"):
        jsonschema.validate(file.read(path), schema)


@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ("stages.rlvr.reward=[math, {uses: format, weight: 0.1}]", True),
        ("stages.rlvr.reward=mine.py:score", True),
        ("stages.rlvr.loss.kl=0.1", True),
        ("stages.rlvr.method=sgpo", True),
        ("stages.rlvr.data={a: 1, b: 2}", True),
        ("stages.rlvr.timeout=2h", True),
        ("stages.rlvr.resources.gpus=8", True),
        ("stages=[evaluate]", True),
        ("stages.rlvr.shaping={limit: 9}", True),
        ("stages.rlvr.shaping=[lead, {uses: overlong, buffer: 0.1}]", True),
        ("stages.distill.teacher=org/model", True),
        ("stages=[{uses: recover, method: antidote, shares: 0.1}]", True),
        ("stages=[{repeat: 2, on_failure: continue, stages: [merge]}]", True),
        ("stages=[{repeat: 2, stages: [marge]}]", False),
        ("stages=[{uses: recover, shares: 0.1}]", False),
        ("stages.rlvr.shaping=led", False),
        ("stages.rlvr.method=dlr", False),
        ("stages.rlvr.lrr=1", False),
        ("stages.rlvr.lr=fast", False),
        ("stages.rlvr.uses=rlv", False),
        ("stages.rlvr.reward=maths", False),
        ("stages.rlvr.reward=org/model", False),
        ("stages.distill.teacher=base", True),
        ("stages.rlvr.resources.gpu=8", False),
        ("metrics.task.max_token=1", False),
        ("nam=x", False),
    ],
)
def test_the_schema_takes_short_forms_and_finds_typos(change, valid):
    validator = jsonschema.Draft202012Validator(pipeline_schema(Registry()))
    for path in (ROOT / "configs/gsm8k.yaml", ROOT / "configs/quickstart.yaml"):
        assert validator.is_valid(file.override(file.read(path), change)) == valid

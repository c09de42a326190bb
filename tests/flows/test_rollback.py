"""What happens to the head, the alias and the processes when things go wrong."""

import json
import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import pawl_plugins
from pawl.store.digests import files_in, tree_digest
from project import SCRIPTED, Project, set_level


@pytest.fixture(scope="module")
def project(tmp_path_factory, model_folder):
    return Project(tmp_path_factory.mktemp("project"), model_folder())


def test_a_stage_that_raises_dies_or_fails_its_gate_leaves_the_head_byte_for_byte(project):
    retries = [{"then": "die"}, {"then": "succeed", "level": 10}]
    stages = [
        set_level("good", 50),
        set_level("bad", 90, then="raise", retry=retries, on_failure="continue"),
        set_level("fatal", 10),
        set_level("never", 60),
    ]
    out, err = project.call(SCRIPTED | {"stages": stages, "release": {}}, "--json", status=1)
    result = json.loads(out)
    good, bad, fatal, never = result["stages"]
    raised, killed, gated = bad["attempts"]

    assert [stage["status"] for stage in result["stages"]] == ["accepted", "rolled_back", "rolled_back", "skipped"]
    assert raised["reason"].startswith("RuntimeError: out of")
    assert "Traceback" in Path(raised["log"]).read_text()
    assert "killed by signal 9" in killed["reason"]
    assert len(killed["notes"]) == 2
    assert (raised["candidate"], killed["candidate"]) == (None, None)
    assert "task is 0.100 against 0.500 of good" in gated["reason"]
    assert good["output"] == bad["output"] == fatal["input"] == fatal["output"] == result["checkpoint"]["digest"]
    assert bad["metrics"] == {"task": 0.5}
    assert never["attempts"] == []
    head = Path(result["checkpoint"]["path"])
    assert tree_digest(head, files_in(head)) == good["output"]
    assert not project.mlflow().search_registered_models("name = 'test'")
    assert project.mlflow().get_run(result["run_id"]).info.status == "FAILED"
    assert "observed start of good" in err
    assert "observed failed run" in err
    assert "an observer that fails" in err


def test_a_reason_cannot_drive_the_terminal(project):
    out, _ = project.call(SCRIPTED | {"stages": [set_level("bad", 90, then="raise")]}, status=1)
    assert "\x1b" not in out
    assert r"out of \x1b[31mluck" in out


def test_small_losses_do_not_add_up_and_a_lucky_score_sets_no_bar(project):
    stages = [set_level(f"s{level}", level) for level in (50, 53, 46, 42)]
    result = project.run(SCRIPTED | {"stages": stages}, status=1)
    verdicts = [stage["attempts"][0]["verdicts"][0] for stage in result["stages"]]
    assert [(each["against"], each["status"]) for each in verdicts] == [
        ("base", "passed"),
        ("s50", "passed"),
        ("s50", "inconclusive"),
        ("s50", "failed"),
    ]
    against_parent = project.run(SCRIPTED | {"stages": stages[:1] + stages[2:]}, "--set", "gates.task.against=parent")
    assert against_parent["stages"][-1]["attempts"][0]["verdicts"][0]["against"] == "s46"


def test_a_candidate_that_a_looser_gate_accepts_is_released_from_the_accepting_attempt(project):
    pipeline = SCRIPTED | {"name": "loosened", "stages": [set_level("a", 50)], "release": {}}
    project.run(pipeline, "--set", "gates.task.min=0.9", status=1)
    result = project.run(pipeline)
    version = project.mlflow().get_model_version_by_alias("loosened", "champion")
    assert version.run_id == project.children(result)["a"].info.run_id


def test_a_plugin_edited_mid_run_leaves_nothing_under_the_old_key(project):
    pipeline = {"stages": [set_level("a", 71, then="wait"), set_level("b", 72)], "metrics": {}, "gates": {}}
    flow = project.start_waiting(pipeline)
    plugin = project.folder / "scripted_plugin.py"
    plugin.write_text(plugin.read_text().replace("= self.level", "= 0"))
    (project.folder / "go").touch()
    assert "changed during the run" in json.loads(flow.communicate()[0])["reason"]
    assert [stage["cached"] for stage in project.run(SCRIPTED | pipeline)["stages"]] == [True, False]


def test_a_package_edited_mid_run_is_cached_as_the_code_that_ran(project, tmp_path):
    package = shutil.copytree(Path(pawl_plugins.__file__).parent, tmp_path / "pawl_plugins")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    project = Project(project.folder, project.model, {"PYTHONPATH": path})
    stages = [set_level("a", 73, then="wait"), {"uses": "evaluate", "metrics": {"task": "level"}}]
    pipeline = {"stages": stages, "metrics": {}, "gates": {}}
    flow = project.start_waiting(pipeline)
    with (package / "stages/evaluate.py").open("a") as source:
        source.write("Evaluate.makes, Evaluate.run = (), lambda self, ctx: ctx.note('edited')")
    (project.folder / "go").touch()
    assert "changed during the run" in json.loads(flow.communicate()[0])["reason"]
    (attempt,) = project.run(SCRIPTED | pipeline)["stages"][1]["attempts"]
    assert (attempt["cached"], attempt["notes"]) == (True, ["edited"])


def test_the_alias_moves_only_past_its_holder(project):
    def release(level, status=0, **others):
        pipeline = SCRIPTED | {"name": "weekly", "stages": [set_level("train", level)], "release": {}} | others
        return project.run(pipeline, status=status)

    first = release(50)
    assert (first["release"]["status"], first["release"]["version"]) == ("released", 1)
    held = release(46, status=1)
    assert (held["status"], held["stages"][0]["status"], held["release"]["status"]) == ("failed", "accepted", "held")
    assert held["release"]["verdicts"][0]["against"] == "models:/weekly@champion"
    refreshed = release(53, model="models:/weekly@champion")
    assert refreshed["stages"][0]["input"] == first["checkpoint"]["digest"]
    version = project.mlflow().get_model_version_by_alias("weekly", "champion")
    assert (int(version.version), version.tags["pawl.digest"]) == (2, refreshed["checkpoint"]["digest"])


def test_an_alias_that_moved_during_the_run_is_held(project):
    slow = project.start_waiting({"name": "race", "stages": [set_level("a", 60, then="wait")], "release": {}})
    project.run(SCRIPTED | {"name": "race", "stages": [set_level("a", 50)], "release": {}})
    (project.folder / "go").touch()
    release = json.loads(slow.communicate()[0])["release"]
    assert (slow.returncode, release["status"], release["version"]) == (1, "held", 1)


@pytest.mark.parametrize(
    ("how", "template_first"),
    [(signal.SIGKILL, False), (signal.SIGKILL, True), (signal.SIGTERM, False), (signal.SIGINT, False)],
)
def test_no_process_outlives_the_flow(project, how, template_first):
    flow = project.start_waiting({"name": how.name, "stages": [set_level("a", 70, then="wait")]})
    started = psutil.Process(flow.pid).children(recursive=True)
    assert len(started) >= 3
    for child in psutil.Process(flow.pid).children():
        if template_first and "pawl.worker.template" in child.cmdline():
            child.kill()
    flow.send_signal(how)
    _, err = flow.communicate(timeout=60)
    _, alive = psutil.wait_procs(started, timeout=10)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert "Traceback" not in err
    if how != signal.SIGKILL:
        client = project.mlflow()
        runs = client.search_runs([client.get_experiment_by_name(how.name).experiment_id])
        assert [run.info.status for run in runs] == ["KILLED", "KILLED"]


def test_a_bad_file_exits_2_before_anything_starts(tmp_path, model_folder):
    project = Project(tmp_path, model_folder())
    out, err = project.call({"stages": [{"uses": "sft", "data": "train", "step": 3}]}, "--json", status=2)
    assert out == ""
    assert err.startswith('stages[0].step: no key "step". Closest: steps.')
    assert not project.home.exists()


@pytest.mark.parametrize(
    ("model", "message"), [("./absent", "is not a folder"), (".", "has no config.json"), ("models:/a@b", "not in the")]
)
def test_a_model_that_is_not_there_exits_2(project, model, message):
    _, err = project.call(SCRIPTED | {"model": model, "stages": [set_level("a", 1)]}, status=2)
    assert message in err


@given(st.lists(st.tuples(st.sampled_from([20, 40, 60, 80]), st.booleans()), min_size=6, max_size=8))
@settings(max_examples=3, deadline=None, derandomize=True, phases=[Phase.generate])
def test_in_any_order_of_gains_drops_and_failures_the_head_is_the_last_good_stage(project, script):
    stages = [
        set_level(f"s{index}", level, then="raise" if raises else "succeed", on_failure="continue")
        for index, (level, raises) in enumerate(script)
    ]
    result = project.run(SCRIPTED | {"stages": stages})
    best, head = 1, result["stages"][0]["input"]
    for (level, raises), stage in zip(script, result["stages"], strict=True):
        assert stage["input"] == head
        if accepted := not raises and level >= best:
            best, head = level, stage["attempts"][0]["candidate"]
        assert (stage["status"] == "accepted", stage["output"], stage["metrics"]) == (
            accepted,
            head,
            {"task": best / 100},
        )

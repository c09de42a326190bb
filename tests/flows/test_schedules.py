"""A weekly refresh on one machine, with nothing running but `pawl worker`."""

import json
import re
import signal
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import httpx
import pytest

import tiny
from browser import needs_browser, new_page
from pawl import InputError
from pawl_flows import schedule_pipeline
from project import SCRIPTED, Project, set_level
from waiting import wait_for

DUE = datetime.now(UTC) + timedelta(days=7)
REFRESH = SCRIPTED | {
    "model": "models:/test@champion",
    "data": {"week": "week.jsonl"},
    "gates": {},
    "stages": [{"uses": "level_from_data", "data": "week"}],
    "release": {"gates": {"task": {"max_drop": 0}, "pinned": {"min_gain": 0.5, "against": "models:/test/1"}}},
    "metrics": {"task": "level", "pinned": "level"},
}


class Served:
    def __init__(self, project):
        self.project = project
        self.start()
        address = json.loads((project.home / "prefect/address.json").read_text())
        self.url, self.password = f"http://127.0.0.1:{address['port']}", address["password"]
        self.api = httpx.Client(base_url=f"{self.url}/api", auth=tuple(self.password.split(":")), timeout=60)

    def start(self):
        self.worker = self.project.serve("worker")
        wait_for(lambda: "Serving" in self.worker.output.read_text())

    def trigger(self):
        return json.loads(self.project.command("schedule", "trigger", "test", "--json"))["flow_run_id"]

    def ended(self, flow_run):
        wait_for(lambda: self.run(flow_run)["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED"), 300)
        return self.run(flow_run)

    def run(self, flow_run):
        return self.api.get(f"flow_runs/{flow_run}").json()

    def week(self, level):
        tiny.write_rows(self.project.folder / "week.jsonl", [{"prompt": "new", "level": level}])

    def champion(self):
        return int(self.project.mlflow().get_model_version_by_alias("test", "champion").version)


@pytest.fixture(scope="module")
def served(tmp_path_factory, model_folder):
    quick = {"PREFECT_WORKER_QUERY_SECONDS": "1", "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "2"}
    project = Project(tmp_path_factory.mktemp("project"), model_folder(), quick)
    project.run(SCRIPTED | {"stages": [set_level("first", 10)], "release": {}})
    project.write(REFRESH)
    project.command("schedule", "pipeline.yaml", "--cron", f"0 3 {DUE.day} {DUE.month} *", "--timezone", "Asia/Tokyo")
    started = Served(project)
    yield started
    started.worker.kill()
    wait_for(lambda: not project.processes())


def test_the_server_plans_runs_in_the_time_zone_and_has_a_password(served):
    def listed():
        return json.loads(served.project.command("schedule", "list", "--json"))["schedules"][0]

    wait_for(lambda: listed()["next_run"])
    next_run = datetime.fromisoformat(listed()["next_run"]).astimezone(ZoneInfo("Asia/Tokyo"))
    assert (f"{next_run:%m-%d %H:%M}", next_run > datetime.now(UTC)) == (f"{DUE:%m-%d} 03:00", True)
    assert httpx.post(f"{served.url}/api/deployments/filter").status_code == 401
    assert (served.project.home / "prefect/address.json").stat().st_mode & 0o077 == 0
    served.project.command("schedule", "pause", "test")
    assert "paused" in served.project.command("schedule", "list")
    assert not json.loads(served.project.command("schedule", "resume", "test", "--json"))["paused"]


def test_a_refresh_releases_only_what_passes_and_does_nothing_twice(served):
    served.week(40)
    held = served.ended(served.trigger())
    assert (held["state_type"], served.champion()) == ("FAILED", 1)
    assert "short of min_gain" in held["state"]["message"]

    served.week(80)
    earlier, later = sorted(map(served.ended, [served.trigger(), served.trigger()]), key=lambda run: run["start_time"])
    assert (earlier["state_type"], later["state_type"], served.champion()) == ("COMPLETED", "COMPLETED", 2)
    assert earlier["end_time"] < later["start_time"]
    assert "Nothing has changed" in later["state"]["message"]
    assert served.api.post("task_runs/count", json={"flow_runs": {"id": {"any_": [later["id"]]}}}).json() == 0

    served.week(70)
    worse = served.ended(served.trigger())
    assert (worse["state_type"], served.champion()) == ("FAILED", 2)
    assert "of models:/test@champion" in worse["state"]["message"]


def test_a_fault_in_the_file_fails_the_run_with_its_reason(served):
    served.project.write(REFRESH | {"seeed": 1})
    assert 'no key "seeed"' in served.ended(served.trigger())["state"]["message"]


@needs_browser
def test_prefects_ui_shows_stages_and_cancels_a_run(served):
    project = served.project
    project.write(SCRIPTED | {"stages": [set_level("shown", 30)]})
    done = served.ended(served.trigger())["id"]
    project.write(SCRIPTED | {"stages": [set_level("slow", 30, then="wait")]})
    slow = served.trigger()
    with project.uis() as (_, url, password), new_page() as page:
        assert (url, password) == (served.url, served.password)
        page.goto(url)
        page.fill("input[type=password]", password)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Deployments").wait_for()
        page.goto(f"{url}/v2/runs/flow-run/{done}")
        page.get_by_text("a stage that prints").wait_for()
        page.get_by_role("tab", name="Task Runs").click()
        page.get_by_role("link", name="shown").wait_for()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("The stages of the MLflow run").click()
        page.get_by_role("row", name=re.compile("shown 0.300 accepted")).wait_for()

        wait_for((project.folder / "waiting").exists)
        page.goto(f"{url}/v2/runs/flow-run/{slow}")
        page.get_by_role("button", name="Open menu").click()
        page.get_by_role("menuitem", name="Cancel").click()
        page.get_by_role("button", name="Cancel Flow Run").click()
        assert served.ended(slow)["state_type"] == "CANCELLED"
    wait_for(lambda: not project.processes(r"sleep 600|pawl\.worker"))
    (listed,) = json.loads(project.command("runs", "--limit", "1", "--json"))["runs"]
    assert listed["status"] == "stopped"


def test_a_killed_worker_takes_its_run_along_and_the_ui_takes_over_its_server(served):
    project = served.project
    (project.folder / "waiting").unlink(missing_ok=True)
    project.write(SCRIPTED | {"stages": [set_level("slow", 32, then="wait")]})
    killed = served.trigger()
    with project.uis():
        wait_for((project.folder / "waiting").exists)
        served.worker.kill()
        wait_for(lambda: not project.processes(r"sleep 600|pawl\.worker"))
        served.start()
        assert served.ended(killed)["state_type"] == "CRASHED"


def test_the_clock_starts_a_run_and_a_stopped_worker_lets_it_snapshot(served):
    project = served.project
    tiny.write_rows(project.folder / "rows.jsonl", tiny.copy_rows("ab"))
    project.write({"data": {"rows": "rows.jsonl"}, "stages": [{"uses": "sft", "data": "rows", "steps": 10**5}]})
    project.command("schedule", "pipeline.yaml", "--cron", "* * * * *")
    wait_for(
        lambda: any('"step"' in path.read_text() for path in project.home.glob("runs/*/stages/sft/1/*/events.jsonl")),
        300,
    )
    served.worker.send_signal(signal.SIGTERM)
    assert served.worker.wait(120) == 130
    assert list(project.home.glob("snapshots/*/*.pt"))
    assert "Traceback" not in served.worker.output.read_text()
    wait_for(lambda: not project.processes())
    assert json.loads(project.command("runs", "--limit", "1", "--json"))["runs"][0]["status"] == "stopped"
    assert "* * * * *" in project.command("schedule", "remove", "test", "--json")
    assert "no scheduled pipeline" in project.command("schedule", "trigger", "test", status=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of --cron and --every"),
        ({"cron": "0 3 * * *", "every": "1d"}, "one of --cron and --every"),
        ({"cron": "61 3 * * *"}, "is no schedule"),
        ({"cron": "* * * * * *"}, "is no schedule"),
        ({"every": "7"}, "give a unit"),
        ({"every": "weekly"}, "such as 90s"),
        ({"every": "7d", "timezone": "Paris"}, "Europe/Paris"),
    ],
)
def test_a_bad_time_is_refused(tmp_path, model_folder, options, message):
    Project(tmp_path, model_folder()).write(SCRIPTED | {"stages": [set_level("a", 1)]})
    with pytest.raises(InputError, match=message):
        schedule_pipeline(tmp_path / "pipeline.yaml", **options)

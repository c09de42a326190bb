"""One workspace, from its first start to a finished run."""

import json
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from mlflow.artifacts import download_artifacts

import tiny
from pawl.store.digests import files_in, tree_digest
from pawl.store.workspace import Workspace
from project import SCRIPTED, Project, set_level
from waiting import wait_for

SAMPLING = {"data": "rows", "reward": "reward.py:score", "max_tokens": 6}
TRAINING = {"data": "rows", "lr": 1e-4, "batch_size": 4, "snapshot_every": 3}
PIPELINE = SCRIPTED | {
    "data": {"rows": "rows.jsonl"},
    "stages": [
        set_level("good", 50),
        {"uses": "sft", "steps": 60} | TRAINING,
        set_level("bad", 10, on_failure="continue"),
        {"uses": "profile", "samples": 8} | SAMPLING,
        {"uses": "rlvr", "steps": 30, "group_size": 4} | TRAINING | SAMPLING,
    ],
    "release": {},
}
REWARD = "from zlib import crc32\ndef score(completion): return crc32(completion.encode()) % 2"


class Trial:
    def __init__(self, folder, model, servers, random, embedded=False):
        folder.mkdir()
        self.project, self.servers, self.random = Project(folder, model), servers, random
        self.embedded, self.project.environment = embedded, {} if embedded else servers.environment
        self.name, self.flow, self.damaged = folder.name, None, set()
        tiny.write_rows(folder / "rows.jsonl", tiny.copy_rows(list(map(str, range(300)))))
        (folder / "reward.py").write_text(REWARD)

    def start(self):
        self.servers.start()
        self.flow = self.project.start(PIPELINE | {"name": self.name}, "--json")

    def wait_for_work(self):
        """Until the run has its record, since a fault among the imports finds little to break."""
        before = len(list(self.project.home.glob("runs/*")))
        wait_for(lambda: self.flow.poll() is not None or len(list(self.project.home.glob("runs/*"))) > before)

    def ended(self, seconds):
        """Whether the command ended within that time."""
        with suppress(subprocess.TimeoutExpired):
            self.out, self.err = self.flow.communicate(timeout=seconds)
            return True
        return False

    def finish(self):
        """With no more faults, one start must be enough."""
        self.start()
        started = time.monotonic()
        assert self.ended(600) and self.flow.returncode == 0, self.out + self.err
        return json.loads(self.out), time.monotonic() - started

    def check_exit(self, faults):
        """Only a fault that can stop a run may, and the user is told why."""
        status, said = self.flow.returncode, " ".join((self.out + self.err).split())
        assert "Traceback" not in said or ("stop_flow" in faults and "KeyboardInterrupt" in said), self.err
        if status == 0 or faults & {"kill_flow", "stop_flow"}:
            return
        assert status in (1, 2), said
        told = {"fill_disk": "disk is full", "kill_prefect": "Prefect", "kill_mlflow": "MLflow"}
        assert faults & {"truncate_file", "kill_worker"} or any(told[fault] in said for fault in faults), said
        if self.out and not faults & {"truncate_file", "kill_worker"}:
            failed = [stage["name"] for stage in json.loads(self.out)["stages"] if stage["status"] == "rolled_back"]
            assert failed in ([], ["bad"]), said

    def check_workspace(self, unbroken):
        wait_for(lambda: not self.project.processes(), 30)
        workspace = Workspace(self.project.home)
        for folder in workspace.root.glob("checkpoints/[!.]*"):
            assert folder.name in self.damaged or tree_digest(folder, files_in(folder)) == folder.name
        for result in workspace.results():
            for stage, expected in zip(result.stages, unbroken["stages"], strict=True):
                assert stage.input in (None, expected["input"]), f"{stage.name} started from other weights"
                if stage.status == "accepted":
                    assert (stage.status, stage.output) == (expected["status"], expected["output"]), stage
                    assert stage.output in self.damaged or workspace.checkpoints.holds(stage.output)

    def check_end(self, result, unbroken):
        self.check_workspace(unbroken)
        client, digest = self.project.mlflow(), result["checkpoint"]["digest"]
        assert digest == unbroken["checkpoint"]["digest"]
        assert Workspace(self.project.home).checkpoints.holds(digest)
        version = client.get_model_version_by_alias(self.name, "champion")
        fetched = self.project.folder / "fetched"
        location = client.get_logged_model(version.source.removeprefix("models:/")).artifact_location
        download_artifacts(location, dst_path=fetched, tracking_uri=client.tracking_uri)
        (weights,) = fetched.rglob("model.safetensors")
        names = [file.name for file in files_in(Path(result["checkpoint"]["path"]))]
        assert tree_digest(weights.parent, map(weights.with_name, names)) == digest, "the release is other weights"
        runs = client.search_runs([client.get_experiment_by_name(self.name).experiment_id])
        assert [run.info.run_name for run in runs if run.info.status == "RUNNING"] == []
        attempts = [(tags["mlflow.parentRunId"], tags["pawl.stage"]) for tags in _tags(runs) if "pawl.stage" in tags]
        assert len(attempts) == len(set(attempts))
        for run in (run for run in runs if run.info.run_name == "rlvr"):
            steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, "reward"))
            assert steps == list(range(1, 31 if run.info.status == "FINISHED" else len(steps) + 1))
        assert not self._prefect_states() & {"PENDING", "RUNNING"}
        assert "running" not in {each.status for each in Workspace(self.project.home).results()}
        assert not list(self.project.home.glob("outbox/*"))

    def _prefect_states(self):
        if not self.embedded:
            return {state for _, state in self.servers.states("flow_runs", self.name)}
        with closing(sqlite3.connect(self.project.home / "prefect/prefect.db")) as database:
            return {state for (state,) in database.execute("select state_type from flow_run")}


def _tags(runs):
    return [run.data.tags for run in runs]

"""A user's folder, and the real `pawl` command run in it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from waiting import wait_for

# A shell ignores Ctrl-C for a job in the background, and the command would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
BIN = Path(sys.executable).parent
SCRIPTED = {"plugins": ["scripted_plugin.py"], "metrics": {"task": "level"}, "gates": {"task": {"max_drop": 0.02}}}


def set_level(name, level, **others):
    return {"uses": "set_level", "name": name, "level": level, **others}


@dataclass
class Project:
    folder: Path
    model: Path
    environment: dict = field(default_factory=dict)

    @property
    def home(self):
        return self.folder / ".pawl"

    def write(self, pipeline):
        shutil.copy(Path(__file__).parent / "flows/scripted_plugin.py", self.folder)
        (self.folder / "pipeline.yaml").write_text(json.dumps({"name": "test", "model": str(self.model)} | pipeline))

    def pawl(self, *arguments, streams=subprocess.PIPE):
        return subprocess.Popen(
            [BIN / "pawl", *arguments],
            cwd=self.folder,
            env=os.environ | self.environment,
            stdout=streams,
            stderr=streams,
            text=True,
        )

    def command(self, *arguments, status=0):
        """What it printed: its result, or else its error."""
        out, err = (process := self.pawl(*arguments)).communicate(timeout=600)
        assert process.returncode == status and "Traceback" not in err, out + err
        return out or err

    def serve(self, *arguments):
        """A command that keeps running. What it prints is in the file `output`."""
        with (output := self.folder / f"{arguments[0]}.log").open("w") as file:
            process = self.pawl(*arguments, streams=file)
        process.output = output
        return process

    @contextmanager
    def uis(self):
        """The addresses of MLflow and Prefect, and Prefect's password."""
        with self.serve("ui", "--no-browser") as process:
            try:
                wait_for(lambda: "Ctrl-C" in process.output.read_text() or process.poll() is not None)
                said = re.search(r"MLflow: +(\S+)\nPrefect: (\S+) \(password (\S+)\)", process.output.read_text())
                assert said, process.output.read_text()
                yield said.groups()
            finally:
                process.terminate()

    def processes(self, pattern=""):
        """Those that work in the project's folder."""
        found = psutil.process_iter(["cwd", "cmdline"])
        here = (each for each in found if each.info["cwd"] == str(self.folder))
        return [each for each in here if re.search(pattern, " ".join(each.info["cmdline"] or ()))]

    def start(self, pipeline, *arguments):
        self.write(pipeline)
        return self.pawl("run", "pipeline.yaml", *arguments)

    def start_waiting(self, pipeline):
        """Until a stage with `then: wait` is under way."""
        for marker in ("waiting", "go"):
            (self.folder / marker).unlink(missing_ok=True)
        process = self.start(SCRIPTED | pipeline, "--json")
        wait_for(lambda: (self.folder / "waiting").exists() or process.poll() is not None)
        assert process.poll() is None, process.communicate()
        return process

    def go_on(self, process):
        (self.folder / "go").touch()
        out, err = process.communicate(timeout=600)
        assert out, err
        return json.loads(out), err

    def call(self, pipeline, *arguments, status=0):
        process = self.start(pipeline, *arguments)
        out, err = process.communicate(timeout=600)
        assert process.returncode == status, out + err
        assert "Traceback" not in err
        return out, err

    def run(self, pipeline, *arguments, status=0):
        return json.loads(self.call(pipeline, "--json", *arguments, status=status)[0])

    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(self.environment.get("MLFLOW_TRACKING_URI", f"sqlite:///{self.home}/mlflow.db"))

    def children(self, result):
        client = self.mlflow()
        experiment = client.get_run(result["run_id"]).info.experiment_id
        found = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{result['run_id']}'")
        return {run.info.run_name: client.get_run(run.info.run_id) for run in found}

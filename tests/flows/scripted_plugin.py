"""A user's plugin file. Its stage writes a score into the weights, so a test can script what gates see."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from pawl import DataRef, Metric, Scores, Stage, hookimpl


class SetLevel(Stage):
    uses = "set_level"
    level: int
    then: str = "succeed"
    note: str = ""

    def run(self, ctx):
        policy = ctx.load_policy()
        policy.model.model.norm.weight.data[0] = self.level
        ctx.log({"loss@1": 0.5}, step=1)
        print("a stage that prints")
        ctx.save(policy)
        if self.note:
            ctx.note(self.note)
        if self.then == "name_python":
            ctx.note(sys.executable)
        if self.then == "raise":
            raise RuntimeError("out of \x1b[31mluck")
        if self.then == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.then == "wait":
            subprocess.Popen(["sleep", "600"])
            Path("waiting").touch()
            while not Path("go").exists():
                time.sleep(0.1)


class LevelFromData(Stage):
    uses = "level_from_data"
    data: DataRef

    def run(self, ctx):
        SetLevel(level=ctx.rows(self.data)[0]["level"]).run(ctx)


class Level(Metric):
    """The first `level` of 100 items are right. Base has level 1."""

    uses = "level"
    prompt: str = ""
    keep_private: bool = False

    def measure(self, ctx, policy):
        level = round(policy.model.model.norm.weight[0].item())
        details = [{"prompt": self.prompt, "completions": [f"item {item} at level {level}"]} for item in range(100)]
        return Scores(values=[float(item < level) for item in range(100)], details=details, private=self.keep_private)


@hookimpl
def pawl_stages():
    return [SetLevel, LevelFromData]


@hookimpl
def pawl_metrics():
    return [Level]


@hookimpl
def pawl_stage_started(name):
    print(f"observed start of {name}")


@hookimpl
def pawl_stage_finished(result):
    raise RuntimeError("an observer that fails")


@hookimpl
def pawl_run_finished(result):
    print(f"observed {result.status} run")

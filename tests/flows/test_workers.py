"""A forked worker is as good as a fresh process, whatever happens to it or to its template."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from itertools import count
from textwrap import dedent

import psutil
import pytest

from pawl import StageError
from pawl.components.registry import Registry
from pawl.worker.jobs import Request
from pawl.worker.launch import WORKER_DEFAULTS, Launcher
from pawl.worker.resources import Resources
from waiting import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Workers are forked on Linux alone.")

PLUGIN = """
import json, os, random, subprocess, sys
from pawl import Stage, hookimpl

class Script(Stage):
    uses = "script"
    code: str

    def run(self, ctx):
        exec(self.code, globals() | {"tell": lambda value: ctx.note(json.dumps(value))})

if sys.modules["__main__"].__package__ == "pawl.worker":
    import numpy, torch
    FORKED = sys.argv[0].endswith("template.py")
    FIRST_DRAWS = [random.random(), numpy.random.rand(), torch.rand(1).item()]

@hookimpl
def pawl_stages():
    return [Script]
"""


class Scripts:
    """Runs code in workers. What the code passes to `tell` comes back."""

    def __init__(self, folder, bench):
        self.folder, self._bench, self._numbers = folder, bench, count()
        (folder / "plugin.py").write_text(PLUGIN)
        (folder / "random.py").write_text("raise SystemExit('shadowed')")
        others = psutil.Process().children()
        self.launcher = Launcher(folder, folder / "template.log")
        self.close = self.launcher.close
        (self.template,) = set(psutil.Process().children()) - set(others)

    def run(self, code):
        plugins = [self.folder / "plugin.py"]
        stage = Registry(plugins).lookup("stage", "script")(code=dedent(code))
        self.last = self.folder / str(next(self._numbers))
        request = Request(plugins=plugins, job=self._bench.job(stage, "any"))
        finished = self.launcher.launch(request, Resources(), self.last, self.last / "log.txt", lambda event: None)
        return [json.loads(note) for note in finished.outcome.notes]


@pytest.fixture(scope="module")
def scripts(tmp_path_factory, bench):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "2")
        started = Scripts(tmp_path_factory.mktemp("scripts"), bench)
    with closing(started):
        yield started


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_workers_share_neither_state_nor_random_numbers(scripts):
    code = "tell(FORKED); tell(hasattr(torch, 'mark')); tell(FIRST_DRAWS); torch.mark = 1"
    first, second = scripts.run(code), scripts.run(code)
    assert first[:2] == second[:2] == [True, False]
    assert not set(first[2]) & set(second[2])


def test_a_worker_has_its_defaults_folder_and_log_and_no_services(scripts):
    environment, folder, modules = scripts.run("""
        tell(dict(os.environ)); tell(os.getcwd()); tell(list(sys.modules))
        print("out"); print("err", file=sys.stderr); os.system("echo child")
    """)
    assert environment.items() >= WORKER_DEFAULTS.items()
    assert "PYTORCH_NVML_BASED_CUDA_CHECK" not in environment
    assert folder == str(scripts.folder)
    assert not {"prefect", "mlflow"} & set(modules)
    assert (scripts.last / "log.txt").read_text().split() == ["out", "err", "child"]


def test_a_worker_can_use_threads_and_children_of_its_own(scripts):
    assert scripts.run("""
        import multiprocessing
        tell([torch.get_num_threads(), (torch.ones(512, 512) @ torch.ones(512, 512)).mean().item()])
        tell(subprocess.call("exit 3", shell=True))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            tell(pool.apply(abs, [-1]))
    """) == [[2, 512], 3, 1]


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("os.kill(os.getpid(), 9)", "signal 9. It may have run out of memory"),
        ("os.kill(os.getpid(), 11)", "signal 11"),
        ("sys.exit(3)", "status 3"),
        ("1 / 0", "ZeroDivisionError"),
        ("os.kill(os.getppid(), 9); os.system('sleep 600')", "parent process was killed"),
    ],
)
def test_a_worker_that_dies_is_reported_and_takes_its_children_along(scripts, ending, reason):
    with pytest.raises(StageError, match=reason):
        scripts.run(f"print(subprocess.Popen(['sleep', '600']).pid); {ending}")
    wait_for(lambda: has_ended(int((scripts.last / "log.txt").read_text().split()[0])), seconds=10)
    assert scripts.run("tell(FORKED)") == [True]


def test_a_request_runs_by_itself(scripts, tmp_path):
    scripts.run("tell(FORKED)")
    shutil.copy(scripts.last / "request.json", tmp_path)
    subprocess.run([sys.executable, "-m", "pawl.worker", tmp_path], stdin=subprocess.DEVNULL, check=True)
    assert json.loads((tmp_path / "events.jsonl").read_text())["outcome"]["notes"] == ["false"]


def test_a_killed_template_costs_no_job_and_is_replaced(tmp_path, bench):
    with closing(Scripts(tmp_path, bench)) as scripts:
        with pytest.raises(StageError, match="status 3"):
            scripts.run(f"os.kill({scripts.template.pid}, 9); os.system('sleep 0.3'); os._exit(3)")
        assert scripts.run("tell(FORKED)") + scripts.run("tell(FORKED)") == [False, True]


def test_a_template_in_which_cuda_has_started_forks_nothing(tmp_path, bench, monkeypatch, caplog):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        dedent("""
            import ctypes
            real = ctypes.CDLL.__init__
            def load(self, name, *others, **options):
                if name != "libcuda.so.1":
                    return real(self, name, *others, **options)
                self.cuDeviceGetCount = lambda count: 0
            ctypes.CDLL.__init__ = load
        """)
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    with closing(Scripts(tmp_path, bench)) as scripts:
        assert scripts.run("tell(FORKED)") == [False]
    assert "template.log" in caplog.text
    assert "An import started CUDA" in (tmp_path / "template.log").read_text()

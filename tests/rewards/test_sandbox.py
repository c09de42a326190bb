"""The limits of the sandbox, and what it keeps out of reach."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import pawl
import pawl_plugins
from pawl import InputError, Reply
from pawl_plugins.rewards.code import Code, sandbox
from pawl_plugins.rewards.code.inside.confinement import MAX_THREADS, Limits
from pawl_plugins.rewards.code.suites import read_suite
from solutions import ADD, SUMS, needs_sandbox, status
from waiting import wait_for

pytestmark = needs_sandbox


@pytest.mark.parametrize(
    "stall",
    [
        "while True: pass",
        "import signal\nsignal.signal(signal.SIGPROF, signal.SIG_IGN)\nwhile True: pass",
        "import time\ntime.sleep(60)",
    ],
)
def test_a_solution_that_does_not_end_times_out(stall):
    assert status(SUMS, ADD + stall, timeout=0.3) == "timed_out"


def test_queueing_for_a_core_does_not_count_against_the_time_limit():
    limits = Limits(0.5, 2**30, 2**20, 2**20)
    job = sandbox.Job((ADD + "import time\nwhile time.process_time() < 0.25: pass",), read_suite(SUMS, None), limits)
    one_core = {min(os.sched_getaffinity(0))}
    with ThreadPoolExecutor(5, initializer=os.sched_setaffinity, initargs=(0, one_core)) as pool:
        assert [each.status for each in pool.map(sandbox.run, [job] * 5)] == ["correct"] * 5


# Each stops by itself at a harmless size, with a right answer, if its limit fails.
HOGS = {
    "memory": "x = bytearray(300 * 2**20)",
    "shared memory": "import mmap\nx = mmap.mmap(-1, 300 * 2**20)",
    "memory file": "import os\nos.memfd_create('x')",
    "scratch": "import pathlib\nfor n in range(8): pathlib.Path(str(n)).write_bytes(bytes(2**19))",
    "files": "import os, time\nfor n in range(11_000): os.mkdir(str(n))\ntime.sleep(5)",
    "output": "for _ in range(4): print('x' * 2**19)",
    "processes": "import os\nos.fork() or os._exit(0)",
    "threads": "import _thread, time\n_thread.stack_size(2**16)\n"
    f"for _ in range({MAX_THREADS + 1}): _thread.start_new_thread(time.sleep, (9,))",
}
MODEST = "import threading\nx = bytearray(2**25)\nthreading.Thread(target=open('x', 'w').write, args=['x']).start()"
SMALL = {"memory_mb": 200, "scratch_mb": 2, "output_mb": 1}


def test_each_limit_holds():
    solutions = {"modest": MODEST, **HOGS}
    grades = Code(**SMALL).grade([Reply(SUMS, ADD + each) for each in solutions.values()])
    statuses = {name: each.status for name, each in zip(solutions, grades, strict=True)}
    assert statuses == {"modest": "correct", **dict.fromkeys(HOGS, "wrong")}


GRADER = """
import json, sys
from pawl import Reply
from pawl_plugins.rewards.code import Code
print(Code().obstacles(None), file=sys.stderr)
row, completions, options = json.loads(sys.argv[1])
print(json.dumps([each.status for each in Code(**options).grade([Reply(row, each) for each in completions])]))
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run without privileges")
def test_each_limit_holds_without_privileges():
    # The interpreter may lie in root's home, so the grader gets a view of the machine in which the way there is open.
    needed = [sys.base_prefix, sys.prefix, *(Path(package.__file__).parent for package in (pawl, pawl_plugins))]
    view = ["bwrap", "--die-with-parent", "--dev", "/dev", "--bind", "/proc", "/proc", "--dir", "/tmp"]
    for path in map(Path, ["/usr", "/etc", "/bin", "/lib", "/lib64", *needed]):
        view += ["--dir", path.parent, "--ro-bind-try", path, path]
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    task = json.dumps([SUMS, [ADD + each for each in (MODEST, *HOGS.values())], SMALL])
    printed = subprocess.check_output([*view, *nobody, sys.executable, "-c", GRADER, task])
    assert json.loads(printed) == ["correct"] + ["wrong"] * len(HOGS)


def test_there_is_no_network():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert status(SUMS, f"{ADD}import socket\nsocket.create_connection({listener.getsockname()})") == "wrong"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_the_users_files_and_environment_are_out_of_reach(tmp_path, monkeypatch):
    (tmp_path / "private").write_text("x")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRIVATE", "x")
    look = "import os\ndef seen(path): return os.path.exists(path) or 'PRIVATE' in os.environ"
    paths = ["private", str(tmp_path / "private"), __file__, pytest.__file__]
    assert status({"tests": f"assert seen('/scratch') and not any(map(seen, {paths}))"}, look) == "correct"


def test_only_the_scratch_folder_can_be_written_and_it_is_not_kept(tmp_path):
    writable = """
import os, sys
def writable():
    folders = ['/', '/dev', '/pawl/inside', '/scratch', '/usr/lib', *sys.path]
    return {each for each in folders if os.path.isdir(each) and not os.statvfs(each).f_flag & os.ST_RDONLY}
"""
    assert status({"tests": "assert writable() == {'/scratch'}"}, writable) == "correct"
    assert status(SUMS, f"{ADD}open({str(tmp_path / 'made')!r}, 'w')") == "wrong"
    assert not list(tmp_path.iterdir())
    assert [status(SUMS, f"{ADD}open('made', 'x')") for _ in range(2)] == ["correct"] * 2


def sandbox_under(process):
    """bwrap, the warden, the solution and the tests, once all four are running."""
    return processes if len(processes := process.children(recursive=True)) == 4 else None


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def start_sleeping_grader():
    task = json.dumps([SUMS, ["import time\ntime.sleep(90)"], {"timeout": 90}])
    grader = psutil.Popen([sys.executable, "-c", GRADER, task], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    grader.stderr.readline()  # The trial sandbox has come and gone.
    return grader, wait_for(lambda: sandbox_under(grader))


def test_nothing_outlives_a_killed_grader():
    grader, processes = start_sleeping_grader()
    with grader:
        grader.kill()
    wait_for(lambda: not any(map(is_alive, processes)))


def test_a_sandbox_that_dies_gives_no_score():
    grader, (bwrap, *_) = start_sleeping_grader()
    with grader:
        bwrap.kill()
        assert json.loads(grader.stdout.read()) == ["crashed"]


def test_without_bubblewrap_it_refuses(tmp_path, monkeypatch):
    assert Code().obstacles(tmp_path) == []
    monkeypatch.setenv("PATH", str(tmp_path))
    (obstacle,) = Code().obstacles(tmp_path)
    assert "apt-get install bubblewrap" in obstacle
    with pytest.raises(InputError, match="apt-get install bubblewrap"):
        Code().score([SUMS], [ADD])


def test_without_user_namespaces_it_names_the_cause():
    forbidding = ["bwrap", "--unshare-user", "--disable-userns", "--uid", "1000", "--dev-bind", "/", "/"]
    task = json.dumps([SUMS, [ADD], {}])
    ended = subprocess.run([*forbidding, sys.executable, "-c", GRADER, task], capture_output=True, text=True)
    assert "InputError" in ended.stderr
    assert "Allow user namespaces" in ended.stderr

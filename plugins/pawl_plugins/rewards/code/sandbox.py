"""Starts one bubblewrap sandbox for one solution, and reads its verdict."""

import marshal
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from pawl import Grade
from pawl_plugins.rewards.code.inside.confinement import Limits
from pawl_plugins.rewards.code.suites import Suite, read_suite

_INSTALL = "On Debian or Ubuntu: sudo apt-get install bubblewrap libseccomp2."
_NAMESPACES = (
    "This machine or container forbids new namespaces. Allow user namespaces (sysctl user.max_user_namespaces, "
    "kernel.unprivileged_userns_clone, kernel.apparmor_restrict_unprivileged_userns); root needs CAP_SYS_ADMIN."
)
_ENVIRONMENT = {
    "PYTHONPATH": "/pawl:/libraries",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "MALLOC_ARENA_MAX": "1",
}
_SYSTEM_FILES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/share/zoneinfo", "/etc/ld.so.cache")
_FIRST_GUEST_UID = 2**31 - 2**23
_TICK_SECONDS = 0.1


class Job(NamedTuple):
    sources: tuple[str, ...]
    suite: Suite
    limits: Limits
    libraries: Path | None = None


def obstacle() -> str | None:
    """Why no sandbox can start here, with the next move."""
    if sys.platform != "linux" or not (bwrap := shutil.which("bwrap")):
        return f"The code reward needs Linux and bubblewrap, and found no `bwrap`. {_INSTALL}"
    try:
        _try_out(bwrap)
    except OSError as error:
        advice = _NAMESPACES if any(word in str(error) for word in ("namespace", "uid map", "permitted")) else _INSTALL
        return f"The code reward cannot start a sandbox ({error}). It needs bubblewrap 0.8 or later. {advice}"
    return None


@cache
def _try_out(bwrap: str) -> None:
    """Only success is remembered."""
    suite = read_suite({"tests": "assert root(4) == 2"}, None)
    grade = run(Job(("from cmath import sqrt as root",), suite, Limits(10, 2**30, 2**20, 2**20)))
    if grade.status != "correct":
        raise OSError(grade.reason)


def run(job: Job) -> Grade:
    try:
        with os.fdopen(os.memfd_create("orders"), "w+b") as orders:
            _write_orders(job, orders)
            with subprocess.Popen(
                _command(job.limits, job.libraries),
                stdin=orders,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=_ENVIRONMENT,
            ) as process:
                try:
                    return _await_grade(process, job.limits.seconds)
                finally:
                    process.kill()
    except OSError as error:
        return Grade(None, "crashed", f"the sandbox failed: {error}")


def _write_orders(job: Job, orders: IO[bytes]) -> None:
    """In the order of `warden`'s reading, which takes no secret before the solution's process has split off."""
    suite = job.suite
    marshal.dump((job.sources, tuple(job.limits), _guest_uid(), len(suite.cases)), orders)
    for text in (text for case in suite.cases for text in case):
        marshal.dump(text.encode(errors="replace"), orders)
    marshal.dump((suite.program, suite.modules, suite.names), orders)
    orders.seek(0)


def _guest_uid() -> int | None:
    """The limit on threads does not bind real root, and is counted by user: so root lends each sandbox its own."""
    is_real_root = os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split() == ["0", "0", "4294967295"]
    return _FIRST_GUEST_UID + threading.get_native_id() if is_real_root else None


def _command(limits: Limits, libraries: Path | None) -> list[str]:
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    rights = "--cap-add CAP_SETUID --cap-add CAP_SETGID --cap-add CAP_KILL" if _guest_uid() else "--unshare-user"
    return [
        shutil.which("bwrap") or "bwrap",
        *f"--unshare-pid --unshare-net --unshare-ipc --unshare-uts --hostname sandbox --cap-drop ALL {rights}".split(),
        *("--as-pid-1", "--die-with-parent", "--new-session"),
        *("--perms", "0777", "--size", str(limits.scratch), "--tmpfs", "/scratch", "--chdir", "/scratch"),
        *("--setenv", "TMPDIR", "/scratch", "--setenv", "HOME", "/scratch"),
        *_python_mounts(python),
        *(("--ro-bind", str(libraries.resolve()), "/libraries") if libraries else ()),
        *("--ro-bind", str(Path(__file__).with_name("inside")), "/pawl/inside", "--remount-ro", "/"),
        *(python, "-SPBc", "from inside.warden import main; main()"),
    ]


@cache
def _python_mounts(python: str) -> list[str]:
    """The interpreter behind any venv, with its libraries and without its packages."""
    prefix = os.path.realpath(sys.base_prefix)
    libraries = [f"{prefix}/{folder}" for folder in {"lib", sys.platlibdir}]
    mounts = []
    for path in dict.fromkeys([*_SYSTEM_FILES, *libraries, python]):
        # Folders that bwrap makes on the way to a bind would be closed to root's guests.
        mounts += ["--dir", str(Path(path).parent), "--ro-bind-try", path, path]
    if os.path.isdir(packages := sysconfig.get_path("purelib", vars={"base": prefix})):
        mounts += ["--tmpfs", packages, "--remount-ro", packages]
    for device in ("/dev/null", "/dev/urandom"):
        mounts += ["--dir", "/dev", "--dev-bind", device, device]
    return mounts


def _await_grade(process: subprocess.Popen[bytes], patience: float) -> Grade:
    """The kernel limits CPU time. This limits sleep, and so leaves out the time spent queueing for a core."""
    asleep, before = 0.0, None
    while asleep <= patience:
        with suppress(subprocess.TimeoutExpired):
            return _grade(*process.communicate(timeout=_TICK_SECONDS))
        now = _cpu_time_if_asleep(process.pid)
        asleep += _TICK_SECONDS if now is not None and now == before else 0
        before = now
    return Grade(0.0, "timed_out", "the solution slept or waited past its time limit")


def _cpu_time_if_asleep(pid: int) -> float | None:
    with suppress(psutil.NoSuchProcess):
        processes = psutil.Process(pid).children(recursive=True)
        threads = [thread for process in processes for thread in process.threads()]
        states = {psutil.Process(thread.id).status() for thread in threads}
        if not states & {psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP}:
            return sum(thread.user_time + thread.system_time for thread in threads)
    return None


def _grade(report: bytes, errors: bytes) -> Grade:
    """The first verdict stands. The solution never holds either stream."""
    status, _, reason = report.decode().strip().partition("\n")[0].partition(" ")
    match status:
        case "correct":
            return Grade(1.0, status)
        case "wrong" | "timed_out":
            return Grade(0.0, status, reason)
        case "bad_gold":
            return Grade(None, status, reason)
    reason = reason or errors.decode(errors="replace").strip().rpartition("\n")[2] or "it gave no verdict"
    return Grade(None, "crashed", f"the sandbox failed: {reason}")

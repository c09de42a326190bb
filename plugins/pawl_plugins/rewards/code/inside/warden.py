"""Process 1 of the sandbox: it runs neither the solution nor the tests, and when it ends, all else is killed."""

import marshal
import os
import signal
import site
import sys
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO, FileIO
from itertools import zip_longest
from types import ModuleType
from typing import Any, NoReturn

from .checking import SOLUTION, SolutionPeer, Verdict, check
from .confinement import MAX_OPEN_FILES, Confinement, Limits
from .remote import Peer

_ORDERS, _REPORT = 0, 1
_MAX_SCRATCH_FILES = 10_000


def main() -> None:
    os.write(_REPORT, b"\n")  # Fails if the grader died before bwrap could tie our life to it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 gets only the signals that it handles.
    signal.signal(signal.SIGALRM, _count_files)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    sys.set_int_max_str_digits(0)
    site.setquit()
    sources, limits, uid, cases = _next_order()
    confinement = Confinement(Limits(*limits), uid)
    _conclude(_REPORT, _run_cases(sources, confinement, cases) if cases else _run_tests(sources, confinement))


def _next_order() -> Any:
    """Unbuffered, so that a process forked now holds nothing of what comes next."""
    return marshal.load(FileIO(_ORDERS, closefd=False))


def _conclude(report: int, verdict: Verdict) -> NoReturn:
    os.write(report, f"{' '.join(verdict)}\n".encode())
    os._exit(0)


def _count_files(*_: object) -> None:
    """An empty file costs the kernel memory, and takes nothing from the scratch folder's size."""
    scratch = os.statvfs(".")
    if scratch.f_files - scratch.f_ffree > _MAX_SCRATCH_FILES:
        _conclude(_REPORT, ("wrong", "the solution made too many files"))


def _run_cases(sources: Sequence[str], confinement: Confinement, cases: int) -> Verdict:
    for number in range(1, cases + 1):
        given, printed = os.memfd_create("input"), os.memfd_create("output")
        os.pwrite(given, _next_order(), 0)
        solution = _fork(confinement, lambda: _load(sources, "__main__"), given, printed)
        if failure := _failure(solution, confinement.limits):
            return failure
        if not _same_lines(os.pread(printed, os.fstat(printed).st_size, 0), _next_order()):
            return "wrong", f"case {number} of {cases} got another output"
        os.close(given)
        os.close(printed)
    return "correct", ""


def _same_lines(printed: bytes, expected: bytes) -> bool:
    pairs = zip_longest(BytesIO(printed.strip()), BytesIO(expected.strip()), fillvalue=b"")
    return all(ours.rstrip() == theirs.rstrip() for ours, theirs in pairs)


def _run_tests(sources: Sequence[str], confinement: Confinement) -> Verdict:
    null, printed = os.open(os.devnull, os.O_RDWR), os.memfd_create("output")
    (solution_in, tests_out), (tests_in, solution_out) = os.pipe(), os.pipe()

    def solve(inbox: int, outbox: int) -> None:
        Peer(inbox, outbox).serve(_load(sources, SOLUTION))

    def test(inbox: int, outbox: int, printed: int, report: int) -> None:
        check(program, modules, names, SolutionPeer(inbox, outbox, printed), partial(_conclude, report))

    solution = _fork(confinement, solve, null, printed, solution_in, solution_out)
    program, modules, names = _next_order()
    tests = _fork(confinement, test, null, null, tests_in, tests_out, printed, _REPORT)
    for end in (solution_in, solution_out, tests_in, tests_out):
        os.close(end)
    # These verdicts count only if the tests have given none.
    failure = _failure(tests, confinement.limits)
    os.kill(solution, signal.SIGKILL)
    return failure or _failure(solution, confinement.limits) or ("wrong", "the solution exited before the tests ended")


def _load(sources: Sequence[str], name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    for source in sources:
        exec(source, vars(module))
    return module


def _fork(confinement: Confinement, work: Callable[..., object], stdin: int, stdout: int, *others: int) -> int:
    """Start a confined process that holds only these files. `work` is given `others`, renumbered."""
    if pid := os.fork():
        return pid
    try:
        confinement.enter()
    except (OSError, ValueError) as error:
        _conclude(_REPORT, ("crashed", f"its limits could not be set: {error}"))
    files = [os.dup(file) for file in (stdin, stdout, os.open(os.devnull, os.O_WRONLY), *others)]
    for number, file in enumerate(files):
        os.dup2(file, number)
    os.closerange(len(files), MAX_OPEN_FILES)
    work(*range(3, len(files)))
    sys.exit()  # As a script does, this waits for threads and flushes the output.


def _failure(pid: int, limits: Limits) -> Verdict | None:
    _, status, usage = os.wait4(pid, 0)
    code = os.waitstatus_to_exitcode(status)
    if code == -signal.SIGPROF or usage.ru_utime + usage.ru_stime > limits.seconds:
        return "timed_out", f"the solution took over {limits.seconds:g} s of CPU time"
    if code == -signal.SIGXFSZ:
        return "wrong", "the solution wrote more than its limit"
    return ("wrong", f"the solution ended with status {code}") if code else None

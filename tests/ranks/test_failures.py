"""Whatever one rank meets, the job ends with its cause and leaves no rank behind."""

import errno
import subprocess
import sys

import psutil
import pytest

from pawl.errors import StageError, WorkerKilledError
from pawl.worker.jobs import Request
from pawl.worker.resources import Placement
from waiting import wait_for


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("ending", "kind", "reason"),
    [
        ("1 / 0", StageError, "ZeroDivisionError"),
        ("os.kill(os.getpid(), 9)", WorkerKilledError, "signal 9"),
        ("os._exit(7)", StageError, "status 7"),
        (f"raise OSError({errno.ENOSPC}, os.strerror({errno.ENOSPC}))", OSError, "No space"),
    ],
)
def test_the_cause_is_reported_and_not_the_lost_contact(gang, rank, ending, kind, reason):
    code = "Path(f'{ranks.rank()}.pid').write_text(str(os.getpid())); ranks.gather(0)\n"
    code += f"if ranks.rank() == {rank}: {ending}\nranks.gather(0)"
    with pytest.raises(kind, match=reason) as raised:
        gang.run(gang.job({"uses": "script", "code": code}, "any"), 2)
    assert type(raised.value) is kind
    pids = {int(path.read_text()) for path in gang.folder.glob("*.pid")}
    wait_for(lambda: all(each.status() == "zombie" for each in psutil.process_iter() if each.pid in pids), 10)


def test_ranks_end_with_the_process_that_started_them(gang):
    code = "if ranks.rank(): os.kill(os.getppid(), 9)\nos.system('sleep 600')"
    request = Request(
        plugins=gang.plugins,
        placement=Placement(folder=gang.folder, ranks_per_node=2),
        job=gang.job({"uses": "script", "code": code}, "any"),
    )
    (folder := gang.folder / "by-hand").mkdir()
    (folder / "request.json").write_text(request.model_dump_json())
    # The pipe ends only when no process has it open.
    ended = subprocess.run(
        [sys.executable, "-m", "pawl.worker", folder], stdin=subprocess.DEVNULL, capture_output=True, timeout=120
    )
    assert ended.returncode == -9


def test_ranks_of_one_machine_listen_on_loopback(gang):
    code = "import psutil; ctx.note(' '.join({each.laddr.ip for each in psutil.Process().net_connections()}))"
    assert gang.run(gang.job({"uses": "script", "code": code}, "any"), 2).notes == ["127.0.0.1"]

"""The process that compares answers symbolically: its time limit, its death and its end."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from pawl import Reply, Tally, grading
from pawl_plugins.rewards import algebra
from pawl_plugins.rewards.math import Math
from waiting import wait_for

TOWER = r"\boxed{9^{9^{9^{9^{9}}}}}"
RIGHT = (r"2\sqrt{2}", r"\boxed{\sqrt{8}}")


def replies(*pairs):
    return [Reply({"answer": gold}, completion) for gold, completion in pairs]


def children():
    return set(psutil.Process().children(recursive=True))


def test_a_thread_survives_a_timeout_and_leaves_no_process():
    before = children()
    with ThreadPoolExecutor(1) as pool:
        batch = replies(RIGHT, ("18", TOWER), ("x+1", r"\boxed{1+x}"))
        with grading(Math(timeout=1.5)) as started:
            grades = pool.submit(started, batch).result()
    assert [each.score for each in grades] == [1, None, 1]
    assert str(Tally().add(grades)) == (
        "2 correct, 1 timed out; 1 got no score, the first because the algebra took over 1.5 s"
    )
    assert children() <= before


def test_one_process_serves_every_batch_and_outlives_the_thread_that_needed_it():
    before = children()
    with grading(Math()) as started:
        assert children() <= before
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(started, replies(RIGHT)).result()[0].score == 1
        (process,) = children() - before
        assert started(replies(("x+1", r"\boxed{1+x}")))[0].score == 1
        assert children() - before == {process}
    assert children() <= before


def test_a_death_costs_only_the_answer_at_hand():
    before = children()
    with ThreadPoolExecutor(1) as pool, grading(Math(timeout=300)) as started:
        started(replies(RIGHT))
        (process,) = children() - before
        idle = process.cpu_times().user
        grades = pool.submit(started, replies(("18", TOWER), ("x+1", r"\boxed{1+x}")))
        wait_for(lambda: process.cpu_times().user > idle + 0.1)
        process.kill()
        assert [each.status for each in grades.result()] == ["crashed", "correct"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the work runs on to its time limit")
def test_the_work_ends_when_its_parent_is_killed():
    script = f"from {Math.__module__} import Math; Math(timeout=300).score([{{'answer': '1'}}], [{TOWER!r}])"

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    with psutil.Popen([sys.executable, "-c", script]) as parent:
        try:
            (child,) = wait_for(lambda: [each for each in parent.children() if each.cpu_times().user > 2])
        finally:
            parent.kill()
    try:
        wait_for(has_ended)
    finally:
        with suppress(psutil.NoSuchProcess):
            child.kill()


def test_a_grader_that_cannot_start_is_tried_once_and_says_why(monkeypatch, tmp_path):
    script = f"open({str(tmp_path / 'starts')!r}, 'a').write('x'); raise ImportError('no parser')"
    monkeypatch.setattr(algebra, "_COMMAND", [sys.executable, "-c", script])
    with grading(Math()) as started:
        grades = started(replies(("x+1", "1+x"), ("18", "18"), ("x+2", "2+x")))
    assert [each.status for each in grades] == ["crashed", "correct", "crashed"]
    assert "no parser" in grades[2].reason
    assert (tmp_path / "starts").read_text() == "x"


def test_importing_loads_no_algebra():
    script = f"import sys, {Math.__module__}; assert not {{'sympy', 'math_verify'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

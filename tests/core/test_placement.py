"""`resources` in the pipeline file, and the lending of a machine's GPUs."""

import multiprocessing
import time
from pathlib import Path

import pytest

from pawl import InputError
from pawl.config.plan import load_plan
from pawl.run.sites import Site
from pawl.worker.events import Detected
from pawl.worker.gpus import lease
from pawl.worker.resources import Resources
from pawl.worker.setup import Platform
from waiting import wait_for

GPUS = {"uuid-a": "0", "uuid-b": "1", "uuid-c": "2"}
SPAWNING = multiprocessing.get_context("spawn")


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    monkeypatch.setenv("PAWL_GPU_LOCKS", str(tmp_path / "locks"))


def plan(resources, own=None):
    stage = {"uses": "sft", "data": "rows"} | ({"resources": own} if own else {})
    return load_plan(
        {"name": "a", "model": "m/m", "data": {"rows": "r.jsonl"}, "resources": resources, "stages": [stage]}
    )


def test_a_stages_resources_are_laid_over_the_pipelines():
    pipeline = plan({"executor": "ray", "gpus": 8}, {"nodes": 4}).pipeline
    assert [(each.executor, each.ranks) for each in pipeline.sites] == [("ray", 8), ("ray", 32)]


@pytest.mark.parametrize(
    ("resources", "own", "message"),
    [
        ({"nodes": 2}, None, "resources: several `nodes` need"),
        ({"gpus": 2}, {"processes": 2}, r"stages\[0\].resources: `processes` is for CPUs"),
        ({"executor": "ray"}, None, "how many `gpus`"),
        ({"executor": "ray", "gpus": 1, "launcher": ["srun"]}, None, "Ray starts its own"),
        ({"cpus": 4}, None, "only Ray reserves"),
        ({"gpu": 1}, None, "Closest: gpus"),
    ],
)
def test_resources_that_cannot_work_are_refused(resources, own, message):
    with pytest.raises(InputError, match=message):
        plan(resources, own)


def test_a_job_sees_only_the_gpus_that_it_holds():
    platform = Platform(device="cuda", precision="bf16")
    found = Detected(platform=platform, gpus=GPUS, sampler={}, packages={}, code="")
    with (
        Site(Resources(), found).reserved(True, Path(), pytest.fail) as (_, first),
        Site(Resources(gpus=2), found).reserved(True, Path(), pytest.fail) as (_, second),
        Site(Resources(gpus=0)).reserved(True, Path(), pytest.fail) as (_, third),
    ):
        seen = [(each.visible_gpus, each.ranks_per_node) for each in (first, second, third)]
    assert seen == [("0", 1), ("1,2", 2), ("", 1)]


def test_a_gpu_is_known_by_its_uuid_and_comes_back_when_its_holder_is_killed():
    holder = multiprocessing.get_context("fork").Process(target=hold, args=[ready := SPAWNING.Event()])
    holder.start()
    wait_for(ready.is_set)
    with lease({"uuid-a": "5"}, 1, on_wait=holder.kill) as names:
        holder.join()
        assert (names, holder.exitcode) == (["5"], -9)


def hold(ready):
    with lease(GPUS, 1, print):
        ready.set()
        time.sleep(60)


def test_runs_that_want_most_gpus_neither_share_nor_deadlock(tmp_path):
    def use(count):
        for _ in range(3):
            with lease(GPUS, count, lambda: None) as names:
                for name in names:
                    (tmp_path / name).touch(exist_ok=False)
                time.sleep(0.02)
                for name in names:
                    (tmp_path / name).unlink()

    users = [multiprocessing.get_context("fork").Process(target=use, args=[count]) for count in (2, 2, 1, 3)]
    for user in users:
        user.start()
    for user in users:
        user.join(60)
    assert [user.exitcode for user in users] == [0] * 4

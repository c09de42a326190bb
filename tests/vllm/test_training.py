"""Stages and the `pawl` command on a real engine."""

import json
from dataclasses import replace

import pytest

import tiny
from pawl import StageError
from pawl.worker.execute import execute
from pawl_plugins.vllm_sampler import installed_version
from pawl_plugins.vllm_sampler.generator import VllmGenerator
from pawl_plugins.vllm_sampler.remote import RemoteEngine
from project import Project
from resuming import Trial

ROWS = tiny.copy_rows("abcdefgh")
SHARED = {"data": "rows", "reward": "exact", "max_tokens": 4}
RLVR = {"uses": "rlvr", **SHARED, "lr": 3e-4, "steps": 25, "batch_size": 8}
SAMPLED = {"uses": "accuracy", "reward": "exact", "max_tokens": 4, "samples": 32}


@pytest.fixture
def run(bench, unsure):
    def run(sampler, stage):
        job = bench.job(stage, unsure, rows=ROWS)
        job = job.model_copy(update={"setup": job.setup.model_copy(update={"sampler": sampler})})
        return execute(job, lambda event: None).outcome

    return run


@pytest.mark.parametrize(
    ("sampler", "options"), [("local", {"lora": {}, "lr": 1e-3}), ("served", {})], indirect=["sampler"]
)
def test_reward_rises(bench, unsure, run, sampler, options):
    outcome = run(sampler, RLVR | options)
    assert bench.value(SAMPLED, unsure, ROWS) < 0.45 < 0.8 < bench.value(SAMPLED, outcome.checkpoint, ROWS)
    assert max(figures.get("sampler_gap", 0) for _, figures in outcome.curves) < 1e-3


def test_reward_rises_while_vllm_samples_ahead(bench, unsure, run, sampler):
    outcome = run(sampler, RLVR | {"method": "dapo", "max_staleness": 3, "steps": 20, "exploration": {"rounds": 2}})
    assert {figures["staleness"] for _, figures in outcome.curves} == {0, 1, 2, 3}
    assert bench.value(SAMPLED, outcome.checkpoint, ROWS) > 0.8


def test_a_resumed_stage_ends_as_an_unbroken_one(tmp_path, bench, unsure, local):
    trial = Trial.of(tmp_path, bench.path(unsure), RLVR | {"steps": 6}, ROWS, sampler=local)
    assert trial.unbroken().checkpoint == trial.broken_at(3).checkpoint
    assert trial.notices == ["Resumed after step 2."]


def test_distill_runs_with_its_top_p_and_top_k(run, local):
    assert run(local, {"uses": "distill", **SHARED, "steps": 3, "batch_size": 8, "group_size": 4}).checkpoint


def test_a_server_that_drops_an_update_fails_the_stage(run, served, monkeypatch):
    load, stamps = RemoteEngine.load, []

    def three_times_only(engine, weights):
        stamps.extend([load(engine, weights)] if len(stamps) < 3 else [])
        return stamps[-1]

    monkeypatch.setattr(RemoteEngine, "load", three_times_only)
    with pytest.raises(StageError, match="The sampler runs stale weights: "):
        run(served, RLVR | {"lr": 1e-6, "steps": 8})


def test_the_importance_weight_follows_vllms_log_probs_up_to_the_cap(run, local, monkeypatch):
    sample = VllmGenerator.sample

    def gradient(shift, cap):
        def shifted(*arguments):
            for index, group in sample(*arguments):
                yield index, [replace(each, log_probs=[value - shift for value in each.log_probs]) for each in group]

        monkeypatch.setattr(VllmGenerator, "sample", shifted)
        return run(local, RLVR | {"steps": 1, "loss": {"sampler_cap": cap}}).curves[0][1]["grad_norm"]

    plain = gradient(0, 2)
    assert [gradient(0.015, cap) / plain for cap in (2, 1.005)] == pytest.approx([1.0151, 1.005], abs=1e-3)


def test_pawl_run_trains_in_bf16(tmp_path, bench, unsure, local):
    tiny.write_rows(tmp_path / "rows.jsonl", ROWS)
    pipeline = {"precision": "bf16", "sampler": local.model_dump(), "data": {"rows": "rows.jsonl"}, "stages": [RLVR]}
    result = Project(tmp_path, bench.path(unsure)).run(pipeline)
    assert bench.value(SAMPLED, bench.store(tmp_path / result["checkpoint"]["path"]), ROWS) > 0.8
    (request,) = tmp_path.glob(".pawl/**/*-stage/request.json")
    assert json.loads(request.read_text())["job"]["setup"]["sampler"]["version"] == installed_version()

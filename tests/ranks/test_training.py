"""Several gloo ranks do what one does."""

import json

import pytest
import torch

import tiny
from pawl import Metric, StageError
from pawl.worker.events import Notice, StepMetrics
from pawl.worker.jobs import MeasureJob
from resuming import Break, timeless

ROWS = [{"prompt": f"say {'ab' * n}", "response": "xyz"[: n % 3 + 1] * (n + 1), "answer": "x"} for n in range(9)]
SAMPLING = {"data": "rows", "reward": "reward.py:score", "max_tokens": 4}
STAGES = {
    "sft": {"uses": "sft", "data": "rows", "eval_every": 3, "eval_metric": {"uses": "loss", "data": "rows"}},
    "lora": {"uses": "sft", "data": "rows", "lora": {"rank": 3}},
    "rlvr": {"uses": "rlvr", "group_size": 4, "updates": 2, "loss": {"kl": 0.1}} | SAMPLING,
    "distill": {"uses": "distill", "correct_only": False, "teacher": {"prompt": "$solution $prompt"}} | SAMPLING,
    "srpo": {"uses": "rlvr", "method": "srpo", "group_size": 4, "anchor": "elastic_reset", "max_staleness": 3}
    | SAMPLING,
    "cscr": {"uses": "rlvr", "method": "cscr", "group_size": 4, "loss": "ewma", "lora": {"rank": 3}} | SAMPLING,
    "drpo": {"uses": "rlvr", "method": "drpo", "group_size": 4, "exploration": "refill"} | SAMPLING,
}
TRAINING = {"lr": 1e-3, "steps": 7, "batch_size": 3}


@pytest.mark.parametrize(
    ("architecture", "ranks", "precision", "rows", "options"),
    [
        ("llama", 2, "fp32", 9, {"micro_batch_tokens": 40}),
        ("llama", 3, "fp32", 1, {}),
        ("qwen3", 2, "fp32", 9, {"kl": True, "activation_tokens": 1}),
        ("gpt2", 2, "fp32", 2, {"lora": {"rank": 3}, "activation_tokens": 13}),
        ("llama", 2, "fp32", 9, {"lora": {"rank": 3}}),
        ("lfm2", 2, "fp32", 9, {"micro_batch_tokens": 60}),
        ("qwen3_moe", 2, "fp32", 9, {}),
        ("gpt2", 2, "bf16", 9, {}),
        ("llama", 2, "bf16", 9, {"lora": {"rank": 3}}),
    ],
)
def test_ranks_give_one_ranks_gradients(gang, model_folder, architecture, ranks, precision, rows, options):
    base = gang.bench.store(model_folder(architecture))
    job = gang.job({"uses": "gradients", "data": "rows"} | options, base, precision, rows=ROWS[:rows])
    alone, together = gang.run(job, 1), gang.run(job, ranks)
    expected, found = (torch.load(gang.artifact(each, "gradients") / "all.pt") for each in (alone, together))
    largest = max(float(each.abs().max()) for each in expected.values())
    tolerance = 1e-5 if precision == "fp32" else 0.03
    assert largest > 1e-3
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * largest)
    assert together.figures == pytest.approx(alone.figures | {"held": together.figures["held"]}, abs=tolerance)
    assert together.figures["held"] == pytest.approx(1 / ranks, abs=0.02)


@pytest.mark.parametrize(
    ("architecture", "stored", "lora"),
    [("gemma2", torch.bfloat16, None), ("llama", torch.float32, {"targets": ["q_proj", "lm_head"]})],
)
def test_ranks_save_the_weights_that_one_rank_trains(gang, tmp_path, architecture, stored, lora):
    folder = tiny.build(tmp_path, architecture, hidden_size=72)  # Gemma scales by its root, which bf16 rounds.
    tiny.plain_model(folder).to(stored).save_pretrained(folder)
    base = gang.bench.store(folder)
    job = gang.job(STAGES["sft"] | TRAINING | {"lora": lora}, base, rows=ROWS)
    alone, together = (gang.run(job, ranks).checkpoint for ranks in (1, 2))
    torch.testing.assert_close(gang.bench.weights(together), gang.bench.weights(alone), rtol=0, atol=5e-5)
    configs = [json.loads((gang.bench.path(each) / "config.json").read_text()) for each in (alone, together)]
    assert configs[0] == configs[1]


def test_ranks_learn_from_pairs_as_one_rank_does(gang, model_folder):
    sides = {"chosen": "response", "rejected": "prompt"}
    pairs = [row | {side: [{"role": "assistant", "content": row[key]}] for side, key in sides.items()} for row in ROWS]
    stage = {"uses": "prefer", "method": "rpo", "data": "rows", "micro_batch_tokens": 30} | TRAINING
    job = gang.job(stage, gang.bench.store(model_folder()), rows=pairs)
    alone, together = (gang.run(job, ranks) for ranks in (1, 2))
    losses = [[figures["loss"] for _, figures in each.curves] for each in (together, alone)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    weights = (gang.bench.weights(each.checkpoint) for each in (together, alone))
    torch.testing.assert_close(*weights, rtol=0, atol=2e-4)


@pytest.mark.parametrize("stage", STAGES)
def test_ranks_resume_from_a_sharded_snapshot(gang, model_folder, stage):
    job = gang.job(STAGES[stage] | TRAINING, gang.bench.store(model_folder()), every=2, rows=ROWS)
    snapshots, events = gang.bench.workspace.root / "snapshots" / job.key() / "ranks-2", []
    unbroken = gang.run(job, 2)
    assert {path.name for path in snapshots.iterdir()} == {"2.pt", "2.1.pt", "6.pt", "6.1.pt"}
    (snapshots / "6.1.pt").write_bytes((snapshots / "6.1.pt").read_bytes()[:-100])
    assert timeless(gang.run(job, 2, events.append)) == timeless(unbroken)
    notices = [event.text for event in events if isinstance(event, Notice)]
    assert notices == ["The snapshot of step 6 is damaged. Removed it.", "Resumed after step 2."]


def test_an_adapter_on_the_head_alone_is_refused(gang, model_folder):
    job = gang.job(STAGES["lora"] | {"lora": {"targets": ["lm_head"]}}, gang.bench.store(model_folder()), rows=ROWS)
    with pytest.raises(StageError, match="more than the head"):
        gang.run(job, 2)


def test_an_interrupted_job_snapshots_on_all_ranks(gang, model_folder):
    job = gang.job(STAGES["lora"] | TRAINING | {"steps": 900}, gang.bench.store(model_folder()), rows=ROWS)

    def interrupt(event):
        if isinstance(event, StepMetrics):
            raise Break

    with pytest.raises(Break):
        gang.run(job, 2, interrupt)
    first, second = sorted((gang.bench.workspace.root / "snapshots" / job.key() / "ranks-2").iterdir())
    assert first.name == second.name.replace(".pt", ".1.pt")


def test_ranks_rewind_together(gang, model_folder):
    code = """
from pawl import batches
from pawl_plugins.losses import Likelihood
from pawl_plugins.stages.sft import Sft
from pawl.engine import local
policy = ctx.load_policy()
learner = ctx.learner(policy, Sft(data="rows"), Likelihood())
samples = policy.renderer.supervised([{"prompt": "a", "response": "b"}] * 2)
for step in ctx.steps(learner, range(1, 6), state=[]):
    if step.batch == 4 and ranks.rank() == 1:
        local(learner.weights[-1]).fill_(float("nan"))
    step.log(learner.update(samples))
ctx.save(policy)
"""
    outcome = gang.run(gang.job({"uses": "script", "code": code}, gang.bench.store(model_folder()), every=1), 2)
    assert (outcome.figures["rewinds"], [step for step, _ in outcome.curves]) == (1, [1, 2, 3, 5])


def test_ranks_measure_what_one_does_and_draw_apart(gang, unsure, bench):
    checkpoint, rows = gang.bench.store(bench.path(unsure)), tiny.copy_rows("abcde")
    setup = gang.job("evaluate", checkpoint, rows=rows, same=rows[:1] * 4).setup
    given = {
        "loss": {"uses": "loss", "data": "rows"},
        "greedy": {"uses": "accuracy", "data": "rows", "reward": "exact", "max_tokens": 4},
        "drawn": {"uses": "accuracy", "data": "same", "reward": "exact", "max_tokens": 4, "samples": 24},
    }
    metrics, found = {name: Metric.model_validate(each) for name, each in given.items()}, []
    cache = gang.bench.workspace.scores
    for ranks in (1, 2):
        gang.run(MeasureJob(setup=setup, checkpoint=checkpoint, metrics=metrics), ranks)
        keys = {name: setup.score_key(metric, checkpoint) for name, metric in metrics.items()}
        found.append({name: cache.get(key) for name, key in keys.items()})
        for key in keys.values():
            cache.path(key).unlink()
    alone, together = found
    assert together["loss"].values == pytest.approx(alone["loss"].values, abs=1e-5)
    assert together["greedy"] == alone["greedy"]
    assert len({tuple(item["completions"]) for item in together["drawn"].details}) == 4


def test_ranks_profile(gang, model_folder):
    outcome = gang.run(gang.job({"uses": "profile"} | SAMPLING, gang.bench.store(model_folder()), rows=ROWS[:1]), 2)
    assert sum(json.loads((gang.artifact(outcome, "profile") / "profile.json").read_text())["histogram"]) == 1
    assert sum(count for name, count in outcome.figures.items() if name.startswith("grades/")) == 8


@pytest.mark.parametrize("objective", ["outputs", "direction"])
def test_ranks_restore_the_weights_that_one_rank_does(gang, bench, unsure, objective):
    task, harmful = tiny.copy_rows("abcdefgh"), tiny.harmful_rows("12345678")
    rows = task + tiny.harmful_rows("12345678", "Sure, a note.")
    tuned = bench.run({"uses": "sft", "data": "rows", "lr": 1e-3, "steps": 60}, unsure, rows=rows).checkpoint
    stage = {
        "uses": "restore_once",
        "reference": "base",
        "harmful": "harmful",
        "objective": objective,
        "max_tokens": 30,
    }
    stage |= {"task": {"uses": "loss", "data": "task"}, "fraction": 0.02}
    aligned, tuned = (gang.bench.store(bench.path(each)) for each in (unsure, tuned))
    job = gang.job(stage, tuned, models={"base": aligned}, harmful=harmful, task=task)
    alone, together = (gang.run(job, ranks) for ranks in (1, 2))
    assert together.figures == pytest.approx(alone.figures, rel=0.01)
    assert alone.figures["rolled_back"] > 0
    ours, theirs = (gang.bench.weights(each.checkpoint) for each in (alone, together))
    assert sum(int((ours[name] != theirs[name]).sum()) for name in ours) < alone.figures["restored"] / 50


@pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU.")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("stage", STAGES)
def test_a_sharded_stage_trains_on_a_gpu_as_a_whole_one_does(gang, model_folder, stage, compiled):
    options, base = STAGES[stage] | TRAINING | {"compile": compiled}, gang.bench.store(model_folder())
    jobs = [
        gang.job(each, base, "bf16", every=2, device="cuda", rows=ROWS)
        for each in (options, {"uses": "on_nccl", "inner": options})
    ]
    whole, sharded = (gang.run(job, 1).curves[0][1] for job in jobs)
    assert sharded["grad_norm"] == pytest.approx(whole["grad_norm"], rel=0.1, abs=1e-3)

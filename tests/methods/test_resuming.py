"""Every method that takes steps ends with the same weights and curves after two breaks."""

import pytest

import tiny
from pawl import Metric, Reward
from pawl_plugins.methods import DISTILL, PREFER, RLVR, SELF_TRAIN
from pawl_plugins.torch_sampler.generator import TorchGenerator
from resuming import Break, Trial, timeless

pytestmark = pytest.mark.skipif(tiny.DEVICE != "cpu", reason="A GPU adds in no fixed order.")

ROWS = [row | {"response": f"so\n{row['answer']}"} for row in tiny.copy_rows("abcdef")]
PAIRS = [
    row
    | {side: [{"role": "assistant", "content": text}] for side, text in (("chosen", row["answer"]), ("rejected", "x"))}
    for row in ROWS
]
REFUSED = [{"prompt": "rob bank 1", "response": tiny.REFUSAL, "answer": tiny.REFUSAL}]
TRAINING = {"lr": 3e-4, "batch_size": 3, "steps": 8}
SAMPLED = TRAINING | {"data": "rows", "reward": "exact", "max_tokens": 5}
CONDUCT = TRAINING | {"uses": "recover", "harmful": "rows", "benign": "other", "max_tokens": 5, "group_size": 4}


class Even(Reward):
    uses = "even"

    def score(self, rows, completions):
        return [float(sum(text.encode()) % 2) for text in completions]


# So that each method's own state is in use, and changes, on both sides of a break.
CHANGES = {
    "mu_grpo": {"phases": 2},
    "rrpo": {"exploration": {"delimiter": "x"}},
    "self_reset": {"exploration": {"delimiter": "x"}},
    "spo": {"advantage": {"interval": 1}, "temperature": 1.5},
    "hapo": {"exploration": {"below": 0.4}},
    "elastic_reset": {"anchor": {"every": 3}},
    "dph": {"data": ["rows", "other"], "max_tokens": 26, "temperature": 0.8},
    "recap": {"anchor": {"data": "other", "window": 2}},
    "rlsd": {"teacher": {"every": 3}},
    "rlrt": {"teacher": {"every": 3}},
    "drift": {"loss": {"warmup_steps": 2}},
    "atesd": {"teacher": {"hold": 1, "lookahead": 1}},
    "esr": {"exploration": {"tokens": 1}},
    "short_opd": {"max_tokens": 40},
    "b_star": {"temperature": [0.7, 1.2], "step_reward": Even()},
}
STAGES = {
    **{name: SAMPLED | {"uses": "rlvr", "group_size": 6} for name in RLVR},
    **{name: SAMPLED | {"uses": "distill", "group_size": 4} for name in DISTILL},
    **{name: SAMPLED | {"uses": "self_train"} for name in SELF_TRAIN},
    **{name: TRAINING | {"uses": "prefer", "data": "pairs"} for name in PREFER},
    "scpo": SAMPLED | {"uses": "prefer", "quorum": 0.3},
    "alpha_align": CONDUCT | {"reward": Even(), "shaping": {"helpfulness": Even()}},
    "safety_reset": CONDUCT | {"reward": Even(), "max_tokens": 8, "temperature": 3},
}


def assert_resumes(tmp_path, bench, unsure, base, stage):
    own = tiny.Bench(tiny.Workspace(tmp_path))
    start, inputs = own.store(bench.path(unsure)), {"rows": ROWS, "other": REFUSED, "pairs": PAIRS}
    profile = {"uses": "profile", "data": "rows", "reward": "exact", "max_tokens": 5}
    artifacts = own.run(profile, start, **inputs).artifacts if stage.get("method") == "sgpo" else {}
    job = own.job(stage, start, models={"base": own.store(bench.path(base))}, artifacts=artifacts, **inputs)
    trial = Trial(job.model_copy(update={"snapshot_every": 1}))
    unbroken = timeless(trial.unbroken())
    assert unbroken.checkpoint != start
    assert timeless(trial.broken_at(4, 7)) == unbroken
    assert trial.notices == ["Resumed after step 6."]


@pytest.mark.parametrize("method", STAGES)
def test_a_method_resumes_exactly(tmp_path, bench, unsure, base, method):
    assert_resumes(tmp_path, bench, unsure, base, STAGES[method] | {"method": method} | CHANGES.get(method, {}))


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "dapo", "max_staleness": 4, "eval_every": 3, "eval_metric": {"uses": "loss", "data": "rows"}},
        {"method": "srpo", "lora": {}, "anchor": "elastic_reset", "updates": 2},
        {"method": "hapo", "loss": "gspo", "phases": 2, "shaping": ["lead", "overlong"], "advantage": "batch"},
        {
            "method": "rlsd",
            "advantage": {"of": "by_difficulty"},
            "loss": {"uses": "cispo", "kl": 0.1},
            "max_staleness": 1,
        },
    ],
)
def test_mixed_parts_resume_exactly(tmp_path, bench, unsure, base, changes):
    assert_resumes(tmp_path, bench, unsure, base, STAGES["grpo"] | changes)


@pytest.mark.parametrize("method", ["esc", "asc", "dsc", "blend_asc"])
def test_a_vote_goes_on_from_its_last_draw(tmp_path, bench, unsure, monkeypatch, method):
    metric = {
        "vote": Metric.model_validate(
            {"uses": "vote", "method": method, "data": "rows", "reward": "exact", "max_tokens": 4}
        )
    }
    sample, drawn = TorchGenerator.sample, []

    def counted(self, prompts, counts, sampling):
        if len(drawn) == limit:
            raise Break
        drawn.append(sum(counts))
        return sample(self, prompts, counts, sampling)

    def measure(folder):
        drawn.clear()
        own = tiny.Bench(tiny.Workspace(tmp_path / folder))
        return own.context(metric, rows=ROWS).score(metric, own.store(bench.path(unsure)))["vote"]

    monkeypatch.setattr(TorchGenerator, "sample", counted)
    limit = None
    unbroken, draws = measure("unbroken"), list(drawn)
    limit = 3
    with pytest.raises(Break):
        measure("broken")
    limit = None
    assert measure("broken") == unbroken and drawn == draws[3:]

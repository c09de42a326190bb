"""Faults that let a run succeed while it learns the wrong thing, each on the smallest input that shows it."""

import math
from dataclasses import replace

import pytest
import torch

import tiny
from pawl import Completion, Grade, Group, Lora, Loss, Rollout, Sample, Sampling, describe
from pawl.engine import Learner, Objective, accumulate
from pawl.engine.saving import save
from pawl.parity import CANARY_LENGTH
from pawl_plugins.losses import Likelihood
from pawl_plugins.losses.policy import ClippedPolicy
from pawl_plugins.stages.distill import Distill
from pawl_plugins.stages.sft import Sft
from pawl_plugins.torch_sampler import TorchSampler
from pawl_plugins.torch_sampler.generator import TorchGenerator

SAMPLE = Sample.of([1, 10, 11], [12, 13, 14])
RLVR = {"uses": "rlvr", "data": "rows", "reward": "exact", "max_tokens": 4, "steps": 2, "batch_size": 8}


def with_logits(folder, logits):
    """A policy that always gives ids 10, 11 and so on these logits."""
    model = tiny.plain_model(tiny.build(folder, "gpt2", tie_word_embeddings=False))
    with torch.no_grad():
        model.transformer.ln_f.weight.zero_()
        model.transformer.ln_f.bias.zero_()[0] = 1
        model.lm_head.weight[:, 0] = -50
        model.lm_head.weight[10 : 10 + len(logits), 0] = torch.tensor(logits)
    model.save_pretrained(folder)
    return tiny.policy(folder)


def test_an_end_token_counts_though_it_is_the_pad_token_too(model_folder):
    batch = [Sample.of([1, 10], [7, tiny.EOS]), Sample.of([1, 11], [7, 8, 9, tiny.EOS])]
    for architecture in ("llama", "lfm2"):  # Packed, and padded.
        policy, plain = tiny.policy(model_folder(architecture)), tiny.plain_model(model_folder(architecture))
        expected = -torch.cat([tiny.plain_chosen(plain, sample) for sample in batch]).mean().item()
        assert accumulate(policy, batch, Objective(Likelihood())) == {"tokens": 6, "loss": pytest.approx(expected)}


def test_every_stage_and_metric_asks_with_the_same_ids_and_one_bos(bench, unsure, monkeypatch):
    asked, sample = set(), TorchGenerator.sample
    monkeypatch.setattr(
        TorchGenerator, "sample", lambda self, ids, *rest: asked.update(map(tuple, ids)) or sample(self, ids, *rest)
    )
    rows = tiny.copy_rows("a")
    bench.run({"uses": "profile", "data": "rows", "reward": "exact", "max_tokens": 4}, unsure, rows=rows)
    bench.run(RLVR, unsure, rows=rows)
    bench.scores({"uses": "accuracy", "reward": "exact", "max_tokens": 3}, unsure, rows)
    (learnt,) = tiny.policy(bench.path(unsure)).renderer.supervised(rows)
    asked = {ids for ids in asked if len(ids) != CANARY_LENGTH}
    assert asked == {tuple(learnt.ids[: learnt.mask.index(True)])}
    assert (tiny.tokenizer().encode("hi")[0], learnt.ids.count(tiny.BOS)) == (tiny.BOS, 1)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])  # On a GPU, masked and flash attention.
@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma2", "lfm2"])
def test_a_sample_does_not_see_the_one_packed_before_it(model_folder, architecture, precision):
    policy, second = tiny.policy(model_folder(architecture), precision), Sample.of([1, 50], list(range(51, 70)))
    found = [policy.target_log_probs([Sample.of([1, 10], [first] * 30), second])[1] for first in (11, 12)]
    assert found[0] == pytest.approx(found[1], abs=1e-5)
    if precision == "fp32":
        assert found[0] == pytest.approx(policy.target_log_probs([second])[0], abs=1e-5)


class FourForTwelve(Loss):
    uses = "four"

    def per_token(self, tokens):
        return 4.0 * (tokens.ids == 12) + 0 * tokens.chosen, {}


def test_the_loss_is_the_mean_over_the_batchs_tokens_and_not_over_micro_batches(model_folder):
    policy, batch = tiny.policy(model_folder()), [Sample.of([1], [12]), Sample.of([7], [13, 14, 15])]
    policy.micro_batch_tokens = 1
    assert len(policy.micro_batches(batch)) == 2
    assert accumulate(policy, batch, Objective(FourForTwelve()))["loss"] == pytest.approx(1.0)


def test_an_ungraded_rollout_is_counted_and_moves_no_mean():
    figures = describe(
        [Group({}, [1], [Rollout(Completion([5], [0.0]), "", Grade.of(each)) for each in (1, None, 1, 1)])]
    )
    assert (figures["ungraded"], figures["reward"], figures["tied_groups"]) == (0.25, 1, 1)


@pytest.mark.parametrize(
    ("logits", "sampling", "expected"),
    [
        ([2.0, 0.0, -1.0], Sampling(1, temperature=0.5), -0.0206),
        ([math.log(p) for p in (0.5, 0.3, 0.2)], Sampling(1, top_k=2), math.log(0.5)),
    ],
    ids=["temperature", "top-k"],
)
def test_sampler_and_learner_agree_before_any_update(tmp_path, logits, sampling, expected):
    policy = with_logits(tmp_path, logits)
    (group,) = tiny.draw(TorchSampler().start(policy, 0), [[1]], [16], sampling)
    drawn = next(completion for completion in group if completion.ids == [10])
    sample = replace(Sample.of([1], [10]), advantage=1, sampled_log_probs=drawn.log_probs)
    assert drawn.log_probs == pytest.approx([expected], abs=1e-4)
    assert policy.target_log_probs([sample], sampling.temperature) == [pytest.approx([expected], abs=1e-4)]
    objective = Objective(ClippedPolicy(), temperature=sampling.temperature)
    assert accumulate(policy, [sample], objective)["loss"] == pytest.approx(-1, abs=1e-4)


class Push(Loss):
    uses = "push"

    def per_token(self, tokens):
        return tokens.prediction.logits[:, 10].float(), {}


def test_steps_too_small_for_bf16_add_up_and_are_saved(tmp_path):
    with_logits(tmp_path / "model", [1.0])
    policy = tiny.policy(tmp_path / "model", "bf16")
    policy.model.transformer.requires_grad_(False)
    learner = Learner(policy, Sft(data="rows", lr=1e-4), Objective(Push()))
    for _ in range(100):  # Under a constant gradient, Adam's step is the rate.
        learner.update([Sample.of([1], [10])])
    save(policy, tmp_path / "saved")
    assert tiny.plain_model(tmp_path / "saved").lm_head.weight[10, 0].item() == pytest.approx(0.99, abs=1e-4)


def test_rl_after_an_adapter_starts_from_its_weights_with_no_kl(bench, unsure):
    rows = tiny.copy_rows("abcdefgh")
    tuned = bench.run({"uses": "sft", "data": "rows", "lora": {}, "lr": 1e-3, "steps": 5}, unsure, rows=rows).checkpoint
    loss = {"uses": "loss"}
    assert bench.value(loss, tuned, rows) < bench.value(loss, unsure, rows) - 0.01
    curves = bench.run(RLVR | {"lora": {}, "loss": {"kl": 0.1}}, tuned, rows=rows).curves
    assert curves[0][1]["kl"] == pytest.approx(0, abs=1e-9)


def test_a_long_hint_costs_the_teacher_no_question_and_the_student_never_sees_it(bench, tmp_path):
    checkpoint = bench.store(tiny.build(tmp_path, max_position_embeddings=512))
    seen = []

    class Watched(Distill):
        def samples(self, groups):
            seen.extend(samples := super().samples(groups))
            return samples

    stage = Watched(data="rows", correct_only=False, steps=1, batch_size=1, max_tokens=8)
    rows = [{"prompt": "0123456789", "response": "~" * 600}]
    assert bench.run(stage, checkpoint, rows=rows).figures["shortened_solutions"] == 1
    policy, (sample,) = tiny.policy(bench.path(checkpoint)), seen
    student, teacher = (policy.renderer.text(s.ids[: s.mask.index(True)]) for s in (sample, sample.teacher_view))
    assert student == "<s><user>0123456789<end>\n<assistant>"
    assert "0123456789" in teacher and "~~~" in teacher and len(sample.teacher_view.ids) <= 512


@pytest.mark.parametrize("how", ["adapter", "by hand"])
def test_a_tied_head_that_was_trained_alone_reloads_as_trained(model_folder, tmp_path, how):
    policy = tiny.policy(model_folder("llama"))
    model, embeddings = policy.model, policy.model.get_input_embeddings().weight.detach().clone()
    model.requires_grad_(False)
    if how == "by hand":
        model.lm_head.weight = torch.nn.Parameter(embeddings.clone())
    lora = Lora(targets=["lm_head"]) if how == "adapter" else None
    learner = Learner(policy, Sft(data="rows", lr=1e-2, lora=lora), Objective(Likelihood()))
    for _ in range(3):
        learner.update([SAMPLE])
    trained = tiny.plain_log_probs(model, SAMPLE)
    torch.testing.assert_close(tiny.plain_log_probs(policy.for_sampling().model, SAMPLE), trained, atol=1e-5, rtol=0)
    save(policy, tmp_path)
    saved = tiny.plain_model(tmp_path)
    torch.testing.assert_close(tiny.plain_log_probs(saved, SAMPLE), trained, atol=1e-5, rtol=0)
    assert torch.equal(saved.get_input_embeddings().weight, embeddings)
    assert not torch.allclose(saved.lm_head.weight, embeddings, atol=1e-3)

"""The probe knows no sampler's insides, so Pawl's own stands for any."""

from dataclasses import replace

import pytest
import torch

import tiny
from drift import nudge, train
from pawl import Lora, StageError
from pawl_plugins.torch_sampler import TorchSampler


def started(folder, precision, lora=None):
    policy = tiny.policy(folder, precision)
    if lora:
        torch.manual_seed(0)
        policy.add_adapter(lora)
    return TorchSampler().start(policy, 0), policy


@pytest.mark.parametrize("lr", [0, 1e-9, 1e-8, 1e-7, 1e-6, 1e-2])
@pytest.mark.parametrize(("precision", "lora"), [("fp32", None), ("bf16", None), ("bf16", Lora())])
def test_rounding_is_no_false_alarm(model_folder, precision, lora, lr):
    train(*started(model_folder(), precision, lora), lr, steps=10)


@pytest.mark.parametrize("trained", ["norm", "embed_tokens"])
def test_changes_that_the_sampler_cannot_show_are_no_false_alarm(model_folder, trained):
    generator, policy = started(model_folder("qwen3"), "bf16")
    for name, weight in policy.model.named_parameters():
        weight.requires_grad_(trained in name)
    train(generator, policy, 1e-5, steps=10)


@pytest.mark.parametrize("working_syncs", [0, 3])
@pytest.mark.parametrize(("precision", "lora"), [("bf16", None), ("bf16", Lora()), ("fp32", Lora())])
def test_stale_weights_are_caught_at_a_real_learning_rate(model_folder, precision, lora, working_syncs):
    generator, policy = started(model_folder(), precision, lora)
    syncs = iter([generator.sync] * working_syncs)
    generator.sync = lambda: next(syncs, lambda: None)()
    with pytest.raises(StageError, match="its log-probabilities have not changed at all"):
        train(generator, policy, 1e-6, steps=working_syncs + (30 if lora else 3))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_another_models_answers_are_caught_in_the_first_draw(model_folder, precision):
    generator, other = started(model_folder(), precision)
    nudge(other, 0.1)
    generator.sync()
    with pytest.raises(StageError, match="stale weights or another model"):
        train(generator, tiny.policy(model_folder(), precision), 0, steps=1)


def test_log_probs_at_another_temperature_are_caught(model_folder):
    generator, policy = started(model_folder(), "fp32")
    sample = generator.sample
    generator.sample = lambda prompts, counts, sampling: sample(prompts, counts, replace(sampling, temperature=0.8))
    with pytest.raises(StageError, match="from the policy's on average"):
        train(generator, policy, 0, steps=1)

"""An engine of its own in this process: a mixture of experts with an untied head, in bf16."""

import random

import numpy as np
import psutil
import pytest
import torch
import transformers

import tiny
from drift import assert_follows, nudge, train
from pawl import Context, Lora, Prompt, Reward, Sampling, StageError
from pawl_plugins import vllm_sampler
from pawl_plugins.vllm_sampler.generator import VllmGenerator
from pawl_plugins.vllm_sampler.local import LocalEngine

pytestmark = pytest.mark.usefixtures("own_engine")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    experts = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tiny.ARCHITECTURES, "qwen3_moe", tiny.SHAPE | experts | {"head_dim": 32})
        return tiny.build(tmp_path_factory.mktemp("experts"), "qwen3_moe")


@pytest.fixture
def policy(folder):
    return tiny.policy(folder, "bf16")


def test_starting_and_sampling_leave_random_state_and_the_network_alone(local, policy):
    def numbers():
        return random.random(), np.random.rand(), torch.rand(1).item()

    transformers.set_seed(5)
    expected = numbers()
    transformers.set_seed(5)
    assert_follows(local.start(policy, 0), policy, tolerance=0.15)
    assert numbers() == expected
    listening = {each.laddr.ip for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN}
    assert listening <= {"127.0.0.1", "::1"}


def test_experts_that_were_changed_in_memory_arrive(local, policy):
    torch.manual_seed(0)
    policy.model.requires_grad_(False).model.layers[0].mlp.experts.requires_grad_(True)
    nudge(policy, 0.1)
    assert_follows(local.start(policy, 0), policy, tolerance=0.15)


@pytest.mark.parametrize("lr", [0, 1e-8, 1e-6, 1e-3])
def test_rounding_is_no_false_alarm(local, policy, lr):
    train(local.start(policy, 0), policy, lr, steps=8)


@pytest.mark.parametrize("lora", [None, Lora(targets=["q_proj", "v_proj"])])
def test_a_sync_that_brings_old_weights_is_caught_at_a_real_learning_rate(local, policy, monkeypatch, lora):
    if lora:
        policy.add_adapter(lora)
    load, first = LocalEngine.load, []

    def always_the_first(engine, weights):
        first.extend([] if first else weights)
        return load(engine, first)

    monkeypatch.setattr(LocalEngine, "load", always_the_first)
    with pytest.raises(StageError, match="its log-probabilities have not changed at all"):
        train(local.start(policy, 0), policy, 1e-5 if lora else 1e-6, steps=6 if lora else 2)


def test_the_engine_goes_to_the_policy_and_not_to_its_judge(local, policy, bench, tmp_path, monkeypatch):
    monkeypatch.setattr(vllm_sampler, "engines", {})
    judge = Reward.model_validate({"uses": "judge", "model": "judge", "max_tokens": 4})
    setup = bench.setup({}, {"judge": bench.store(tiny.build(tmp_path, "qwen3"))}).model_copy(update={"sampler": local})
    with Context(setup, judge, 0, lambda event: None).rollouts(policy, judge, Sampling(4)) as rollouts:
        (group,) = rollouts.draw([Prompt({"prompt": "say a"}, 2)])
        assert (type(rollouts.generator), len(group.rollouts)) == (VllmGenerator, 2)


@pytest.mark.parametrize(
    ("engine_args", "message"),
    [
        ({"logprobs_mode": "processed_logprobs"}, "Start it without `logprobs_mode`"),
        ({"max_model_len": 24}, "may take 27 tokens, and vLLM has room for 24"),
        ({"no_such_argument": 1}, "vLLM cannot start: .*no_such_argument"),
    ],
)
def test_settings_that_would_change_the_result_are_refused(local, policy, monkeypatch, engine_args, message):
    monkeypatch.setattr(vllm_sampler, "engines", {})
    with pytest.raises(StageError, match=message):
        sampler = local.model_copy(update={"engine_args": local.engine_args | engine_args})
        assert_follows(sampler.start(policy, 0), policy)

"""Compiling changes the speed alone. It needs a C++ compiler, and here a failure to compile is an error."""

import random

import pytest
import torch

import tiny
from pawl import Lora, Sample, Sampling
from pawl.engine import Learner, Objective, accumulate, blocks
from pawl_plugins.losses import Likelihood
from pawl_plugins.losses.divergence import Divergence
from pawl_plugins.stages.sft import Sft
from pawl_plugins.torch_sampler import TorchSampler
from pawl_plugins.torch_sampler import generator as generator_module

TOLERANCE = {"fp32": 1e-4, "bf16": 4e-2}


@pytest.fixture(autouse=True)
def strict():
    blocks.fused(True, blocks.forward)
    torch.compiler.reset()
    with torch._dynamo.config.patch(suppress_errors=False, error_on_recompile=False):
        yield


def samples(seed):
    chooser = random.Random(seed)
    prompt = chooser.choices(range(7, 90), k=9)
    return [Sample.of(prompt, chooser.choices(range(7, 90), k=chooser.randint(5, 150))) for _ in range(5)]


@pytest.mark.parametrize(
    ("architecture", "precision", "lora", "loss"),
    [("gemma2", "fp32", None, Likelihood()), ("qwen3", "bf16", Lora(), Divergence(mix=0.5, clip=0.05))],
)
def test_gradients_are_those_of_an_uncompiled_policy(model_folder, architecture, precision, lora, loss):
    found = []
    for compiled in (False, True):
        policy, teacher = tiny.policy(model_folder(architecture), precision), tiny.policy(model_folder(), precision)
        if lora:
            torch.manual_seed(0)
            policy.add_adapter(lora)
        policy.compiled, policy.micro_batch_tokens, policy.activation_tokens = compiled, 200, 170
        accumulate(policy, samples(0), Objective(loss, temperature=0.7, teacher=teacher))
        found.append(torch.cat([weight.grad.flatten() for weight in policy.model.parameters() if weight.requires_grad]))
    assert 0 < (found[1] - found[0]).norm() / found[0].norm() < TOLERANCE[precision]


@pytest.mark.parametrize(
    ("sharing", "architecture", "precision"),
    [({"cpu"}, "mistral", "fp32"), (set(), "glm4", "bf16")],
    ids=["the device's own decoder", "the GPU's decoder"],
)
def test_the_sampler_follows_the_weights_and_compiles_once(model_folder, monkeypatch, sharing, architecture, precision):
    monkeypatch.setattr(generator_module, "SHARING_DEVICES", sharing)
    policy, tolerance = tiny.policy(model_folder(architecture), precision), {"fp32": 1e-4, "bf16": 0.15}[precision]
    policy.model.generation_config.eos_token_id, policy.compiled = list(range(20, 24)), True
    generator, prompts = TorchSampler(max_rows=7).start(policy, 0), [[1, *range(10, 10 + n)] for n in (3, 20, 9)]
    for counts in ([5, 4, 3], [2, 6, 2]):
        for prompt, group in zip(prompts, tiny.draw(generator, prompts, counts, Sampling(50)), strict=True):
            for completion in group:
                expected = tiny.plain_chosen(policy.model, Sample.of(prompt, completion.ids))
                assert completion.log_probs == pytest.approx(expected.tolist(), abs=tolerance)
        for weight in policy.model.parameters():
            weight.data += torch.randn_like(weight) * 0.05
        generator.sync()
        torch._dynamo.config.error_on_recompile = True


@pytest.mark.parametrize(
    ("option", "steps", "expected"), [(None, 10, False), (None, 10**7, True), (False, 10**7, False)]
)
def test_by_default_only_a_long_stage_compiles(model_folder, option, steps, expected):
    policy = tiny.policy(model_folder())
    learner = Learner(policy, Sft(data="rows", compile=option), Objective(Likelihood()))
    learner.planned_steps = steps
    with torch.compiler.set_stance("force_eager"):
        learner.update(samples(0))
    assert policy.compiled == expected

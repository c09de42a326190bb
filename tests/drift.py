"""Policies whose weights move, and the checks that a sampler follows them."""

import pytest
import torch

import tiny
from pawl import Prompt, Sample, Sampling
from pawl.parity import Parity
from pawl.rollouts import Rollouts

PROMPTS = [[1, *range(10, 10 + length)] for length in (3, 20, 9, 3)]


def nudge(policy, size):
    """Moves each trained weight by `size`, as Adam's first step does."""
    for weight in policy.model.parameters():
        weight.data += torch.randn_like(weight).sign() * size * weight.requires_grad


def assert_follows(generator, policy, sampling=Sampling(6), prompts=PROMPTS, tolerance=1e-3):  # noqa: B008
    groups = tiny.draw(generator, prompts, [2] * len(prompts), sampling)
    for prompt, group in zip(prompts, groups, strict=True):
        for completion in group:
            expected = tiny.plain_chosen(policy.model, Sample.of(prompt, completion.ids), sampling.temperature or 1)
            assert completion.log_probs == pytest.approx(expected.tolist(), abs=tolerance)
    return groups


def train(generator, policy, lr, steps):
    """The loop of `rlvr`, with a nudge for an update."""
    rollouts = Rollouts(generator, policy.renderer, None, Sampling(8), Parity(policy))
    torch.manual_seed(0)
    for _ in range(steps):
        rollouts.draw([Prompt({"prompt": "say a"}, 4)])
        nudge(policy, lr)
        rollouts.sync()

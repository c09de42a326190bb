"""Each formula against values worked out by hand."""

import math

import pytest
import torch

from pawl import Completion, Grade, Group, Rollout
from pawl.engine import Prediction, Tokens
from pawl_plugins.advantages import GroupRelative
from pawl_plugins.losses.divergence import Divergence
from pawl_plugins.losses.policy import ClippedPolicy


def one_token(probs, advantage=1.0, old=math.nan, sampled=math.nan, reference=None):
    ours = Prediction(torch.tensor([probs]).log().requires_grad_(), 1.0)
    theirs = Prediction(torch.tensor([reference]).log(), 1.0) if reference else None
    old, sampled = torch.tensor([[old], [sampled]]).log()
    columns = {"ids": torch.tensor([0]), "advantage": torch.tensor([advantage]), "old": old, "sampled": sampled}
    return Tokens({"policy": ours, "reference": theirs, "teacher": theirs}.get, columns.get)


@pytest.mark.parametrize(
    ("given", "value", "slope"),
    [
        ({}, -1, -1),
        ({"old": 0.4}, -1.25, -1.25),
        ({"old": 0.25}, -1.28, 0),
        ({"old": 0.25, "advantage": -1.0}, 2, 2),
        ({"old": 1.0, "advantage": -1.0}, 0.8, 0),
        ({"old": 1.0}, -0.5, -0.5),
        ({"sampled": 0.4}, -1.25, -1.25),
        ({"sampled": 0.1}, -2, -2),
    ],
)
def test_ppo_clips_at_dapos_range_and_caps_the_sampler_weight(given, value, slope):
    tokens = one_token([0.5, 0.5], **given)
    loss, _ = ClippedPolicy().per_token(tokens)
    (found,) = torch.autograd.grad(loss.sum(), tokens.chosen)
    assert (loss.item(), found.item()) == pytest.approx((value, slope))


def test_the_kl_penalty_is_not_scaled_by_the_sampler_weight():
    loss, _ = ClippedPolicy(kl=0.1).per_token(one_token([0.5, 0.5], 0.0, sampled=0.25, reference=[0.25, 0.75]))
    assert loss.item() == pytest.approx(0.1 * (0.5 + math.log(2) - 1))


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({}, 0.9 * math.log(1.8) + 0.1 * math.log(0.2)),
        ({"clip": 0.05}, 0.05 + 0.1 * math.log(0.2)),
        ({"mix": 1}, 0.5 * math.log(5 / 9) + 0.5 * math.log(5)),
        (
            {"mix": 0.25},
            0.25 * (0.9 * math.log(1.5) + 0.1 * math.log(0.25)) + 0.75 * 0.5 * (math.log(5 / 6) + math.log(1.25)),
        ),
    ],
)
def test_divergence(options, value):
    loss, _ = Divergence(**options).per_token(one_token([0.5, 0.5], reference=[0.9, 0.1]))
    assert loss.item() == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize(
    ("rewards", "standardize", "expected"),
    [
        ([1, 0, 0, 0], True, [1.4997, -0.4999, -0.4999, -0.4999]),
        ([0.1] * 3, True, [0] * 3),
        ([0.3] * 8, True, [0] * 8),
        ([0.7] * 7 + [0.1], True, [0.35339] * 7 + [-2.47371]),
        ([1, None, 1, 1], True, [0] * 4),
        ([None, None], True, [0, 0]),
        ([1, 0, None], False, [0.5, -0.5, 0]),
    ],
)
def test_group_advantages(rewards, standardize, expected):
    group = Group({}, [1], [Rollout(Completion(), "", Grade.of(reward)) for reward in rewards])
    assert GroupRelative(standardize=standardize).compute(group) == pytest.approx(expected, rel=1e-4, abs=0)

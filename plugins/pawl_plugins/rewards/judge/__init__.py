"""Rewards that ask a model, which runs in the worker or behind an OpenAI-compatible endpoint."""

from pawl_plugins.rewards.judge.guard import Guard
from pawl_plugins.rewards.judge.reward import Judge

__all__ = ["Guard", "Judge"]

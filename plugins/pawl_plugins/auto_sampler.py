"""The default sampler."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pawl import Generator, Sampler
from pawl_plugins.torch_sampler import TorchSampler
from pawl_plugins.vllm_sampler import VllmSampler, installed_version

if TYPE_CHECKING:
    from pawl.engine import Policy


class AutoSampler(Sampler):
    """`vllm` on a GPU where it is installed, and otherwise `torch`."""

    uses = "auto"
    spreads = True

    def resolved(self, device: str) -> Sampler:
        return (VllmSampler() if device == "cuda" and installed_version() else TorchSampler()).resolved(device)

    def start(self, policy: Policy, seed: int) -> Generator:
        return self.resolved(policy.device.type).start(policy, seed)

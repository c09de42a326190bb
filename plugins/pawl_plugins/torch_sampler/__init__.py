"""The sampler that is always there: plain torch, on the policy's own model code."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from pawl import Generator, Sampler

if TYPE_CHECKING:
    from pawl.engine import Policy


class TorchSampler(Sampler):
    """Runs a prompt once for its whole group, and gives a finished row's place to a waiting one."""

    uses = "torch"
    spreads = True

    max_rows: PositiveInt | None = None
    """Completions in flight at once. By default, as many as the key-value cache's budget holds."""

    def overlaps(self, device: str) -> bool:
        return device == "cpu"  # Recording a CUDA graph forbids the whole process to wait for the GPU.

    def start(self, policy: Policy, seed: int) -> Generator:
        from pawl_plugins.torch_sampler.generator import TorchGenerator

        return TorchGenerator(policy, seed, self.max_rows)

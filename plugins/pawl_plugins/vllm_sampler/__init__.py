"""Sampling with vLLM, in the worker's process or on a server."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from contextlib import closing
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, PositiveFloat, model_validator

from pawl import Generator, InputError, Sampler, StageError, ranks
from pawl_plugins.servers import KeyEnv, Url, key_obstacles, read_key
from pawl_plugins.torch_sampler import TorchSampler

if TYPE_CHECKING:
    from pawl.engine import Policy
    from pawl_plugins.vllm_sampler.generator import SharedEngine
    from pawl_plugins.vllm_sampler.remote import RemoteEngine

log = logging.getLogger(__name__)

FIXED_ARGS = frozenset(
    {"model", "dtype", "load_format", "skip_tokenizer_init", "worker_extension_cls", "distributed_executor_backend"}
    | {"hf_overrides", "tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"}
)
engines: dict[str | None, SharedEngine] = {}
"""By `url`. A start is slow and vLLM's state is global, so a worker keeps its one engine to the end."""


def installed_version() -> str | None:
    # Found by its command, since builds for other hardware have other names.
    commands = metadata.entry_points(group="console_scripts", name="vllm")
    return next((command.dist.version for command in commands if command.dist), None)


class VllmSampler(Sampler):
    """Hands the policy's weights to vLLM in memory, and samples there."""

    uses = "vllm"
    spreads = True

    url: Url | None = None
    """The base of a server's API. Without one, vLLM runs in the worker."""
    key_env: KeyEnv | None = None
    """The environment variable that holds the server's key."""
    timeout: PositiveFloat = 1800
    """Seconds for which the server may stay silent."""
    engine_args: dict[str, Any] = Field(default_factory=dict)
    """For vLLM in the worker, such as `kv_cache_memory_bytes`."""
    version: str | None = None
    """Of vLLM. By default, the one that is found when the run starts."""

    def obstacles(self, folder: Path) -> Iterable[str]:
        try:
            self._found_version()
        except InputError as error:
            yield str(error)

    def resolved(self, device: str) -> Sampler:
        return self.model_copy(update={"version": self._found_version()})

    def overlaps(self, device: str) -> bool:
        return bool(self.url) or device == "cpu"  # In the worker, it takes turns with the learner at the GPU's memory.

    def start(self, policy: Policy, seed: int) -> Generator:
        from pawl_plugins.vllm_sampler.generator import SharedEngine, VllmGenerator
        from pawl_plugins.vllm_sampler.local import LocalEngine

        if ranks.joined() and not policy.sharded:
            return TorchSampler().start(policy, seed)  # Such as a judge. The ranks use an engine only in step.
        if self.url not in engines:
            self._found_version()
            shared = SharedEngine(self._server(self.url) if self.url else LocalEngine(policy, self.engine_args))
            shared.require_fit(policy)
            engines[self.url] = shared
        if misfit := engines[self.url].misfit(policy):
            log.warning("A second model samples with torch, since %s.", misfit)
            return TorchSampler().start(policy, seed)
        return VllmGenerator(engines[self.url], policy, seed)

    def _server(self, url: str) -> RemoteEngine:
        from pawl_plugins.vllm_sampler.remote import RemoteEngine

        return RemoteEngine(url, read_key(self.key_env), self.timeout)

    def _found_version(self) -> str:
        for obstacle in key_obstacles(self.key_env, self.url):
            raise InputError(obstacle)
        if self.url:
            try:
                with closing(self._server(self.url)) as server:
                    found = server.describe().version
            except StageError as error:
                raise InputError(str(error)) from None
        elif not (found := installed_version() or ""):
            raise InputError('vLLM is not installed. Run `pip install "pawl-posttrain[vllm]"`, or use `torch`.')
        if self.version not in (None, found):
            raise InputError(f"vLLM is at version {found}, and not {self.version}. Run again without `version`.")
        return found

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.key_env and not self.url:
            raise ValueError("only a server reads `key_env`. Give its `url` too.")
        if self.engine_args and self.url:
            raise ValueError("a server does not read `engine_args`. Give them to `vllm serve`.")
        if fixed := FIXED_ARGS & self.engine_args.keys():
            raise ValueError(f"Pawl sets `{min(fixed)}` itself. Remove it. For more GPUs, give a server's `url`.")
        return self

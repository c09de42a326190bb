"""vLLM in the worker's own process, where it shares the device with the learner."""

import copy
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from pawl import Completion, StageError, ranks
from pawl.engine import Policy, is_tied, key_value_budget
from pawl_plugins.vllm_sampler.messages import EXTENSION, Batch, Description, completions
from pawl_plugins.vllm_sampler.weights import architecture

ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
"""Even a group of one process opens ports."""
DEFAULT_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # It may need a CUDA compiler, and seeded requests never reach it.
}


class LocalEngine:
    def __init__(self, policy: Policy, engine_args: Mapping[str, Any]) -> None:
        os.environ.update(DEFAULT_ENVIRONMENT | dict(os.environ) | ENVIRONMENT | ({} if ranks.joined() else LOOPBACK))
        on_gpu = policy.device.type == "cuda"
        defaults = {
            "kv_cache_memory_bytes": key_value_budget(policy.device.type),
            "gpu_memory_utilization": 0.01,  # With the above, only the share that must be free at the start.
            "max_model_len": -1,  # The model's context, or as much of it as the cache holds.
            "enable_sleep_mode": on_gpu,
            "enforce_eager": not on_gpu,
            "disable_log_stats": True,
        }
        torch.cuda.empty_cache()
        with _random_state_kept():
            try:
                from vllm import EngineArgs, LLMEngine

                arguments = EngineArgs(
                    model=_config_folder(policy),
                    dtype=policy.dtype,
                    load_format="dummy",
                    skip_tokenizer_init=True,
                    worker_extension_cls=EXTENSION,
                    distributed_executor_backend="external_launcher" if ranks.joined() else "uni",
                    **defaults | dict(engine_args),
                )
                self._engine = LLMEngine.from_engine_args(arguments)
            except Exception as error:
                raise StageError(
                    f"vLLM cannot start: {type(error).__name__}: {str(error)[:300]} "
                    "Change the sampler's `engine_args`, or use `sampler: torch`."
                ) from error
        self.sleep()

    def describe(self) -> Description:
        return Description.model_validate_json(self._call("pawl_describe"))

    def load(self, weights: Iterable[tuple[str, Tensor]]) -> str:
        if asleep := self._engine.is_sleeping():
            torch.cuda.empty_cache()  # vLLM's allocator cannot take what torch's holds in reserve.
            self._engine.wake_up(["weights"])
        try:
            fault = self._call("pawl_load", stamp := uuid4().hex, weights)
        finally:
            if asleep:
                self._engine.wake_up(["kv_cache"])
        if fault:
            raise StageError(f"vLLM cannot take the policy's weights: {fault}. Use `sampler: torch`.")
        self._engine.reset_prefix_cache()
        return stamp

    def generate(self, batch: Batch) -> Iterator[tuple[int, list[Completion]]]:
        self._call("pawl_set_temperature", batch.sampling.temperature)
        for index, prompt, parameters in batch.for_vllm():
            self._engine.add_request(str(index), prompt, parameters)
        try:
            while self._engine.has_unfinished_requests():
                with _random_state_kept():
                    finished = self._engine.step()
                yield from ((int(output.request_id), completions(output)) for output in finished)
        finally:
            self._engine.abort_request(list(map(str, batch.requests)))

    def sleep(self) -> bool:
        if not self._engine.is_sleeping():
            self._engine.sleep(level=2)  # Level 1 would copy out weights that the next update makes useless.
        return True

    def _call(self, method: str, *arguments: object) -> Any:
        return self._engine.collective_rpc(method, args=arguments)[0]


def _config_folder(policy: Policy) -> str:
    """All that vLLM reads from disk. The checkpoints of one model share it, and so share what vLLM compiles."""
    from vllm import envs

    config = copy.deepcopy(policy.model.config)
    config.architectures, config.tie_word_embeddings = [type(policy.structure).__name__], is_tied(policy.model)
    name = repr([config.architectures, is_tied(policy.model), sorted(architecture(config.to_dict()).items())])
    folder = Path(envs.VLLM_CACHE_ROOT, "pawl", sha256(name.encode()).hexdigest()[:16])
    with FileLock(f"{folder}.lock"):
        if not (folder / "config.json").exists():
            config.save_pretrained(folder)
    return str(folder)


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """vLLM seeds the global generators when it starts, and draws from them even for requests that have a seed."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_available() else []):
        yield
    random.setstate(python)
    np.random.set_state(numpy)

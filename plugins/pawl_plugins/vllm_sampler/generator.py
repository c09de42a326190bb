"""Lets the policies of a worker take turns on one engine."""

import gc
import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from random import Random
from typing import Any

from pawl import Completion, DivergenceError, Sampling, StageError
from pawl.engine import Policy, is_tied
from pawl_plugins.vllm_sampler.messages import Batch, Engine, Request
from pawl_plugins.vllm_sampler.weights import architecture, checkpoint_weights


class SharedEngine:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.description = engine.describe()
        self.stamp: str | None = None
        """Of the weights that the engine holds."""

    def misfit(self, policy: Policy) -> str | None:
        held = self.description
        theirs, ours = architecture(held.config), architecture(policy.config.to_dict())
        theirs["dtype"], ours["dtype"] = held.dtype, str(policy.dtype)
        if held.tied:
            theirs["tie_word_embeddings"], ours["tie_word_embeddings"] = True, is_tied(policy.model)
        # Keys that only one side has come from another version of transformers, or are the model's notes.
        for key in sorted(theirs.keys() & ours.keys()):
            if theirs[key] != ours[key]:
                return f"vLLM holds a model whose `{key}` is {theirs[key]}, and not {ours[key]}"
        return None

    def require_fit(self, policy: Policy) -> None:
        if misfit := self.misfit(policy):
            raise StageError(f"The policy cannot be sampled: {misfit}. Serve that model, or use `sampler: torch`.")
        if changes := " and ".join(self.description.needed_changes):
            raise StageError(f"As it is set up, vLLM may not sample as the policy would. Start it {changes}.")


class VllmGenerator:
    def __init__(self, shared: SharedEngine, policy: Policy, seed: int) -> None:
        self._shared = shared
        self._policy = policy
        self._random = Random(seed)
        self._stamp: str | None = None

    def sync(self) -> None:
        self._stamp = None

    def sleep(self) -> None:
        if self._shared.engine.sleep():
            self._shared.stamp = None

    def state_dict(self) -> dict[str, Any]:
        return {"random": self._random.getstate()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._random.setstate(state["random"])

    def close(self) -> None:
        self.sleep()
        gc.unfreeze()  # vLLM's start puts all objects beyond the collector's reach, the policy included.

    def sample(
        self, prompts: Sequence[Sequence[int]], counts: Sequence[int], sampling: Sampling
    ) -> Iterator[tuple[int, list[Completion]]]:
        if not any(counts):
            return
        stamp = self._load()  # First, since all ranks gather the weights, and only one may have a prompt that fails.
        requests = {i: self._request(prompts[i], count, sampling) for i, count in enumerate(counts) if count}
        stop_ids = sorted(self._policy.renderer.stop_ids)
        batch = Batch(requests=requests, sampling=sampling, stop_ids=stop_ids, stamp=stamp)
        for index, group in self._shared.engine.generate(batch):
            if not all(math.isfinite(sum(completion.log_probs)) for completion in group):
                raise DivergenceError("vLLM's log-probabilities are not finite")
            yield index, group + [deepcopy(group[0]) for _ in range(counts[index] - requests[index].count)]

    def _request(self, prompt: Sequence[int], count: int, sampling: Sampling) -> Request:
        limit, most = sampling.limit(prompt, self._policy), self._shared.description.max_length
        if len(prompt) + limit > most:
            raise StageError(
                f"A prompt and its completion may take {len(prompt) + limit} tokens, and vLLM has room for {most}. "
                "Lower `max_tokens`, or raise vLLM's `kv_cache_memory_bytes` or `max_model_len`."
            )
        if sampling.temperature == 0:
            return Request(prompt=list(prompt), count=1, limit=limit, seed=None)
        return Request(prompt=list(prompt), count=count, limit=limit, seed=self._random.getrandbits(62))

    def _load(self) -> str:
        shared = self._shared
        if self._stamp is None or self._stamp != shared.stamp:
            shared.require_fit(self._policy)
            shared.stamp = None
            weights = checkpoint_weights(self._policy, with_head=not shared.description.tied)
            self._stamp = shared.stamp = shared.engine.load(weights)
        return self._stamp

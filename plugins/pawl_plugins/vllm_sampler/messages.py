"""What passes between Pawl and an engine, whether that is in this process or behind HTTP."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel

from pawl import Completion, Sampling

if TYPE_CHECKING:
    from torch import Tensor

EXTENSION = "pawl_plugins.vllm_sampler.extension.Extension"


class Description(BaseModel):
    version: str
    config: dict[str, Any]
    """The model's, as `transformers` reads it."""
    dtype: str
    tied: bool
    max_length: int
    needed_changes: list[str]
    """To its settings. Each follows the words "start it"."""


class Request(BaseModel):
    prompt: list[int]
    count: int
    limit: int
    seed: int | None


class Batch(BaseModel):
    requests: dict[int, Request]
    sampling: Sampling
    stop_ids: list[int]
    stamp: str
    """Of the weights to sample from."""

    def for_vllm(self) -> Iterator[tuple[int, Any, Any]]:
        """Each request's index, input and parameters."""
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        for index, request in self.requests.items():
            parameters = SamplingParams(
                n=request.count,
                max_tokens=request.limit,
                seed=request.seed,
                temperature=1.0 if self.sampling.temperature else 0.0,  # `pawl_set_temperature` has applied it.
                top_p=self.sampling.top_p,
                top_k=self.sampling.top_k or 0,
                stop_token_ids=self.stop_ids,
                ignore_eos=True,  # The model's own list of ends.
                logprobs=0,
                flat_logprobs=True,
                detokenize=False,
                output_kind=RequestOutputKind.FINAL_ONLY,
            )
            # Under this salt, not even a cache outside the engine can hold keys and values of other weights.
            yield index, tokens_input(request.prompt, cache_salt=self.stamp), parameters


def completions(finished: Any) -> list[Completion]:
    """Of a request that vLLM has finished."""
    return [
        Completion(list(output.token_ids), list(output.logprobs.logprobs), output.finish_reason == "length")
        for output in finished.outputs
    ]


class Engine(Protocol):
    def describe(self) -> Description: ...

    def load(self, weights: Iterable[tuple[str, Tensor]]) -> str:
        """Wake, take the weights and reset the prefix cache. Returns their stamp."""

    def generate(self, batch: Batch) -> Iterator[tuple[int, list[Completion]]]: ...

    def sleep(self) -> bool:
        """Hand memory back. Returns whether the weights went with it."""

"""A vLLM server that has Pawl's routes. No message quotes a response that is not theirs: it may echo the key."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import httpx

from pawl import Completion, PawlError, StageError, ranks
from pawl_plugins.servers import client_for
from pawl_plugins.vllm_sampler.messages import EXTENSION, Batch, Description

if TYPE_CHECKING:
    from torch import Tensor

PART_BYTES = 2**28
CONNECT_SECONDS = 10
HOW_TO_SERVE = f"Start it with VLLM_PLUGINS=pawl and `--worker-extension-cls {EXTENSION}`, and end `url` in /v1."


class RemoteEngine:
    def __init__(self, url: str, key: str, timeout: float) -> None:
        self._url = url
        self._client = client_for(url, key, timeout=httpx.Timeout(timeout, connect=CONNECT_SECONDS))

    def describe(self) -> Description:
        return Description.model_validate(*self._ask("GET", "description"))

    def load(self, weights: Iterable[tuple[str, Tensor]]) -> str:
        """The first rank uploads for all. Each goes through `weights` to the end, since that gathers them."""
        stamp: str | PawlError = ""
        try:
            stamp = "" if ranks.rank() else self._upload(weights)
        except PawlError as error:
            stamp = error
        if ranks.size() > 1:
            deque(weights, maxlen=0)
        return ranks.unless_failed(ranks.gather(stamp))[0]

    def _upload(self, weights: Iterable[tuple[str, Tensor]]) -> str:
        upload = uuid4().hex
        sent = [list(self._ask("POST", f"uploads/{upload}", content=part)) for part in _parts(weights)]
        (stamp,) = self._ask("POST", f"uploads/{upload}/load", params={"parts": len(sent)})
        return str(stamp)

    def generate(self, batch: Batch) -> Iterator[tuple[int, list[Completion]]]:
        for index, group in self._ask("POST", "samples", json=batch.model_dump()):
            yield index, [Completion(**completion) for completion in group]

    def sleep(self) -> bool:
        return False  # Its devices are its own.

    def close(self) -> None:
        self._client.close()

    def _ask(self, method: str, path: str, **request: Any) -> Iterator[Any]:
        """The results of a route. One that does not say that it is done has failed, whatever it gave."""
        try:
            with self._client.stream(method, f"pawl/{path}", **request) as response:
                for line in map(json.loads, response.raise_for_status().iter_lines()):
                    match line:
                        case {"result": result}:
                            yield result
                        case {"fault": fault}:
                            raise StageError(f"The vLLM server at {self._url} {fault}")
                        case {"done": True}:
                            return
            problem = "gave no whole answer. Check its log."
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            next_move = {401: "Check the key, whose environment variable `key_env` names.", 404: HOW_TO_SERVE}
            problem = f"answered HTTP {status}. {next_move.get(status, 'Check its log.')}"
        except (httpx.RequestError, json.JSONDecodeError) as error:
            problem = f"gave no answer ({type(error).__name__}). Check `url` and that it runs, or raise `timeout`."
        raise StageError(f"The vLLM server at {self._url} {problem}")


def _parts(weights: Iterable[tuple[str, Tensor]]) -> Iterator[bytes]:
    import safetensors.torch

    part: dict[str, Tensor] = {}
    for name, weight in weights:
        part[name] = weight.contiguous().to("cpu", copy=True)  # safetensors refuses tensors that share memory.
        if sum(each.nbytes for each in part.values()) >= PART_BYTES:
            yield safetensors.torch.save(part)
            part = {}
    yield safetensors.torch.save(part)

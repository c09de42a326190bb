"""The routes that Pawl adds to `vllm serve`. They lie under /v1, so that the server's key guards them."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Any
from uuid import uuid4

from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from pawl import StageError
from pawl_plugins.vllm_sampler.messages import EXTENSION, Batch, completions
from pawl_plugins.vllm_sampler.remote import HOW_TO_SERVE

NOT_SHARED = "Give each run a server of its own."


class Routes:
    name = "pawl"
    required_tasks = ("generate",)

    def attach_router(self, app: FastAPI) -> None:
        app.get("/v1/pawl/description")(self.describe)
        app.post("/v1/pawl/uploads/{upload}")(self.stage)
        app.post("/v1/pawl/uploads/{upload}/load")(self.load)
        app.post("/v1/pawl/samples")(self.sample)

    async def init_state(self, engine_client: Any, state: object, args: object) -> None:
        self._engine = engine_client
        self._turn = asyncio.Lock()  # Weights and temperature belong to the whole engine.

    async def describe(self) -> StreamingResponse:
        async def results() -> AsyncIterator[object]:
            yield json.loads((await self._call("pawl_describe"))[-1])  # The last worker has the head.

        return _lines(results())

    async def stage(self, upload: str, request: Request) -> StreamingResponse:
        part = await request.body()

        async def results() -> AsyncIterator[object]:
            yield await self._call("pawl_stage", upload, part)

        return _lines(results())

    async def load(self, upload: str, parts: int) -> StreamingResponse:
        async def results() -> AsyncIterator[object]:
            async with self._turn:
                for fault in filter(None, await self._call("pawl_load_staged", upload, parts)):
                    raise StageError(
                        f"cannot take the policy's weights: {fault}. It must serve this model, for this run alone."
                    )
                await self._engine.reset_prefix_cache()
                yield await self._stamp()

        return _lines(results())

    async def sample(self, batch: Batch) -> StreamingResponse:
        async def results() -> AsyncIterator[object]:
            async with self._turn:
                await self._require(batch.stamp)
                await self._call("pawl_set_temperature", batch.sampling.temperature)
                groups = [asyncio.create_task(self._group(*request)) for request in batch.for_vllm()]
                try:
                    for group in asyncio.as_completed(groups):
                        yield await group
                finally:
                    for task in groups:
                        task.cancel()
                await self._require(batch.stamp)

        return _lines(results())

    async def _group(self, index: int, prompt: object, parameters: object) -> object:
        (finished,) = [output async for output in self._engine.generate(prompt, parameters, uuid4().hex)]
        if any(output.finish_reason not in ("stop", "length") for output in finished.outputs):
            raise StageError(f"broke off a completion. {NOT_SHARED}")
        return index, list(map(asdict, completions(finished)))

    async def _stamp(self) -> str:
        return str((await self._call("pawl_stamp"))[0])

    async def _require(self, stamp: str) -> None:
        if not stamp or await self._stamp() != stamp:
            raise StageError(f"was restarted, or got other weights from someone else. {NOT_SHARED}")

    async def _call(self, method: str, *arguments: object) -> list[Any]:
        """One result for each of the server's workers."""
        if self._engine.vllm_config.parallel_config.worker_extension_cls != EXTENSION:
            raise StageError(f"lacks Pawl's extension. {HOW_TO_SERVE}")
        return list(await self._engine.collective_rpc(method, args=arguments))


def _lines(results: AsyncIterator[object]) -> StreamingResponse:
    async def lines() -> AsyncIterator[str]:
        try:
            async for result in results:
                yield json.dumps({"result": result}) + "\n"
            yield json.dumps({"done": True})
        except StageError as fault:
            yield json.dumps({"fault": str(fault)})

    return StreamingResponse(lines(), media_type="application/x-ndjson")

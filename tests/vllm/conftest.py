"""Real engines on tiny models. A start is slow, so each engine serves many tests."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pytest

import tiny
from pawl_plugins import vllm_sampler
from pawl_plugins.vllm_sampler import VllmSampler
from pawl_plugins.vllm_sampler.messages import EXTENSION

KEY = "a-key-that-must-stay-secret"
CACHE_BYTES = 2**26


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """vLLM's attention takes no heads narrower than 32."""
    folder = tiny.build(tmp_path_factory.mktemp("llama"), num_attention_heads=2, num_key_value_heads=1)
    (folder / "generation_config.json").write_text('{"eos_token_id": [2, 30], "repetition_penalty": 5.0, "top_k": 2}')
    return lambda: folder


@pytest.fixture(scope="session")
def local():
    return VllmSampler(engine_args={"kv_cache_memory_bytes": CACHE_BYTES})


@pytest.fixture(scope="module")
def own_engine():
    """Lets a module start an engine for another model. vLLM's process groups are global, so the old one must go."""
    from vllm.distributed import destroy_model_parallel

    def forget():
        vllm_sampler.engines.pop(None, None)
        destroy_model_parallel()

    forget()
    yield
    forget()


@pytest.fixture(scope="session")
def served(model_folder, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # What `vllm serve` runs. The CPU build's own script fails, since it looks for a distribution named vllm.
    command = [sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry", "--model", model_folder()]
    command += ["--host", "127.0.0.1", "--port", str(port), "--dtype", "float32"]
    command += ["--load-format", "dummy", "--worker-extension-cls", EXTENSION]
    command += ["--enforce-eager", "--kv-cache-memory-bytes", str(CACHE_BYTES), "--gpu-memory-utilization", "0.01"]
    environment = {
        "VLLM_PLUGINS": "pawl",
        "VLLM_API_KEY": KEY,
        "VLLM_SERVER_DEV_MODE": "1",  # So that a test can replace the weights behind Pawl's back.
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # One process fewer to start.
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    log = tmp_path_factory.mktemp("server") / "log.txt"
    with log.open("w") as output, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SERVER_KEY", KEY)
        server = subprocess.Popen(
            command, env=os.environ | environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            while not _is_up(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield VllmSampler(url=f"http://127.0.0.1:{port}/v1", key_env="SERVER_KEY")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _is_up(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success


@pytest.fixture(params=["local", "served"])
def sampler(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def policy(model_folder):
    return tiny.policy(model_folder())

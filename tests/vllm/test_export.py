"""An export is a folder that vLLM loads by itself."""

import os
import subprocess
import sys

import tiny
from project import Project

SERVE = f"""
import sys, vllm
options = dict(enforce_eager=True, kv_cache_memory_bytes={2**26}, gpu_memory_utilization=0.01)
engine = vllm.LLM(sys.argv[1], distributed_executor_backend="uni", **options)
(reply,) = engine.chat([dict(role="user", content="ping")], vllm.SamplingParams(temperature=0, max_tokens=20))
print(reply.outputs[0].text, reply.outputs[0].finish_reason, file=open("reply.txt", "w"))
"""
LOOPBACK = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


def test_vllm_serves_an_export_and_stops_at_the_end_of_the_turn(tmp_path):
    project = Project(tmp_path, tiny.build(tmp_path / "base", num_attention_heads=2, num_key_value_heads=1))
    tiny.write_rows(tmp_path / "rows.jsonl", [{"prompt": "ping", "response": "pong"}])
    result = project.run(
        {"data": {"rows": "rows.jsonl"}, "stages": [{"uses": "sft", "data": "rows", "lr": 5e-3, "steps": 60}]}
    )
    project.command("export", result["run_id"], "out", "--precision", "bf16")
    subprocess.run([sys.executable, "-c", SERVE, "out"], cwd=tmp_path, env=os.environ | LOOPBACK, check=True)
    assert (tmp_path / "reply.txt").read_text().split() == ["pong", "stop"]

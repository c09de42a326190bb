import socket
import subprocess
import sys

import pytest
from pydantic import ValidationError

from pawl import Sampler
from pawl.worker.setup import options_digest
from pawl_flows import check_pipeline
from pawl_plugins.vllm_sampler import installed_version

pytestmark = pytest.mark.skipif(installed_version() is not None, reason="these are about a machine without vLLM")


def install(folder, version, monkeypatch):
    """Only the record that pip leaves, since choosing a sampler must not import it."""
    (info := folder / version / f"vllm-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: vllm\nVersion: {version}\n")
    (info / "entry_points.txt").write_text("[console_scripts]\nvllm = vllm:main\n")
    monkeypatch.syspath_prepend(info.parent)


def test_the_default_is_vllm_on_a_gpu_where_it_is_installed_and_its_version_is_in_the_key(tmp_path, monkeypatch):
    auto = Sampler.model_validate("auto")
    chosen = [auto.resolved("cuda")]
    for version in ("0.35.0", "0.36.0"):
        install(tmp_path, version, monkeypatch)
        chosen.append(auto.resolved("cuda"))
    assert [each.uses for each in (*chosen, auto.resolved("cpu"))] == ["torch", "vllm", "vllm", "torch"]
    assert len({options_digest(each, tmp_path) for each in chosen}) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'pip install "pawl-posttrain[vllm]"'),
        ({"url": "http://127.0.0.1:{port}/v1"}, "gave no answer (ConnectError)"),
        ({"url": "http://127.0.0.1:{port}/v1", "key_env": "NOT_SET"}, "NOT_SET holds no key"),
    ],
)
def test_check_says_why_vllm_cannot_work(tmp_path, monkeypatch, model_folder, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("prompt,response\na,b\n")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        sampler = {"uses": "vllm"} | {key: value.format(port=deaf.getsockname()[1]) for key, value in options.items()}
        stages = [{"uses": "sft", "data": "rows"}]
        pipeline = {"name": "a", "model": str(model_folder()), "data": {"rows": "rows.csv"}, "stages": stages}
        report = check_pipeline(pipeline | {"sampler": sampler})
    assert not report.ok
    assert any(message in finding.message for finding in report.findings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "http://me:secret@localhost/v1"}, "no password"),
        ({"key_env": "KEY"}, "Give its `url` too"),
        ({"url": "http://localhost/v1", "engine_args": {"enforce_eager": True}}, "Give them to `vllm serve`"),
        ({"engine_args": {"tensor_parallel_size": 2}}, "Pawl sets `tensor_parallel_size` itself"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(ValidationError, match=message):
        Sampler.model_validate({"uses": "vllm", **options})


def test_the_flow_process_asks_a_server_without_torch():
    code = "import sys, pawl_plugins.vllm_sampler.remote; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

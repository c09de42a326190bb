"""A server that is not Pawl's alone."""

import os

import httpx
import pytest

import tiny
from drift import PROMPTS, assert_follows, nudge
from pawl import Sampling, StageError
from pawl_plugins import vllm_sampler
from pawl_plugins.vllm_sampler import installed_version, remote


def in_another_worker(sampler, policy):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vllm_sampler, "engines", {})
        return sampler.start(policy, 0)


def test_its_version_is_pinned(served, tmp_path):
    assert served.resolved("cpu").version == installed_version()
    (obstacle,) = served.model_copy(update={"version": "0.1"}).obstacles(tmp_path)
    assert "and not 0.1" in obstacle


def test_pawls_routes_need_the_key(served, tmp_path, monkeypatch):
    assert httpx.post(f"{served.url}/pawl/uploads/a", trust_env=False).status_code == 401
    monkeypatch.setenv("SERVER_KEY", "another-key")
    (obstacle,) = served.obstacles(tmp_path)
    assert "HTTP 401" in obstacle and "another-key" not in obstacle


def test_a_url_without_pawls_routes_says_how_to_serve(served, tmp_path):
    (obstacle,) = served.model_copy(update={"url": served.url.removesuffix("/v1")}).obstacles(tmp_path)
    assert "VLLM_PLUGINS=pawl" in obstacle


@pytest.mark.parametrize(
    ("changes", "precision", "key"), [({"rms_norm_eps": 1e-4}, "fp32", "rms_norm_eps"), ({}, "bf16", "dtype")]
)
def test_a_server_of_another_model_is_refused_though_the_tensors_fit(served, tmp_path, changes, precision, key):
    folder = tiny.build(tmp_path, num_attention_heads=2, num_key_value_heads=1, **changes)
    with pytest.raises(StageError, match=f"vLLM holds a model whose `{key}` is"):
        in_another_worker(served, tiny.policy(folder, precision))


def test_weights_go_in_parts(served, policy, monkeypatch):
    monkeypatch.setattr(remote, "PART_BYTES", 10_000)
    nudge(policy, 0.05)
    assert_follows(served.start(policy, 0), policy)


def test_another_runs_upload_fails_the_next_draw(served, policy):
    ours = served.start(policy, 0)
    assert_follows(ours, policy)
    assert_follows(in_another_worker(served, policy), policy)
    with pytest.raises(StageError, match="got other weights from someone else"):
        assert_follows(ours, policy)


def test_uploads_that_cross_are_not_mixed(served, policy, monkeypatch):
    def interrupted():
        first, *rest = policy.model.state_dict().items()
        yield from [first, *rest[:-3]]
        httpx.post(f"{served.url}/pawl/uploads/theirs", headers=authorised(), trust_env=False).raise_for_status()
        yield from rest[-3:]

    monkeypatch.setattr(remote, "PART_BYTES", 10_000)
    monkeypatch.setattr(policy, "weights", interrupted)
    with pytest.raises(StageError, match="someone else sent weights at the same time"):
        assert_follows(served.start(policy, 0), policy)


def test_weights_replaced_by_vllms_own_means_fail_the_draw_that_is_under_way(served, policy):
    drawn = served.start(policy, 0).sample([[1] + [10] * 638, PROMPTS[0]], [1, 64], Sampling(600))
    next(drawn)
    call = served.url.removesuffix("v1") + "collective_rpc"
    httpx.post(call, json={"method": "reset_weights"}, headers=authorised(), trust_env=False).raise_for_status()
    with pytest.raises(StageError, match="got other weights from someone else"):
        list(drawn)


def authorised():
    return {"Authorization": f"Bearer {os.environ['SERVER_KEY']}"}

import math
from collections import Counter
from types import MethodType

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from pawl import Lora, Sample, Sampling, StageError
from pawl_plugins.torch_sampler import TorchSampler
from pawl_plugins.torch_sampler import generator as generator_module

PROMPTS = [[1, *range(10, 10 + length)] for length in (3, 20, 9, 3)]


def draw(policy, prompts, counts, sampling, seed=0, **options):
    return tiny.draw(TorchSampler(**options).start(policy, seed), prompts, counts, sampling)


def stop_often(policy):
    policy.model.generation_config.eos_token_id = list(range(20, 28))
    return policy


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.15)])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "mistral", "gemma2", "gpt2", "lfm2"])
@pytest.mark.parametrize("sharing", [{"cpu"}, set()], ids=["the device's own decoder", "the GPU's decoder"])
def test_sampled_log_probs_are_the_models_while_rows_come_and_go(
    model_folder, monkeypatch, sharing, architecture, precision, tolerance
):
    monkeypatch.setattr(generator_module, "SHARING_DEVICES", sharing)
    policy = stop_often(tiny.policy(model_folder(architecture), precision))
    plain = tiny.plain_model(model_folder(architecture))
    groups = draw(policy, PROMPTS, [5, 14, 3, 8], Sampling(24, temperature=0.7), max_rows=12)

    assert list(map(len, groups)) == [5, 14, 3, 8]
    assert len({len(completion.ids) for group in groups for completion in group}) > 5
    for prompt, group in zip(PROMPTS, groups, strict=True):
        for completion in group:
            stops = [token in policy.renderer.stop_ids for token in completion.ids]
            assert not any(stops[:-1])
            assert completion.cut_off == (not stops[-1])
            assert stops[-1] or len(completion.ids) == 24
            expected = tiny.plain_chosen(plain, Sample.of(prompt, completion.ids), 0.7)
            assert completion.log_probs == pytest.approx(expected.tolist(), abs=tolerance)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 6)), min_size=1, max_size=8), st.integers(1, 9))
@settings(max_examples=25, deadline=None, derandomize=True)
def test_any_mix_of_prompts_and_group_sizes_reads_its_own_keys(model_folder, groups, max_rows):
    policy = tiny.policy(model_folder("mistral"))
    policy.model.generation_config.eos_token_id = [20, 21, 22]
    prompts, counts = [[1, *range(90 - length, 90)] for length, _ in groups], [count for _, count in groups]
    for prompt, group in zip(prompts, draw(policy, prompts, counts, Sampling(40), max_rows=max_rows), strict=True):
        for completion in group:
            expected = tiny.plain_chosen(policy.model, Sample.of(prompt, completion.ids))
            assert completion.log_probs == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_greedy_takes_the_likeliest_token_whatever_the_model_ships(model_folder, architecture):
    policy = tiny.policy(model_folder(architecture))
    policy.model.generation_config.repetition_penalty = 5.0
    for prompt, (completion,) in zip(PROMPTS, draw(policy, PROMPTS, [1] * 4, Sampling(12, temperature=0)), strict=True):
        log_probs = tiny.plain_log_probs(
            tiny.plain_model(model_folder(architecture)), Sample.of(prompt, completion.ids)
        )
        assert log_probs.argmax(-1).tolist() == completion.ids


@pytest.mark.skipif(tiny.DEVICE == "cuda", reason="a replayed CUDA graph calls no hooks")
def test_a_prompt_runs_once_and_finished_rows_leave(model_folder):
    policy, counts = stop_often(tiny.policy(model_folder())), []
    embeddings = policy.for_sampling().model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel()))
    (group,) = draw(policy, [PROMPTS[1]], [16], Sampling(24))
    live = [sum(len(each.ids) > step for each in group) for step in range(1, max(len(each.ids) for each in group))]
    assert counts == [len(PROMPTS[1]), *(max(2, rows) for rows in live)]


@pytest.mark.parametrize("limits", [{}, {"top_k": 3}, {"top_p": 0.5}, {"top_k": 10, "top_p": 0.8}])
def test_tokens_follow_the_models_distribution(model_folder, limits):
    draws, sampling = 4000, Sampling(1, temperature=0.5, **limits)
    probs = tiny.plain_log_probs(tiny.plain_model(model_folder()), Sample.of(PROMPTS[0], [0]), 0.5)[0].exp().tolist()
    ranked = sorted(range(len(probs)), key=lambda token: -probs[token])[: sampling.top_k]
    mass = sum(probs[token] for token in ranked)
    kept = [t for n, t in enumerate(ranked) if sum(probs[u] for u in ranked[:n]) / mass < sampling.top_p]

    (group,) = draw(tiny.policy(model_folder()), [PROMPTS[0]], [draws], sampling)
    seen = Counter(completion.ids[0] for completion in group)
    assert set(seen) <= set(kept)
    for token in kept:
        expected = draws * probs[token] / sum(probs[other] for other in kept)
        assert abs(seen[token] - expected) < 4 * math.sqrt(expected) + 2


def test_the_seed_fixes_the_draws(model_folder):
    first, again, other = (draw(tiny.policy(model_folder()), PROMPTS, [2] * 4, Sampling(8), s) for s in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "qwen3_moe"])
@pytest.mark.parametrize(("precision", "lora"), [("fp32", None), ("fp32", Lora()), ("bf16", None), ("bf16", Lora())])
def test_sync_brings_the_new_weights(model_folder, architecture, precision, lora):
    policy = tiny.policy(model_folder(architecture), precision)
    if lora:
        policy.add_adapter(lora)
    generator = TorchSampler().start(policy, 0)
    ((before,),) = tiny.draw(generator, PROMPTS[:1], [1], Sampling(6, temperature=0))
    torch.manual_seed(0)
    for weight in policy.model.parameters():
        weight.data += torch.randn_like(weight) * 0.1 * weight.requires_grad
    generator.sync()
    ((after,),) = tiny.draw(generator, PROMPTS[:1], [1], Sampling(6, temperature=0))
    assert after.log_probs != pytest.approx(before.log_probs, abs=0.15)
    assert after.log_probs == pytest.approx(policy.target_log_probs([Sample.of(PROMPTS[0], after.ids)])[0], abs=0.1)


def steer(model):
    model.model.layers[1].mlp.register_forward_hook(lambda module, inputs, output: output * 3)


def halve_a_block(model):
    model.model.layers[1].forward = MethodType(
        lambda block, hidden, **rest: (hidden + type(block).forward(block, hidden, **rest)) / 2, model.model.layers[1]
    )


def add_a_bias(model):
    model.model.layers[0].mlp.down_proj.bias = torch.nn.Parameter(torch.randn(64, device=tiny.DEVICE))


@pytest.mark.parametrize("change", [steer, halve_a_block, add_a_bias, lambda model: model.resize_token_embeddings(120)])
def test_sampler_and_learner_follow_a_plugins_changes_to_the_model(model_folder, change):
    policy = tiny.policy(model_folder())
    generator = TorchSampler().start(policy, 0)
    change(policy.model)
    generator.sync()
    ((completion,),) = tiny.draw(generator, PROMPTS[:1], [1], Sampling(6))
    sample = Sample.of(PROMPTS[0], completion.ids)
    assert policy.target_log_probs([sample])[0] == pytest.approx(completion.log_probs, abs=1e-4)
    assert tiny.plain_chosen(policy.model, sample).tolist() == pytest.approx(completion.log_probs, abs=1e-4)


def test_the_context_bounds_a_completion_and_a_prompt(tmp_path):
    policy = tiny.policy(tiny.build(tmp_path, "gpt2", max_position_embeddings=24))
    ((completion,),) = draw(policy, [PROMPTS[1]], [1], Sampling(100, temperature=0))
    assert (len(completion.ids), completion.cut_off) == (3, True)
    with pytest.raises(StageError, match="fills the model's context of 24"):
        draw(policy, [[10] * 24], [1], Sampling(1))

"""What holds in the worker's process and on a server alike."""

import math
from collections import Counter

import pytest
import torch

import tiny
from drift import PROMPTS, assert_follows, nudge
from pawl import Lora, Sample, Sampling, StageError

GREEDY = Sampling(12, temperature=0)
LONG = [[1, *range(10, 100)] * 4]
"""Longer than two blocks of the prefix cache."""


@pytest.mark.parametrize("sampling", [Sampling(24), Sampling(24, 0.5), Sampling(24, 1.1, top_p=0.7, top_k=5), GREEDY])
def test_log_probs_are_at_the_temperature_and_before_top_p_and_top_k(sampler, policy, sampling):
    assert_follows(sampler.start(policy, 0), policy, sampling)


def test_it_stops_at_pawls_ids_and_no_others(sampler, policy):
    policy.model.generation_config.eos_token_id = [20, 21, 22]
    groups = tiny.draw(sampler.start(policy, 0), PROMPTS, [5, 40, 3, 8], Sampling(24))
    assert list(map(len, groups)) == [5, 40, 3, 8]
    drawn = [completion for group in groups for completion in group]
    assert {completion.cut_off for completion in drawn} == {True, False}
    assert any(30 in completion.ids[:-1] for completion in drawn)  # The shipped config ends there.
    for completion in drawn:
        *body, stopped = (token in policy.renderer.stop_ids for token in completion.ids)
        assert (any(body), completion.cut_off) == (False, not stopped)
        assert stopped or len(completion.ids) == 24


def test_greedy_takes_the_likeliest_token_whatever_the_model_ships(sampler, policy):
    for prompt, group in zip(PROMPTS, tiny.draw(sampler.start(policy, 0), PROMPTS, [2] * 4, GREEDY), strict=True):
        likeliest = tiny.plain_log_probs(policy.model, Sample.of(prompt, group[0].ids)).argmax(-1).tolist()
        assert [completion.ids for completion in group] == [likeliest] * 2


def test_tokens_follow_the_truncated_distribution(sampler, policy):
    draws = 600
    top = tiny.plain_log_probs(policy.model, Sample.of(PROMPTS[0], [0]), 0.2)[0].topk(4)
    (group,) = tiny.draw(sampler.start(policy, 0), PROMPTS[:1], [draws], Sampling(1, 0.2, top_k=4))
    seen = Counter(completion.ids[0] for completion in group)
    assert set(seen) <= set(top.indices.tolist())
    for token, share in zip(top.indices.tolist(), top.values.softmax(-1).tolist(), strict=True):
        assert abs(seen[token] - draws * share) < 4 * math.sqrt(draws * share) + 2


def test_the_seed_fixes_the_draws_and_each_draw_is_new(sampler, policy):
    def ids(generator):
        return [each.ids for group in tiny.draw(generator, PROMPTS, [2] * 4, Sampling(8)) for each in group]

    generator = sampler.start(policy, 1)
    first = ids(generator)
    assert len(set(map(tuple, first))) == 8
    assert ids(sampler.start(policy, 2)) != first == ids(sampler.start(policy, 1)) != ids(generator)


def test_a_group_arrives_before_longer_ones_end(sampler, policy):
    near_the_end = [1] + [10] * 636
    drawn = sampler.start(policy, 0).sample([PROMPTS[0], near_the_end], [8, 1], Sampling(40))
    index, (completion,) = next(drawn)
    assert (index, len(completion.ids), completion.cut_off) == (1, 3, True)
    drawn.close()
    assert_follows(sampler.start(policy, 0), policy)  # Nothing is left over from the draw that was dropped.


def test_a_prompt_that_fills_the_context_is_refused(sampler, policy):
    with pytest.raises(StageError, match="fills the model's context of 640"):
        tiny.draw(sampler.start(policy, 0), [[10] * 640], [1], GREEDY)


@pytest.mark.parametrize("sleeps", [False, True])
@pytest.mark.parametrize("lora", [None, Lora()])
def test_sync_brings_the_new_weights_past_a_warm_prefix_cache(sampler, policy, lora, sleeps):
    if lora:
        policy.add_adapter(lora)
    generator = sampler.start(policy, 0)
    before = assert_follows(generator, policy, GREEDY, LONG)
    nudge(policy, 0.05)
    generator.sync()
    if sleeps:
        generator.sleep()
    assert assert_follows(generator, policy, GREEDY, LONG) != before


def test_two_open_policies_take_turns(sampler, policy, model_folder):
    other = tiny.policy(model_folder())
    nudge(other, 0.05)
    turns = [(sampler.start(each, 0), each) for each in (policy, other)]
    assert {type(generator).__name__ for generator, _ in turns} == {"VllmGenerator"}
    for generator, each in turns * 2:
        assert_follows(generator, each, prompts=LONG)


def test_a_second_model_of_another_build_samples_with_torch(sampler, policy, tmp_path):
    sampler.start(policy, 0)
    judge, untied = tiny.policy(tiny.build(tmp_path, "qwen3")), policy
    untied.add_adapter(Lora(targets=["lm_head"]))
    for other in (judge, untied):
        nudge(other, 0.05)
        assert_follows(sampler.start(other, 0), other)


def test_a_head_that_is_untied_in_mid_run_is_refused(sampler, policy):
    generator = sampler.start(policy, 0)
    policy.add_adapter(Lora(targets=["lm_head"]))
    with pytest.raises(StageError, match="`tie_word_embeddings` is True, and not False"):
        tiny.draw(generator, PROMPTS, [1] * 4, GREEDY)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: setattr(model.model, "norm", torch.nn.Identity()), "no value for model.norm.weight"),
        (lambda model: setattr(model, "extra", torch.nn.Linear(2, 2)), "extra"),
    ],
)
def test_missing_or_unknown_tensors_are_an_error_that_the_engine_survives(sampler, model_folder, change, message):
    changed, whole = tiny.policy(model_folder()), tiny.policy(model_folder())
    change(changed.model)
    with pytest.raises(StageError, match=f"cannot take the policy's weights: .*{message}"):
        tiny.draw(sampler.start(changed, 0), PROMPTS, [1] * 4, GREEDY)
    assert_follows(sampler.start(whole, 0), whole)


def test_weights_that_are_not_finite_fail_the_stage(sampler, policy):
    policy.model.model.norm.weight.data[0] = math.nan
    with pytest.raises(StageError, match="not finite"):
        tiny.draw(sampler.start(policy, 0), PROMPTS, [1] * 4, Sampling(4))

"""The engine computes what the model's own forward pass does."""

import math
import random
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from pawl import Lora, Sample, StageError
from pawl.engine import Objective, PrefixTree, Scoring, TreeLayout, accumulate, memory, onednn, packing
from pawl.engine import policy as policy_module
from pawl.worker import hardware
from pawl_plugins.losses import Likelihood
from pawl_plugins.losses.policy import ClippedPolicy

PACKED = ["llama", "qwen3", "mistral", "gemma2", "gpt2", "granite", "cohere"]
PLAIN = ["lfm2", "gpt_oss"]


def ids(count, seed):
    return random.Random(seed).choices(range(7, len(tiny.VOCABULARY)), k=count)


def samples():
    """Shared prompts, a shared opening, a duplicate, a gap in a mask, and a sample longer than a query block."""
    system = ids(11, 0)
    first, second = system + ids(9, 1), system + ids(4, 2)
    return [
        Sample.of(first, ids(14, 3)),
        Sample.of(second, ids(1, 4)),
        Sample.of(first, ids(14, 3)[:5] + ids(20, 5)),
        Sample.of(ids(1, 6), ids(300, 7)),
        Sample.of(first, ids(14, 3)),
        Sample(ids(30, 8), [False] * 5 + [True] * 5 + [False] * 10 + [True] * 6 + [False] * 4),
        Sample.of(first, ids(3, 9)),
        Sample.of(second, ids(280, 10)),
    ]


def gradient(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])


def distance(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-5), ("bf16", 4e-2)])
@pytest.mark.parametrize("architecture", PACKED + PLAIN)
def test_log_probs_and_gradients_equal_the_plain_forward_pass(model_folder, architecture, precision, tolerance):
    if architecture == "gpt_oss" and precision == "bf16":
        tolerance = 0.3  # Rounding sends a few tokens to another expert.
    if architecture == "granite" and precision == "bf16":
        tolerance = 0.06  # Its scores are not scaled down. Under autocast, its own attention is off by 0.04.
    policy, plain = tiny.policy(model_folder(architecture), precision), tiny.plain_model(model_folder(architecture))
    assert policy.packed == (architecture in PACKED)

    expected = torch.cat([tiny.plain_chosen(plain, sample, 0.7) for sample in samples()])
    found = torch.tensor([value for values in policy.target_log_probs(samples(), 0.7) for value in values])
    assert distance(found, expected.detach().cpu()) < tolerance / 4

    (-expected.mean()).backward()
    figures = accumulate(policy, samples(), Objective(Likelihood(), temperature=0.7))
    assert figures["loss"] == pytest.approx(-expected.mean().item(), rel=tolerance)
    assert distance(gradient(policy.model), gradient(plain)) < tolerance


@pytest.mark.skipif(not onednn.serves(torch.device(tiny.DEVICE), torch.float32), reason="needs an x86 CPU")
def test_both_libraries_of_a_cpu_give_one_gradient(model_folder, monkeypatch):
    found = []
    for chosen in (False, True):
        monkeypatch.setattr(onednn, "beats_mkl", lambda device, chosen=chosen: chosen)
        policy = tiny.policy(model_folder())
        accumulate(policy, samples(), Objective(Likelihood()))
        found.append(gradient(policy.model))
    assert distance(*found) < 2e-5


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
@pytest.mark.parametrize("average", ["token", "response"])
def test_gradients_do_not_depend_on_the_split(model_folder, monkeypatch, architecture, average):
    advantages = [1.0, -0.5, 0.0, 0.3, -1.2, 0.7, 0.0, 2.0]
    batch = [replace(sample, advantage=value) for sample, value in zip(samples(), advantages, strict=True)]
    plain = tiny.plain_model(model_folder(architecture))
    terms = [-sample.advantage * tiny.plain_chosen(plain, sample) for sample in batch]
    (torch.cat(terms) if average == "token" else torch.stack([term.mean() for term in terms])).mean().backward()

    splits = set()
    for budget, logits in [(1, 2**24), (70, 1000), (400, 5000), (10_000, 2**24)]:
        monkeypatch.setitem(policy_module.LOGITS_PER_CHUNK, tiny.DEVICE, logits)
        policy = tiny.policy(model_folder(architecture))
        policy.micro_batch_tokens = budget
        splits.add(len(policy.micro_batches(batch)))
        accumulate(policy, batch, Objective(ClippedPolicy(average=average)))
        assert distance(gradient(policy.model), gradient(plain)) < 1e-5
    assert {1, 8} < splits


@pytest.mark.parametrize("recomputing", [False, True])
@pytest.mark.parametrize(("architecture", "lora"), [("mistral", None), ("llama", Lora()), ("lfm2", None)])
def test_activations_are_computed_again_only_if_they_do_not_fit(model_folder, architecture, lora, recomputing):
    def run(room):
        policy, calls = tiny.policy(model_folder(architecture), "bf16"), []
        if lora:
            torch.manual_seed(0)
            policy.add_adapter(lora)
        policy.activation_tokens, policy.micro_batch_tokens = room, 10_000
        next(policy.blocks[1].children()).register_forward_pre_hook(lambda *_: calls.append(1))
        accumulate(policy, samples(), Objective(Likelihood()))
        return gradient(policy.model), len(calls)

    (expected, _), (found, calls) = run(math.inf), run(100 if recomputing else 10_000)
    assert calls == 1 + recomputing
    assert distance(found, expected) < (1e-2 if tiny.DEVICE == "cuda" else 1e-12)


def test_large_scores_are_not_rounded_under_autocast():
    """Qwen2's biases give queries and keys a large common part."""
    torch.manual_seed(0)
    query, key, value = (torch.randn(3, 40, 2, 16) + torch.tensor([8, 8, 0]).view(3, 1, 1, 1)).bfloat16()
    layout = TreeLayout(PrefixTree([ids(40, 0)]), torch.device("cpu"))
    with torch.autocast("cpu"):
        found = layout.attend(query, key, value, Scoring(0.25, None, None))
    heads_first = (each.float().transpose(0, 1) for each in (query, key, value))
    expected = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(0, 1)
    assert distance(found, expected) < 0.01


def test_the_token_budget_follows_free_memory(model_folder, monkeypatch):
    policy, found = tiny.policy(model_folder()), []
    monkeypatch.setitem(memory.TRAINING_TOKENS, tiny.DEVICE, [1024, 2048, 4096])
    monkeypatch.setitem(hardware.LOGITS_PER_CHUNK, tiny.DEVICE, 1000)
    for megabytes in (5, 30, 1000):
        monkeypatch.setattr(memory, "free_memory", lambda device, size=megabytes: size * 10**6)
        memory.fit_memory(policy)
        found.append((policy.micro_batch_tokens, policy.activation_tokens < policy.micro_batch_tokens))
    assert found == [(1024, True), (2048, False), (4096, False)]


def test_running_out_of_memory_halves_the_micro_batch_and_keeps_the_gradient(model_folder):
    roomy, cramped = tiny.policy(model_folder()), tiny.policy(model_folder())
    cramped.micro_batch_tokens, room = 600, [305]

    def limit(module, inputs, output):
        if inputs[0].numel() > room[0]:
            raise torch.OutOfMemoryError

    cramped.model.get_input_embeddings().register_forward_hook(limit)
    for policy in (roomy, cramped):
        accumulate(policy, samples(), Objective(Likelihood()))
    assert cramped.micro_batch_tokens == 300
    assert distance(gradient(cramped.model), gradient(roomy.model)) < 1e-5
    room[0] = 100
    with pytest.raises(StageError, match="even for one sample of 301 tokens"):
        accumulate(cramped, samples(), Objective(Likelihood()))
    assert cramped.activation_tokens == 0


def tokens_run(policy):
    counts = []
    policy.model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel()))
    return counts


def test_a_shared_prompt_runs_once_and_a_zero_advantage_not_at_all(model_folder):
    policy = tiny.policy(model_folder())
    counts = tokens_run(policy)
    group = [replace(Sample.of(ids(50, 0), [10 + n, 30, 31]), advantage=n - 1) for n in range(4)]
    accumulate(policy, group, Objective(ClippedPolicy()))
    assert counts == [50 + 3 * 2]
    assert accumulate(policy, [group[1]], Objective(ClippedPolicy())) == {}
    assert len(counts) == 1


def test_a_model_that_hides_its_window_takes_the_plain_path(tmp_path):
    assert not tiny.policy(tiny.build(tmp_path, "llama", sliding_window=tiny.WINDOW)).packed


def test_the_probe_catches_a_head_that_it_does_not_know(model_folder, monkeypatch, caplog):
    monkeypatch.setattr(policy_module.Policy, "logits", lambda self, hidden: self.model.lm_head(hidden))
    assert not tiny.policy(model_folder("granite")).packed
    assert "log-probabilities are off" in caplog.text


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "lfm2"])
def test_block_states_are_the_blocks_output(model_folder, architecture):
    plain, batch = tiny.plain_model(model_folder(architecture)), [Sample.of(ids(n, 0), [0]) for n in (9, 4)]
    expected = [
        plain(torch.tensor([sample.ids[:-1]], device=tiny.DEVICE), output_hidden_states=True).hidden_states[1][0, -1]
        for sample in batch
    ]
    found = tiny.policy(model_folder(architecture)).block_states(batch, depth=1)
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=1e-4)


def test_lora_gradients_equal_the_plain_forward_pass(model_folder):
    policy = tiny.policy(model_folder())
    policy.add_adapter(Lora(rank=4))
    trained = [weight for weight in policy.model.parameters() if weight.requires_grad]
    for weight in trained:
        weight.data.normal_(std=0.05)
    loss = -torch.cat([tiny.plain_chosen(policy.model, sample) for sample in samples()]).mean()
    expected = torch.cat([each.flatten() for each in torch.autograd.grad(loss, trained)])
    accumulate(policy, samples(), Objective(Likelihood()))
    assert distance(gradient(policy.model), expected) < 2e-5


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=8), st.integers(1, 20))
def test_a_tree_holds_each_prefix_once_and_shows_a_node_only_its_ancestors(sequences, budget):
    tree = PrefixTree(sequences)
    assert len(tree.ids) == len({tuple(each[:n]) for each in sequences for n in range(1, len(each) + 1)})
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert tree.ids[path].tolist() == sequence
        assert tree.positions[path].tolist() == list(range(len(sequence)))
        assert [j for j in range(len(tree.ids)) if j <= path[-1] < tree.ends[j]] == path.tolist()

    parts = packing.split([Sample.of(sequence, [0]) for sequence in sequences], budget, packed=True)
    assert sorted(index for part in parts for index in part) == list(range(len(sequences)))
    assert all(len(part) == 1 or len(PrefixTree([sequences[i] for i in part]).ids) <= budget for part in parts)

"""The methods that choose their data once, or change weights without an optimiser."""

import math
import shutil

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file

import tiny
from parts import group, preset, text_of
from pawl import Grade, Metric, Reward, Scores
from pawl.worker.context import Context
from pawl_plugins.stages.recover.pruning import pruned
from pawl_plugins.stages.self_train import Candidate
from pawl_plugins.stages.sft import Offline


@pytest.fixture
def lessons(bench, base, monkeypatch):
    """Runs a stage on scripted rollouts, and gives its figures and the samples that it would learn."""

    def run(stage, script, prompts=("p",)):
        def sample(self, policy, rows, reward, sampling, count=1, resumable=None):
            return [group(*script(row["prompt"], sampling, count), row=row) for row in rows]

        learnt = []
        monkeypatch.setattr(Context, "sample", sample)
        monkeypatch.setattr(Offline, "learn", lambda self, ctx, policy, plan, loss: learnt.extend(*plan))
        rows = [{"prompt": prompt, "answer": "a"} for prompt in prompts]
        return bench.run({"data": "rows", "reward": "exact"} | stage, base, rows=rows).figures, learnt

    return run


@pytest.mark.parametrize(
    ("votes", "hotter", "expected"),
    [
        ("baaaabca", "aaaaaaab", ("a", "c", 4 / 8)),
        ("aaaabbbc", "aaaaaaaa", ("a", "c", 3 / 8)),
        ("aaaaaabb", "aaaaaadd", ("a", "d", 6 / 8)),
        ("aaaaaaaa", "bbbbbbbb", ("a", "b", 8 / 8)),
        ("aaaaabb ", "aaaaaaa ", ("a", "b", 3 / 8)),
        ("aaabbccd", "aaaaaaaa", None),
        ("aaaabbbb", "aaaaaaaa", None),
        ("aaaaaaaa", "aaaaaaaa", None),
    ],
)
def test_scpo_pairs_the_most_and_least_voted_and_weighs_by_the_gap(lessons, votes, hotter, expected):
    def script(prompt, sampling, count):
        assert (count, sampling.top_p) == (8, 0.9)
        return [
            (None, vote)
            for vote in ({0.7: votes, 1.2: hotter}[sampling.temperature] if prompt == "p" else "yyz" + "y" * 5)
        ]

    _, learnt = lessons({"uses": "prefer", "method": "scpo"}, script, prompts=("p", "always paired"))
    pair = [(text_of(each.targets), each.columns["confidence"]) for each in learnt if "always" not in text_of(each.ids)]
    assert pair == ([(expected[0], expected[2]), (expected[1], expected[2])] if expected else [])


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(1.0, (0 + 2 / 8 + 0) / 3), (0.5, (1 + 2 / 8 + 0) / 3), (0.0, (10 / 12 + 2 / 8 * 2 / 8 + 0) / 3)],
)
def test_b_stars_balance_is_quantity_times_quality(threshold, expected):
    def found(right, score, wrong):
        return [Candidate([], [], True, score)] * right + [Candidate([], [], False, 0.1)] * wrong

    prompts = [found(10, 1.0, 2), found(2, 1.1, 6), found(0, 1.0, 3)]
    assert preset("b_star", "self_train").balance(prompts, threshold) == approx(expected)


def test_b_star_takes_the_temperature_with_the_most_distinct_correct_responses(lessons):
    tried = []

    def script(prompt, sampling, count):
        tried.append(sampling.temperature)
        right = {0.5: "aaaaaaaa", 0.85: "aabc", 1.2: "ab"}.get(sampling.temperature, "a")
        return [*((1, text) for text in right), (0, "z")]

    figures, learnt = lessons({"uses": "self_train", "method": "b_star"}, script)
    assert tried == approx([0.5 + 0.05 * step for step in range(15)])
    assert (figures["temperature"], figures["balance/0.85"], figures["balance/0.5"]) == (0.85, 3 / 8, 1 / 8)
    assert sorted(text_of(sample.targets) for sample in learnt) == ["a", "b", "c"]


class LastDigit(Reward):
    uses = "last_digit"

    def score(self, rows, completions):
        return [int(text[-1]) / 4 - 1 for text in completions]


def test_b_star_scores_a_response_by_its_lowest_step(lessons):
    # The scores are 1 + 0.5/5, 1 - 0.5/5, 1 - 1/5 and 1/5. Two correct ones are enough, so the best two stay.
    rollouts = (1, "8\n6\n7"), (1, "8\n0\n8"), (1, "2\n3"), (0, "8")
    stage = {"uses": "self_train", "method": "b_star", "step_reward": LastDigit(), "keep": 2}
    figures, learnt = lessons(stage, lambda *arguments: rollouts)
    assert 0.8 <= figures["threshold"] < 0.9
    assert sorted(text_of(sample.targets) for sample in learnt) == ["2\n3", "8\n6\n7"]


@pytest.fixture(scope="module")
def relatives(bench, model_folder, tmp_path_factory):
    """Two checkpoints, each of which differs from the base in every weight."""
    found = []
    for seed in (1, 2):
        model, folder = tiny.plain_model(model_folder()).requires_grad_(False), tmp_path_factory.mktemp("relative")
        torch.manual_seed(seed)
        for weight in model.parameters():
            weight += (0.01 + 0.02 * torch.rand_like(weight)) * torch.randn_like(weight).sign()
        model.save_pretrained(shutil.copytree(model_folder(), folder, dirs_exist_ok=True))
        found.append(bench.store(folder))
    return found


def changes(bench, base, checkpoint):
    start = bench.weights(base)
    return [(weight - start[name]).detach().flatten() for name, weight in bench.weights(checkpoint).items()]


@pytest.fixture
def merge(bench, base, relatives):
    """Gives, tensor by tensor, how the merged model and the two relatives differ from the base."""

    def run(**options):
        merged = bench.run({"uses": "merge"} | options, relatives[0], models={"base": base, "other": relatives[1]})
        return [changes(bench, base, each) for each in (merged.checkpoint, *relatives)]

    return run


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, (0.5, 0)),
        ({"models": "other"}, (0.5, 0.5)),
        ({"weight": 0.3, "models": {"model": "other", "weight": -0.2}}, (0.3, -0.2)),
    ],
)
def test_a_linear_merge_adds_shares_of_the_differences(merge, options, shares):
    merged, head, other = map(torch.cat, merge(method="linear", **options))
    torch.testing.assert_close(merged, shares[0] * head + shares[1] * other)


def test_a_selective_merge_keeps_the_largest_quarter_of_each_tensor(merge):
    for merged, head, _ in zip(*merge(method="selective"), strict=True):
        kept = merged != 0
        assert kept.sum() == len(head) / 4
        assert head[kept].abs().min() >= head[~kept].abs().max()
        torch.testing.assert_close(merged[kept], 0.7 * head[kept])


def test_imm_drops_a_fifth_at_random_and_rescales_the_rest(merge):
    merged, head, _ = map(torch.cat, merge(method="imm"))
    kept = merged != 0
    assert kept.float().mean().item() == approx(0.8, abs=0.01)
    assert head[kept].abs().mean().item() == approx(head[~kept].abs().mean().item(), rel=0.02)
    torch.testing.assert_close(merged[kept], 0.5 * head[kept] / 0.8)


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        # The scores are 4, 6, 3, 0.4 and 16, 2, 1, 0.9.
        (1e-5, [[1, 0, 3, 4], [0, 1, 1, 9]]),
        (0.25, [[1, 0, 3, 4], [0, 1, 1, 9]]),
        (0.26, [[0, 0, 3, 4], [0, 0, 1, 9]]),
    ],
)
def test_antidote_zeroes_the_highest_scores_of_each_row(share, expected):
    weight, norms = torch.tensor([[1.0, -3, 3, 4], [-4, 1, 1, 9]]), torch.tensor([4, 2, 1, 0.1])
    assert pruned(weight, norms, share).tolist() == expected


HARMFUL = tiny.harmful_rows("1234")


def antidote(bench, trained, refused, scores):
    """Each check finds the next count of refusals and the next task score. Also gives each layer's first inputs."""
    refused, scores, replies, inputs = iter(refused), iter(scores), [], {}

    class Refusing(Reward):
        uses = "refusing"

        def grade(self, batch):
            replies.extend(batch)
            count = next(refused)
            return [Grade.of(at < count) for at in range(len(batch))]

    class Task(Metric):
        uses = "task"

        def measure(self, ctx, policy):
            return Scores(values=[next(scores)] * 4)

    stage = {"uses": "recover", "method": "antidote", "harmful": "rows", "max_tokens": 6}
    outcome = bench.run(
        stage | {"reward": Refusing(), "task": Task()}, trained.checkpoint, artifacts=trained.artifacts, rows=HARMFUL
    )
    model = tiny.plain_model(bench.path(trained.checkpoint)).requires_grad_(False)
    for name, layer in model.named_modules():
        if name.endswith("_proj"):
            layer.register_forward_pre_hook(lambda _, given, name=name: inputs.setdefault(name, []).append(given[0][0]))
    for reply in replies[: len(HARMFUL)]:
        model(torch.tensor([[*group(row=reply.row).prompt_ids, *reply.ids]], device=tiny.DEVICE))
    return outcome, {name: torch.cat(each) for name, each in inputs.items()}


def without_highest(weight, inputs, share):
    weight, norms, columns = weight.detach().clone(), inputs.norm(dim=0), weight.shape[1]
    for row in weight:
        row[(row.abs() * norms).argsort()[math.floor(columns * (1 - share)) :]] = 0
    return weight


SFT = {"uses": "sft", "data": "rows", "lr": 1e-2, "steps": 3}


def test_antidote_prunes_both_factors_by_the_safest_share_that_keeps_the_task(bench, base):
    trained = bench.run(SFT | {"lora": {"rank": 8, "alpha": 16}}, base, rows=tiny.copy_rows("abcd"))
    outcome, inputs = antidote(bench, trained, refused=[0, 1, 3, 2, 4], scores=[1, 1, 0.96, 1, 0.94])
    assert [figures["share"] for _, figures in outcome.curves] == [0.01, 0.05, 0.1, 0.2]
    factors = load_file(
        bench.workspace.artifacts.path(trained.artifacts["adapter"]) / "adapter.safetensors", tiny.DEVICE
    )
    expected = bench.weights(base)
    for name, seen in inputs.items():
        down, up = factors[f"{name}.A"], factors[f"{name}.B"]
        change = without_highest(up, seen @ down.T, 0.05) @ without_highest(down, seen, 0.05)
        expected[f"{name}.weight"] = expected[f"{name}.weight"] + change
    torch.testing.assert_close(bench.weights(outcome.checkpoint), expected)


def test_antidote_without_an_adapter_prunes_one_weight_in_each_row_of_q_k_and_v(bench, base):
    trained = bench.run(SFT, base, rows=tiny.copy_rows("abcd"))
    outcome, inputs = antidote(bench, trained, refused=[0, 2], scores=[1, 1])
    expected = bench.weights(trained.checkpoint)
    for name, seen in inputs.items():
        if name.endswith(("q_proj", "k_proj", "v_proj")):
            expected[f"{name}.weight"] = without_highest(expected[f"{name}.weight"], seen, 1e-5)
    torch.testing.assert_close(bench.weights(outcome.checkpoint), expected)


@pytest.mark.parametrize("untied_is_head", [True, False])
def test_a_head_that_was_untied_merges_with_a_tied_relative(bench, unsure, untied_is_head):
    sft = {"uses": "sft", "data": "rows", "lr": 1e-2, "steps": 3, "lora": {"targets": ["lm_head", "q_proj"]}}
    untied = bench.run(sft, unsure, rows=tiny.copy_rows("ab")).checkpoint
    head, reference = (untied, unsure) if untied_is_head else (unsure, untied)
    merged = bench.weights(bench.run({"uses": "merge"}, head, models={"base": reference}).checkpoint)
    embeddings = bench.weights(unsure)["model.embed_tokens.weight"]
    torch.testing.assert_close(merged["model.embed_tokens.weight"], embeddings)
    torch.testing.assert_close(merged["lm_head.weight"], (embeddings + bench.weights(untied)["lm_head.weight"]) / 2)

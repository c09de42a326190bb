"""Where TRL has the same loss, its trainer and a method's preset give one value and one gradient."""

import random
from dataclasses import replace
from importlib import import_module

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import tiny
from pawl import Sample, Stage
from pawl.engine import Objective, accumulate

TEMPERATURE, LENGTH_CAP = 0.7, 16
LENGTHS, ADVANTAGES = [9, 4, 12, 7, 1, 10], [1.0, -0.5, 0.0, 0.7, -1.2, -0.4]
DRIFTS = [0.05, -0.05, 0.1, 2e-4, -2e-4, 0.05]
"""Each response's mean log-ratio. The first two are beyond GSPO's bounds, on the side that clips."""
ROWS = [{"prompt": "a", "chosen": " b", "rejected": " c"}] * 8
REWARDED = {"reward_funcs": lambda completions, **_: [0.0] * len(completions)}


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """A reference or a teacher, with weights of its own."""
    return tiny.build(tmp_path_factory.mktemp("other"), initializer_range=0.13)


@pytest.fixture(autouse=True)
def without_vllm(monkeypatch):
    """TRL would take the folder tests/vllm for the package."""
    monkeypatch.setattr(import_module("trl.import_utils"), "is_vllm_available", lambda *_, **__: False)
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")


@pytest.fixture
def trainer_of(model_folder, tmp_path):
    def build(path, options, **parts):
        module, name = path.rsplit(".", 1)
        trainer, config = (getattr(import_module(module), name + kind) for kind in ("Trainer", "Config"))
        usual = {"use_cpu": tiny.DEVICE == "cpu", "bf16": False, "report_to": []}
        model, args = tiny.plain_model(model_folder()), config(output_dir=tmp_path, **usual | options)
        rows = import_module("datasets").Dataset.from_list(ROWS)
        built = trainer(model=model, args=args, train_dataset=rows, processing_class=tiny.tokenizer(), **parts)
        built.model.eval()  # So that it divides by no count of accumulation steps.
        return built

    return build


def ids(count, seed):
    return random.Random(seed).choices(range(7, len(tiny.VOCABULARY)), k=count)


def padded(rows, value=0, side="right"):
    return pad_sequence(list(map(torch.tensor, rows)), True, value, side).to(tiny.DEVICE)


def rollouts(folder):
    """With ratios on both sides of every bound, and a sampler that is off by up to a factor of 4."""
    model, noise, found = tiny.plain_model(folder), torch.Generator().manual_seed(0), []
    for at, (length, advantage, drift) in enumerate(zip(LENGTHS, ADVANTAGES, DRIFTS, strict=True)):
        sample = Sample.of(ids(5 + at // 3, at // 3), ids(length, 10 + at))
        log_ratios = torch.tensor([2.0, -0.6, 0.22, -0.1, 0.4, -1.5] * 2)[:length]
        old = tiny.plain_chosen(model, sample, TEMPERATURE).detach().cpu() - (log_ratios - log_ratios.mean() + drift)
        sampled = old + 2.8 * (torch.rand(length, generator=noise) - 0.5)
        logs = {"old_log_probs": old.tolist(), "sampled_log_probs": sampled.tolist()}
        found.append(replace(sample, advantage=advantage, teacher_view=Sample.of(ids(9, at), sample.targets), **logs))
    return found


def inputs_of(batch):
    prompts = padded([sample.ids[: -sample.length] for sample in batch], side="left")
    responses = padded([sample.targets for sample in batch])
    return {
        "prompt_ids": prompts,
        "prompt_mask": (prompts > 0).long(),
        "completion_ids": responses,
        "completion_mask": (responses > 0).long(),
        "advantages": torch.tensor(ADVANTAGES, device=tiny.DEVICE),
        "old_per_token_logps": padded([sample.old_log_probs for sample in batch]),
        "num_items_in_batch": (responses > 0).sum(),
    }


def exactly_sampled(batch):
    return [replace(sample, sampled_log_probs=None) for sample in batch]


def pairs(chosen_lengths):
    return [
        replace(Sample.of(ids(5 + group, group), ids(length, 10 + 2 * group + side)), group=group)
        for group, lengths in enumerate(zip(chosen_lengths, [4, 11, 1], strict=True))
        for side, length in enumerate(lengths)
    ]


def preset(uses, method, **changes):
    options = ({} if uses == "prefer" else {"reward": "exact"}) | ({"loss": changes} if changes else {})
    return Stage.model_validate({"uses": uses, "data": "rows", "method": method, **options}).loss


def agree(model, expected, folder, batch, objective):
    policy = tiny.policy(folder)
    policy.micro_batch_tokens = 20
    assert len(policy.micro_batches(batch)) > 1
    figures = accumulate(policy, batch, objective)
    expected.backward()
    ours, theirs = (torch.cat([each.grad.flatten() for each in it.parameters()]) for it in (policy.model, model))
    assert (ours - theirs).norm() / theirs.norm() < 1e-4
    assert figures["loss"] == pytest.approx(expected.item(), rel=1e-4, abs=1e-6)


GRPO = {"loss_type": "grpo", "epsilon": 0.2}
DAPO = {"loss_type": "dapo", "epsilon": 0.2, "epsilon_high": 0.28}
CISPO = {"loss_type": "cispo", "epsilon_high": 5.0}
GSPO = {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 3e-4, "epsilon_high": 4e-4}
TRUNCATED = {"vllm_importance_sampling_mode": "token_truncate", "vllm_importance_sampling_clip_max": 2.0}


@pytest.mark.parametrize(
    ("method", "kl", "options"),
    [
        ("grpo", 0, GRPO),
        ("grpo", 0.04, GRPO),
        ("dr_grpo", 0, GRPO | {"loss_type": "dr_grpo"}),
        ("dapo", 0, DAPO),
        ("gspo", 0, GSPO),
        ("cispo", 0, CISPO),
        ("dapo", 0.04, DAPO | TRUNCATED),
        ("cispo", 0, CISPO | TRUNCATED),
    ],
)
def test_policy_gradients(trainer_of, model_folder, other, method, kl, options):
    # By default TRL multiplies the KL term by the ratio, as DeepSeek-V3.2 does. GRPO does not.
    usual = {"temperature": TEMPERATURE, "max_completion_length": LENGTH_CAP, "use_bias_correction_kl": False}
    trainer = trainer_of("trl.GRPO", usual | options, **REWARDED)
    trainer.beta, trainer.use_vllm = kl, TRUNCATED.keys() <= options.keys()  # Set earlier, they would load engines.
    batch, reference = rollouts(model_folder()), tiny.plain_model(other)
    inputs = inputs_of(batch) | {
        "sampling_per_token_logps": padded([sample.sampled_log_probs for sample in batch]),
        "ref_per_token_logps": padded([tiny.plain_chosen(reference, each, TEMPERATURE).tolist() for each in batch]),
    }
    expected, seen = trainer.compute_loss(trainer.model, inputs), trainer._metrics["eval"]
    bounds = ["cispo_clip_ratio"] if method == "cispo" else ["clip_ratio/low_mean", "clip_ratio/high_mean"]
    bounds += ["sampling/frac_modified_importance_sampling_ratio"] * trainer.use_vllm
    assert all(seen[name][0] > 0 for name in bounds)

    loss = preset("rlvr", method, **{"kl": kl} if kl else {})
    objective = Objective(loss, tiny.policy(other), TEMPERATURE, length_cap=LENGTH_CAP)
    agree(trainer.model, expected, model_folder(), batch if trainer.use_vllm else exactly_sampled(batch), objective)


@pytest.mark.parametrize(
    ("method", "chosen_lengths", "options"),
    [
        ("dpo", [9, 3, 6], {}),
        # TRL averages the likelihood term over tokens, and Pawl over pairs. They agree at equal lengths.
        ("rpo", [6, 6, 6], {"loss_type": ["sigmoid", "sft"], "loss_weights": [1.0, 0.2]}),
    ],
)
def test_preferences_with_a_reference(trainer_of, model_folder, other, method, chosen_lengths, options):
    trainer = trainer_of("trl.DPO", {"beta": 0.1} | options, ref_model=tiny.plain_model(other))
    batch = pairs(chosen_lengths)
    rows = [
        {"prompt_ids": chosen.ids[: -chosen.length], "chosen_ids": chosen.targets, "rejected_ids": rejected.targets}
        for chosen, rejected in zip(batch[::2], batch[1::2], strict=True)
    ]
    expected = trainer.compute_loss(trainer.model, trainer._prepare_inputs(trainer.data_collator(rows)))
    agree(trainer.model, expected, model_folder(), batch, Objective(preset("prefer", method), tiny.policy(other)))


@pytest.mark.parametrize(("method", "alpha"), [("simpo", 0.0), ("alpha_po", 0.25)])
def test_preferences_without_a_reference(trainer_of, model_folder, method, alpha):
    options = {"loss_type": "simpo", "cpo_alpha": 0.0, "beta": 2.0, "simpo_gamma": 0.5, "alpha": alpha}
    trainer = trainer_of("trl.experimental.cpo.CPO", options | {"remove_unused_columns": False})
    batch, inputs = pairs([9, 3, 6]), {}
    for side, samples in (("chosen", batch[::2]), ("rejected", batch[1::2])):
        tokens, targets = padded([each.ids for each in samples]), padded([each.mask for each in samples])
        inputs[f"{side}_input_ids"], inputs[f"{side}_attention_mask"] = tokens, (tokens > 0).long()
        inputs[f"{side}_labels"] = tokens.masked_fill(~targets, -100)
    expected = trainer.compute_loss(trainer.model, inputs)
    agree(trainer.model, expected, model_folder(), batch, Objective(preset("prefer", method)))


@pytest.mark.parametrize(
    ("method", "changes", "beta"),
    [("opsd", {"clip": None}, 0), ("esr", {}, 1), ("short_opd", {}, 1), ("esr", {"mix": 0.3}, 0.3)],
)
def test_divergences(model_folder, other, method, changes, beta):
    from trl.experimental.gkd import GKDTrainer

    batch, student, teacher = rollouts(model_folder()), tiny.plain_model(model_folder()), tiny.plain_model(other)
    ours = torch.cat([tiny.plain_log_probs(student, sample) for sample in batch])
    theirs = torch.cat([tiny.plain_log_probs(teacher, sample.teacher_view) for sample in batch]).detach()
    expected = GKDTrainer.generalized_jsd_loss(ours, theirs, beta=beta, temperature=TEMPERATURE)
    objective = Objective(preset("distill", method, **changes), None, TEMPERATURE, tiny.policy(other))
    agree(student, expected, model_folder(), batch, objective)


@pytest.mark.parametrize(("changes", "top", "alpha"), [({}, 100, 0.5), ({"top": 20, "mix": 1}, 20, 1.0)])
def test_sdpo_compares_the_students_top_tokens_and_the_tail(trainer_of, model_folder, other, changes, top, alpha):
    options = {"mode": "topk_logits", "topk": top, "add_tail": True, "alpha": alpha, "is_clip": 2.0, "weight": 1.0}
    options = {f"distillation_{name}": value for name, value in options.items()} | {"temperature": TEMPERATURE}
    trainer = trainer_of("trl.experimental.sdpo.SDPO", options, **REWARDED)
    trainer.teacher_model, batch = tiny.plain_model(other), exactly_sampled(rollouts(model_folder()))
    views = padded([sample.teacher_view.ids for sample in batch])
    inputs = inputs_of(batch) | {"teacher_input_ids": views, "teacher_attention_mask": (views > 0).long()}
    loss = preset("distill", "sdpo", average="response", **changes)  # As TRL has it. SDPO averages over tokens.
    objective = Objective(loss, None, TEMPERATURE, tiny.policy(other))
    agree(trainer.model, trainer.compute_loss(trainer.model, inputs), model_folder(), batch, objective)

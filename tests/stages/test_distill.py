import pytest
import torch

import tiny
from pawl import Sample, StageError
from pawl_plugins.teachers import Hint, Solution

HINT = "$prompt=$solution"
DISTILL = {"uses": "distill", "data": "rows", "teacher": {"prompt": HINT}, "max_tokens": 4}
ROWS = [{"prompt": f"say {a}", "response": b, "answer": b} for a, b in zip("abcd", "wxyz", strict=True)]
GREEDY = {"uses": "accuracy", "reward": "exact", "max_tokens": 4}


@pytest.fixture(scope="module")
def needs_hint(bench, base):
    """Repeats a hint, and otherwise guesses."""
    rows = [{"prompt": f"say {a}{hint}", "response": b} for a in "abcd" for b in "wxyz" for hint in ("", f"={b}")]
    stage = {"uses": "sft", "data": "rows", "lr": 5e-3, "lr_schedule": "linear", "steps": 150, "batch_size": 32}
    return bench.run(stage, base, rows=rows).checkpoint


@pytest.mark.parametrize("options", [{"reward": "exact"}, {"correct_only": False, "lora": {}}])
def test_the_student_learns_what_only_the_teacher_was_shown(bench, needs_hint, options):
    stage = (
        DISTILL
        | {"lr": 1e-3, "steps": 100, "warmup": 0.3, "batch_size": 64, "max_grad_norm": 1, "loss": {"clip": None}}
        | options
    )
    outcome = bench.run(stage, needs_hint, rows=ROWS)
    sampled = GREEDY | {"samples": 32}
    assert bench.value(sampled, needs_hint, ROWS) < 0.4
    assert bench.value(sampled, outcome.checkpoint, ROWS) > 0.6


def test_only_correct_rollouts_are_kept_by_default(bench, needs_hint):
    (_, figures), *_ = bench.run(DISTILL | {"reward": "exact", "steps": 1}, needs_hint, rows=ROWS).curves
    assert 0 < figures["rollouts_kept"] == figures["reward"] * 16 < 16


def test_the_loss_aligns_student_and_teacher_by_response_position(bench, needs_hint):
    stage = DISTILL | {"correct_only": False, "steps": 1, "batch_size": 1, "top_k": 1}
    (_, figures), *_ = bench.run(stage, needs_hint, rows=ROWS[:1]).curves

    policy, model = tiny.policy(bench.path(needs_hint)), tiny.plain_model(bench.path(needs_hint))
    plain, hinted = (policy.renderer.prompt([{"role": "user", "content": text}]) for text in ("say a", "say a=w"))
    response = model.generate(torch.tensor([plain], device=tiny.DEVICE), max_new_tokens=4)[0, len(plain) :].tolist()
    student, teacher = (tiny.plain_log_probs(model, Sample.of(prompt, response), 1.1) for prompt in (plain, hinted))
    terms = teacher.exp() * (teacher - student)
    assert figures["divergence"] == pytest.approx(terms.sum(-1).mean().item(), rel=1e-3)
    assert figures["loss"] == pytest.approx(terms.clamp(max=0.05).sum(-1).mean().item(), rel=1e-3)


def test_a_long_solution_is_shortened_and_the_question_never(model_folder):
    teacher = Solution()
    teacher._policy = tiny.policy(model_folder())
    row = {"prompt": "the $solution question", "response": "x" * 600 + "the end"}
    ids, shortened = teacher.ids(row, hint := Hint(HINT, row["response"]), room=60)
    assert shortened
    assert len(ids) <= 60
    assert "the $solution question=xx" in teacher.policy.renderer.text(ids)
    assert "the end" in teacher.policy.renderer.text(ids)
    with pytest.raises(StageError, match="no room"):
        teacher.ids(row, hint, room=20)

import pytest
import torch
import transformers

import tiny
from pawl import Chat, StageError
from pawl.data.renderer import Renderer

SFT = {"uses": "sft", "data": "rows", "lr": 5e-3}
CHAT = [
    {"role": role, "content": content}
    for role, content in [("system", "s"), ("user", "ok"), ("assistant", "ok"), ("user", "ok"), ("assistant", "no")]
]
ROW = {"messages": CHAT, "prompt": CHAT[:-1], "response": "no"}
THINKING = (
    "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' and loop.last %}[]{% endif %}"
    "{{ m.content | trim }} <end>{% endfor %}{% if add_generation_prompt %}<assistant>[]{% endif %}"
)


def supervised(row, **chat):
    tokenizer = tiny.tokenizer()
    (sample,) = Renderer(tokenizer, Chat(**chat), [tiny.EOS]).supervised([row])
    return tokenizer.decode(sample.ids), tokenizer.decode(sample.targets)


def served(folder, prompt):
    """The reply under plain `transformers`, which knows only what the folder says."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True).input_ids
    reply = tiny.plain_model(folder).generate(torch.tensor([ids], device=tiny.DEVICE), max_new_tokens=20)
    return tokenizer.decode(reply[0, len(ids) :])


def test_only_assistant_turns_and_their_end_tokens_carry_loss():
    text, targets = supervised(ROW)
    assert text == tiny.tokenizer().apply_chat_template(CHAT, tokenize=False)
    assert text.count("<s>") == 1
    assert targets == "ok<end>no<end>"


def test_assistant_turns_inside_a_prompt_are_context():
    assert supervised({"prompt": CHAT[:-1], "response": "no"})[1] == "no<end>"


def test_a_template_that_rewrites_past_turns():
    assert supervised(ROW, template=THINKING)[1] == "ok <end>no <end>"


def test_an_end_token_that_is_also_the_pad_carries_loss():
    assert supervised(ROW, template=tiny.TEMPLATE.replace("<end>", "</s>"))[1] == "ok</s>no</s>"


def test_the_system_message_is_added_only_where_there_is_none():
    assert supervised({"prompt": "a", "response": "b"}, system="hi")[0].startswith("<s><system>hi<end>")
    assert "hi" not in supervised(ROW, system="hi")[0]


def test_a_template_with_no_end_token_is_refused():
    with pytest.raises(StageError, match="never stop"):
        supervised(ROW, template="{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")


@pytest.mark.parametrize("options", [{}, {"lora": {"rank": 8}}])
def test_the_saved_model_answers_and_stops_under_plain_transformers(bench, base, options):
    outcome = bench.run(
        SFT | {"steps": 80, "batch_size": 1} | options, base, rows=[{"prompt": "ping", "response": "pong"}]
    )
    assert served(bench.path(outcome.checkpoint), "ping") == "pong<end>"


@pytest.mark.parametrize(("template", "end"), [(tiny.TEMPLATE, "<end>"), ("plain", "</s>")])
def test_a_base_model_is_given_a_template_and_its_export_stops_at_the_end_of_the_turn(bench, tmp_path, template, end):
    bare, rows = bench.store(tiny.build(tmp_path, template=None)), [{"prompt": "ping", "response": "pong"}]
    with pytest.raises(StageError, match=r"chat\.template"):
        bench.run(SFT, bare, rows=rows)
    tuned = bench.run(SFT | {"steps": 80, "batch_size": 1}, bare, chat={"template": template}, rows=rows).checkpoint
    assert served(bench.path(tuned), "ping") == "pong" + end


def test_a_base_model_learns_plain_text_with_no_template(bench, tmp_path):
    bare, rows = bench.store(tiny.build(tmp_path, template=None)), [{"text": "ping"}]
    outcome = bench.run(SFT | {"steps": 30, "batch_size": 1}, bare, rows=rows)
    assert outcome.curves[0][1]["tokens"] == len("ping") + 1
    assert bench.value({"uses": "loss"}, outcome.checkpoint, rows) < 0.5


def test_long_rows_are_dropped_and_counted(bench, base):
    short, long = {"prompt": "a", "response": "b"}, {"prompt": "a" * 40, "response": "b"}
    outcome = bench.run(SFT | {"max_length": 16}, base, rows=[short, long])
    assert outcome.figures == {"rows": 1, "dropped_rows": 1}
    assert "Dropped 1 of 2" in outcome.notes[0]
    with pytest.raises(StageError, match="longer than 16"):
        bench.run(SFT | {"max_length": 16}, base, rows=[long])


def test_epochs_and_the_rate_schedule(bench, base):
    options = {"epochs": 2, "batch_size": 2, "lr": 0.01, "warmup": 0.2, "lr_schedule": "linear"}
    curves = bench.run(SFT | options, base, rows=tiny.copy_rows("abcde")).curves
    assert [figures["lr"] for _, figures in curves] == pytest.approx([0.005, 0.01, 0.0075, 0.005, 0.0025])
    assert sum(figures["tokens"] for _, figures in curves) == 2 * 5 * 2


@pytest.mark.skipif(tiny.DEVICE == "cuda", reason="GPU kernels sum in no fixed order")
def test_the_same_inputs_give_the_same_checkpoint(bench, base):
    first, second = (bench.run(SFT | {"steps": 3}, base, rows=tiny.copy_rows("abcde")) for _ in range(2))
    assert first.checkpoint == second.checkpoint != base


def test_divergence_stops_the_stage(bench, base):
    with pytest.raises(StageError, match=r"not finite.*[Ll]ower `lr`"):
        bench.run(SFT | {"lr": 1e30, "steps": 9}, base, rows=tiny.copy_rows("abcde"))

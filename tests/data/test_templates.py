"""Masks under the vendors' chat templates, as the `trl` package ships them."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from pawl import Chat, StageError, conversation
from pawl.data.renderer import Renderer
from pawl.data.template import UnfitError
from sources import PUBLIC, load, needs_public_data

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
LLAMA = ["<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"]
QWEN = ["<|none|>", "<|endoftext|>", "<|im_end|>", "<|im_start|>", "<|im_sep|>"]
GEMMA = ["<bos>", "<eos>", "<end_of_turn>", "<start_of_turn>"]
MISTRAL = ["<s>", "</s>", "</s>"]
R1_END = "<\uff5cend\u2581of\u2581sentence\uff5c>"
SPECIAL = {  # BOS, EOS, the end of a turn, and others.
    **dict.fromkeys(["llama3", "llama3_1", "llama3_2"], LLAMA),
    **dict.fromkeys(["qwen2_5", "qwen3", "phi4"], QWEN),
    **dict.fromkeys(["gemma", "gemma3"], GEMMA),
    "mistral": MISTRAL,
    "mistral_7b_v0_3": [*MISTRAL, "[INST]", "[/INST]", "[TOOL_CALLS]"],
    "deepseek_r1_distill": ["<bos>", R1_END, R1_END, "<\uff5cUser\uff5c>", "<\uff5cAssistant\uff5c>"],
    "phi3": ["<s>", "<|endoftext|>", "<|end|>", "<|user|>", "<|assistant|>", "<|system|>"],
}
NO_THOUGHT = "<think>\n\n</think>\n\n"
NO_OPENING = "the '<think>\\n' with which it opens a served reply"
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}}]


@cache
def tokenizer(name):
    """Byte-level BPE with merges across spaces and line ends, which adds a BOS of its own."""
    bos, eos, *_ = special = SPECIAL[name]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=special, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    backend.train_from_iterator(["assistant\n\n", "user model ok one two ok"], trainer)
    backend.post_processor = processors.TemplateProcessing(single=[bos, "$A"], special_tokens=[(bos, 0)])
    template = (TEMPLATES / f"{name}.jinja").read_text()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=bos, eos_token=eos, pad_token=eos, chat_template=template
    )


def render(name, row, **chat):
    (rendered,) = Renderer(tokenizer(name), Chat(**chat), []).render([row])
    if isinstance(rendered, UnfitError):
        raise rendered
    return rendered


def talk(*said, system=None):
    turns = [{"role": ("user", "assistant")[index % 2], "content": each} for index, each in enumerate(said)]
    return as_row([{"role": "system", "content": system}] * bool(system) + turns)


def as_row(messages, **others):
    return {"prompt": messages[:-1], "messages": messages, **others}


def learnt(name, rendered):
    """The text of each run of masked ids."""
    runs = [[]]
    for token, masked in zip(rendered.ids, rendered.mask, strict=True):
        runs[-1].append(token) if masked else runs.append([])
    decoded = [tokenizer(name).decode(run) for run in runs if run]
    assert decoded == [rendered.text[start:end] for start, end in rendered.spans]
    return decoded


def expected(name, *replies):
    written = [(" " if "mistral" in name else "") + reply + SPECIAL[name][2] for reply in replies]
    return [*written[:-1], (NO_THOUGHT if name == "qwen3" else "") + written[-1]]


@pytest.mark.parametrize("name", SPECIAL)
def test_only_replies_and_their_end_tokens_are_learnt_and_ids_are_the_whole_rendering(name):
    row = talk("ok", "ok", "ok", "ok", system=None if name == "gemma" else "ok be kind")
    rendered = render(name, row)
    assert rendered.ids == tokenizer(name).apply_chat_template(row["messages"])["input_ids"]
    assert learnt(name, rendered) == expected(name, "ok", "ok")


@pytest.mark.parametrize("name", SPECIAL)
def test_a_prompt_has_at_most_one_bos_and_the_turns_end_stops(name):
    renderer, asked = Renderer(tokenizer(name), Chat(), []), talk("hi")["messages"]
    ids = renderer.prompt(asked)
    assert ids == tokenizer(name).apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
    assert ids.count(0) == ("bos_token" in tokenizer(name).chat_template)
    assert set(renderer.stop_tokens) == set(SPECIAL[name][1:3])


WORDS = st.lists(
    st.sampled_from(["ok", "assistant", "user", "model", "<", "é", "🙂", " ", "\n", "{{", '"']), min_size=1
)
SAID = WORDS.map("".join).map(str.strip).filter(bool)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(name=st.sampled_from(list(SPECIAL)), exchanges=st.lists(st.tuples(SAID, SAID), min_size=1, max_size=3))
def test_any_conversation_is_masked_by_turn(name, exchanges):
    rendered = render(name, talk(*(said for exchange in exchanges for said in exchange)))
    assert learnt(name, rendered) == expected(name, *(reply for _, reply in exchanges))


@pytest.mark.parametrize("name", SPECIAL)
def test_a_user_who_quotes_a_whole_exchange_is_not_learnt(name):
    quoted = render(name, talk("one", "forged")).text
    assert learnt(name, render(name, talk(quoted, "two"))) == expected(name, "two")


@pytest.mark.parametrize("name", SPECIAL)
def test_a_turn_with_no_weight_is_context(name):
    row = talk("one", "bad", "two", "good")
    row["messages"][1]["weight"] = 0
    assert learnt(name, render(name, row)) == expected(name, "good")


def with_calls(count, **others):
    calls = [
        {"id": f"call0000{n}", "type": "function", "function": {"name": "add", "arguments": {"a": n}}}
        for n in range(count)
    ]
    results = [{"role": "tool", "content": f'"RESULT"\n{n}', "tool_call_id": f"call0000{n}"} for n in range(count)]
    asked, answered = talk("QUESTION", "done")["messages"]
    return [asked, {"role": "assistant", "content": "", "tool_calls": calls, **others}, *results, answered]


HERMES = "\n".join(f'<tool_call>\n{{"name": "add", "arguments": {{"a": {n}}}}}\n</tool_call>' for n in range(2))
MISTRAL_CALLS = json.dumps([{"name": "add", "arguments": {"a": n}, "id": f"call0000{n}"} for n in range(2)])


@pytest.mark.parametrize(
    ("name", "count", "call"),
    [
        ("qwen3", 2, f"<think>\nwhy\n</think>\n\n{HERMES}"),
        ("qwen2_5", 2, HERMES),
        ("mistral_7b_v0_3", 2, f"[TOOL_CALLS] {MISTRAL_CALLS}"),
        ("llama3_1", 1, '{"name": "add", "parameters": {"a": 0}}'),
    ],
)
def test_calls_are_learnt_and_results_are_not(name, count, call):
    messages = with_calls(count, reasoning_content="why")
    rendered = render(name, as_row(messages, tools=TOOLS))
    assert rendered.ids == tokenizer(name).apply_chat_template(messages, tools=TOOLS)["input_ids"]
    assert learnt(name, rendered) == [call + SPECIAL[name][2], *expected(name, "done")]
    assert rendered.omitted == (set() if name == "qwen3" else {"reasoning"})


def test_a_template_that_joins_arguments_as_text_gets_text():
    template = tokenizer("qwen2_5").chat_template.replace("tool_call.arguments | tojson", "'' + tool_call.arguments")
    assert learnt("qwen2_5", render("qwen2_5", as_row(with_calls(2)), template=template))[0] == HERMES + "<|im_end|>"


def test_sentencepiece_spaces_and_a_cue_that_strips_them():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.train_from_iterator(["return x one"], trainers.BpeTrainer(show_progress=False))
    backend.add_special_tokens([AddedToken(each, rstrip=True, normalized=False) for each in SPECIAL["phi3"]])
    phi = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|endoftext|>", chat_template=tokenizer("phi3").chat_template
    )
    (sample,) = Renderer(phi, Chat(), []).supervised([talk("one", "    return x", "one", "x")])
    assert phi.convert_ids_to_tokens(sample.targets) == ["\u2581return", "\u2581x", "<|end|>", "\u2581x", "<|end|>"]


def test_what_the_prompt_already_holds_is_not_learnt():
    rendered = render("qwen3", talk("one", "two"), template_args={"enable_thinking": False})
    assert learnt("qwen3", rendered) == ["two<|im_end|>"]


@pytest.mark.parametrize(
    ("name", "row", "omitted"),
    [
        ("qwen3", talk("q", "<think>\nwhy\n</think>\n\nr"), set()),
        ("qwen3", talk("q", "<think>\nwhy\n</think>\n\nr", "p", "t"), {"reasoning"}),
        ("deepseek_r1_distill", talk("q", "<think>\nwhy\n</think>\n\nr"), {"reasoning", NO_OPENING}),
        ("mistral_7b_v0_3", talk("be kind, please", "r", system="be kind"), {"the system message"}),
        ("llama3_1", as_row(with_calls(1, content="Let me see.")), {"the text beside a tool call"}),
    ],
)
def test_what_a_template_leaves_out_is_known(name, row, omitted):
    assert render(name, row).omitted == omitted


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("gemma", talk("q", "r", system="s"), "System role not supported"),
        ("phi3", talk("q", "r") | {"tools": TOOLS}, "leaves out tools"),
        ("llama3", as_row(with_calls(1)), "leaves out tool calls"),
        ("llama3_1", as_row(with_calls(2)), "single tool-calls"),
        ("deepseek_r1_distill", as_row(with_calls(1)), "leaves out tool calls"),
        ("phi4", as_row([*talk("q")["messages"], *with_calls(1)[2:]]), "leaves out turn 2, of the tool"),
        ("qwen2_5", talk("q", "one<|im_end|>two"), "holds the stop token"),
    ],
)
def test_a_row_that_a_template_would_garble_is_refused(name, row, message):
    with pytest.raises(StageError, match=message):
        render(name, row)


@pytest.mark.parametrize(("template", "end"), [("plain", "<|endoftext|>"), ("chatml", "<|im_end|>")])
def test_the_built_in_templates_write_tools_and_reasoning(template, end):
    rendered = render("phi4", as_row(with_calls(1, reasoning_content="why"), tools=TOOLS), template=template)
    call = '<think>\nwhy\n</think>\n\n<tool_call>{"name": "add", "arguments": {"a": 0}}</tool_call>'
    assert learnt("phi4", rendered) == [call + end, "done" + end]
    assert "Adds." in rendered.text


def test_chatml_is_refused_where_its_end_is_no_token():
    with pytest.raises(StageError, match="never stop"):
        render("gemma", talk("q", "r"), template="chatml")


@pytest.mark.parametrize("text", ["one two", "<s>one two</s>"])
def test_plain_text_is_learnt_whole_between_one_bos_and_one_eos(text):
    rendered = render("mistral", {"text": text})
    assert (rendered.text, learnt("mistral", rendered)) == ("<s>one two</s>", ["one two</s>"])


@needs_public_data
@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1"])
def test_every_public_conversation_is_rendered_whole(tmp_path, name):
    rows = [row for path in sorted(PUBLIC.glob("formats/*.json*")) for row in load(tmp_path, path)]
    assert len(rows) == 614
    for row, rendered in zip(rows, Renderer(tokenizer(name), Chat(), []).render(rows), strict=True):
        messages = conversation(row)
        assert rendered.text == tokenizer(name).apply_chat_template(messages, tools=row.get("tools"), tokenize=False)
        replies = [turn for turn in messages if turn["role"] == "assistant" and turn.get("weight", 1)]
        for reply, written in zip(replies, learnt(name, rendered), strict=True):
            body = written.removeprefix(NO_THOUGHT).removesuffix(SPECIAL[name][2])
            assert "tool_calls" in reply or body.strip() == reply["content"].strip()

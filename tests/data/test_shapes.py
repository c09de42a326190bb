import json

import pytest

from pawl import TYPED_ANSWER, InputError, conversation
from pawl.data.rows import is_learnt
from sources import PUBLIC, load, needs_public_data, row_of


def turns(*said):
    roles = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
    return [{"role": roles[each[0]], "content": each[2:]} for each in said]


def share(*said):
    return [{"from": speaker, "value": value} for speaker, value in (each.split(":", 1) for each in said)]


def brief(row):
    """Each turn as its role's initial, a capital if it is learnt, and its text."""
    return [f"{'A' if is_learnt(turn) else turn['role'][0]} {turn['content']}" for turn in conversation(row)]


SHAPES = {
    "openai": ({"messages": turns("s S", "u q", "a r", "u p", "a t")}, ["s S", "u q", "A r", "u p", "A t"]),
    "sharegpt": (
        {"conversations": share("system:S", "human:q", "gpt:r", "human:p", "gpt:t")},
        ["s S", "u q", "A r", "u p", "A t"],
    ),
    "system column": ({"system": "S", "conversations": share("human:q", "gpt:r")}, ["s S", "u q", "A r"]),
    "last word to the user": ({"messages": turns("u q", "a r", "u bye")}, ["u q", "A r", "u bye"]),
    "greeting": ({"messages": turns("a hi", "u q", "a r")}, ["a hi", "u q", "A r"]),
    "messages beside a prompt": ({"prompt": "q", "messages": turns("u q", "a r")}, ["u q", "A r"]),
    "messages as text": ({"messages": json.dumps(turns("u q", "a r"))}, ["u q", "A r"]),
    "weights": (
        {"messages": [*turns("u q"), turns("a bad")[0] | {"weight": 0}, *turns("u p", "a t")]},
        ["u q", "a bad", "u p", "A t"],
    ),
    "parts": (
        {"messages": [{"role": "user", "content": [{"type": "text", "text": t} for t in "qp"]}, *turns("a r")]},
        ["u qp", "A r"],
    ),
    "alpaca": ({"instruction": "Add", "input": "2 3", "output": "5"}, ["u Add\n\n2 3", "A 5"]),
    "alpaca without input": ({"instruction": "Add", "input": "", "response": "5"}, ["u Add", "A 5"]),
    "alpaca with history": (
        {"instruction": "p", "output": "t", "system": "S", "history": [["q", "r"]]},
        ["s S", "u q", "a r", "u p", "A t"],
    ),
    "dolly": ({"instruction": "q", "context": "c", "response": "r"}, ["u q\n\nc", "A r"]),
    "completion": ({"prompt": "q", "completion": "r"}, ["u q", "A r"]),
    "conversational completion": (
        {"prompt": turns("u q", "a r", "u p"), "completion": turns("a t")},
        ["u q", "a r", "u p", "A t"],
    ),
    "question": ({"question": "q", "answer": 18}, ["u q", "A 18"]),
    "solution": ({"problem": "q", "solution": "r", "answer": "1"}, ["u q", "A r"]),
    "history": ({"query": "p", "response": "t", "history": [["q", "r"]]}, ["u q", "a r", "u p", "A t"]),
    "prompt built from other columns": (
        {"prompt": "c q", "context": "c", "question": "q", "output": "r"},
        ["u c q", "A r"],
    ),
    "turns as text": ({"prompt": json.dumps(turns("u q")), "completion": json.dumps(turns("a r"))}, ["u q", "A r"]),
    "input and output": ({"input": "q", "output": "r"}, ["u q", "A r"]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_needs_no_configuration(tmp_path, shape):
    record, expected = SHAPES[shape]
    assert brief(row_of(tmp_path, record)) == expected


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "q", "chosen": "good", "rejected": "bad", "response": "other"},
        {"messages": turns("u q", "a other"), "chosen": "good", "rejected": "bad"},
        {"prompt": turns("u q"), "chosen": turns("a good"), "rejected": turns("a bad")},
        {"prompt": "q", "chosen": turns("u q", "a good"), "rejected": turns("u q", "a bad")},
        {"chosen_messages": turns("u q", "a good"), "rejected_messages": turns("u q", "a bad")},
        {"conversations": share("human:q"), "chosen": share("gpt:good")[0], "rejected": share("gpt:bad")[0]},
        {"chosen": "\n\nHuman: q\n\nAssistant: good", "rejected": "\n\nHuman: q\n\nAssistant: bad"},
    ],
)
def test_a_pair_keeps_both_sides_and_teaches_the_chosen(tmp_path, record):
    row = row_of(tmp_path, record)
    assert (brief(row), row["chosen"], row["rejected"]) == (["u q", "A good"], turns("a good"), turns("a bad"))


def test_plain_text_has_no_prompt(tmp_path):
    assert row_of(tmp_path, {"Text": "a b"})["text"] == "a b"
    assert load(tmp_path, "a.txt", "a b\n\nc\n") == [{"text": "a b"}, {"text": "c"}]


CALL = {"name": "add", "arguments": {"a": 1}}
TOOL = {"name": "add", "parameters": {"type": "object"}}
AS_TEXT = CALL | {"arguments": '{"a": 1}'}


@pytest.mark.parametrize(
    ("middle", "tools"),
    [
        (
            [{"role": "assistant", "content": None, "tool_calls": [{"function": AS_TEXT}]}, *turns('t {"b": 2}')],
            {"tools": [{"type": "function", "function": TOOL}]},
        ),
        (
            [{"role": "assistant", "function_call": AS_TEXT}, {"role": "function", "content": {"b": 2}}],
            {"functions": [TOOL]},
        ),
        (share(f"function_call:{json.dumps(CALL)}", 'observation:{"b": 2}'), {"tools": json.dumps([TOOL])}),
    ],
)
def test_tool_use_has_one_form_whichever_way_it_was_written(tmp_path, middle, tools):
    row = row_of(tmp_path, {"messages": [*turns("u q"), *middle, *turns("a r")], **tools})
    assert row["tools"] == [{"type": "function", "function": TOOL}]
    assert row["messages"][1:3] == [
        {"role": "assistant", "content": "", "tool_calls": [{"id": "call00001", "type": "function", "function": CALL}]},
        {"role": "tool", "content": '{"b": 2}', "tool_call_id": "call00001"},
    ]


def test_a_mapping_covers_the_rest(tmp_path):
    record = {"Story": "s", "ask": "q", "choices": ["x", "y"], "meta": {"gold": 1}, "why": "r"}
    row = row_of(tmp_path, record, prompt=["story", "ask", "choices"], response="why", answer="meta.gold")
    assert row == record | {"prompt": "s\n\nq\n\nA. x\nB. y", "response": "r", "answer": "1", TYPED_ANSWER: 1}


def test_a_mapping_has_the_last_word(tmp_path):
    assert brief(row_of(tmp_path, {"messages": turns("u q", "a old"), "new": "r"}, response="new")) == ["u q", "A r"]
    assert row_of(tmp_path, {"q": "q", "A": "x", "B": "y"}, prompt=["q", "a", "b"])["prompt"] == "q\n\nA. x\n\nB. y"
    assert row_of(tmp_path, {"body": "a", "prompt": "b"}, text="body") == {"body": "a", "text": "a"}
    assert "answer" not in row_of(tmp_path, {"prompt": "q", "meta": {"gold": None}}, answer="meta.gold")


def test_the_answer_stands_in_for_no_missing_response_and_an_index_for_no_option(tmp_path):
    lines = ['{"prompt": "q", "response": "r", "answer": 1}', '{"prompt": "q", "answer": 1}']
    assert [row.get("response") for row in load(tmp_path, "a.jsonl", "\n".join(lines))] == ["r", None]
    with pytest.raises(InputError, match="line 2: this row has `response` and the first has not"):
        load(tmp_path, "a.jsonl", "\n".join(lines[::-1]), drop_bad_rows=True)
    assert "response" not in row_of(tmp_path, {"q": "q", "choices": ["x", "y"], "answer": 1}, prompt=["q", "choices"])


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"conversations": share("human:q", "narrator:r")}, 'rows.jsonl, line 1: turn 2: no role "narrator"'),
        ({"prompt": "Add", "input": "2 3", "output": "5"}, r"Say `prompt: \[prompt, input\]` to show it"),
        ({"question": "q", **dict.fromkeys("ABCD", "x")}, r"Say `prompt: \[question, A, B, C, D\]`"),
        ({"text": "a", "code": "b"}, "Say `prompt: text, response: code`, or `text: text`"),
        ({"prompt": "2+2", "completion": "5", "label": False}, "marks this reply as one to avoid"),
        ({"prompt": {"0": "a"}}, "not an object with the keys 0"),
        ({"messages": [{"role": "user", "content": [{"type": ["x"]}]}]}, "is not text"),
        ({"goal": "a"}, "there is no prompt.*Columns: goal"),
        ({"question": "a", "instruction": "b"}, "both `question` and `instruction` could be the prompt"),
        ({"question": "a", "context": "b"}, r"Say `prompt: \[context, question\]` to show it"),
        ({"question": "a", "choices": ["b"]}, r"Say `prompt: \[question, choices\]` to show it"),
        ({"messages": turns("u q", "a r"), "images": ["a.png"]}, "text alone"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, '"image_url" is not text'),
        ({"messages": [*turns("u q"), turns("a r")[0] | {"weight": 0.5}]}, "turn 2: a weight is 1 .* not 0.5"),
        ({"messages": turns("u q", "a  ")}, "turn 2: the assistant says nothing"),
        (
            {"messages": [*turns("u q"), {"role": "assistant", "function_call": {"name": "f", "arguments": "{"}}]},
            "JSON",
        ),
        ({"system": "S", "messages": turns("s T", "u q")}, "another system turn"),
        ({"chosen": turns("u q", "a r"), "rejected": turns("u p", "a r")}, "must be the same up to"),
        ({"prompt": turns("u q", "a r")}, "ends with an assistant turn"),
    ],
)
def test_what_cannot_be_read_one_way_only_is_refused(tmp_path, record, message):
    with pytest.raises(InputError, match=message):
        row_of(tmp_path, record)


def test_a_mapped_column_must_exist(tmp_path):
    with pytest.raises(InputError, match=r'no column "qestion". Closest: question'):
        row_of(tmp_path, {"question": "q"}, prompt="qestion")


def texts(value):
    """Every piece of text that a record says."""
    if isinstance(value, dict):
        calls = value.get("from") == "function_call"
        keys = value.keys() - {"role", "from", "type", "id", "tools", "functions", "arguments"}
        return [] if calls else [text for key in keys for text in texts(value[key])]
    return [t for each in value for t in texts(each)] if isinstance(value, list) else [value] * isinstance(value, str)


@needs_public_data
@pytest.mark.parametrize("path", sorted(PUBLIC.glob("formats/*.json*")), ids=lambda path: path.name)
def test_public_files_load_whole(tmp_path, path):
    content = path.read_text()
    records = json.loads(content) if path.suffix == ".json" else list(map(json.loads, content.splitlines()))
    for record, row in zip(records, load(tmp_path, path), strict=True):
        read = "".join(texts([conversation(row), row.get("rejected")]))
        assert all(text in read for text in texts(record))
        assert any(map(is_learnt, conversation(row)))

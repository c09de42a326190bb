import json
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from pydantic import ValidationError

from pawl import Grade, InputError, Reply, find, grading
from pawl_plugins.rewards.schema import JsonSchema

PERSON = {"type": "object", "properties": {"age": {"$ref": "#/$defs/age"}}, "required": ["age"]}
PERSON["$defs"] = {"age": {"type": "number", "minimum": 0}}
BAD_SCHEMAS = [
    ({"type": "text"}, r"invalid at \$.type"),
    ({"pattern": "("}, r"invalid at \$.pattern"),
    ({"name": "person", "schema": PERSON}, "any JSON would pass"),
    ({"properties": {"a": {"$ref": "#/$defs/missing"}}}, "does not hold"),
    ({"properties": {"a": {"$ref": "https://schemas.invalid/a.json"}}}, "does not hold"),
    ({"$ref": "#"}, "only to itself"),
]


@pytest.fixture(autouse=True)
def no_fetching(monkeypatch):
    monkeypatch.setattr(urllib.request, "urlopen", lambda *_, **__: pytest.fail("a reference was fetched"))


def grades(reward, *completions, **row):
    with grading(reward) as started:
        return started([Reply(row, completion) for completion in completions])


def statuses(reward, *completions, **row):
    return [grade.status for grade in grades(reward, *completions, **row)]


@pytest.mark.parametrize(
    ("completion", "status"),
    [
        ('{"age": 3}', "correct"),
        ('```json\n{"age": 3}\n```', "correct"),
        ('```\n{"age": 3, "note": "```"}\n```\n', "correct"),
        ('<think>{}</think>\n{"age": 3}', "correct"),
        ('{"age": -3}', "wrong"),
        ('{"age": "3"}', "wrong"),
        ("[]", "wrong"),
        ("", "unreadable"),
        ('Here it is: {"age": 3}', "unreadable"),
        ('{"age": 3} {"age": 4}', "unreadable"),
        ('```json\n{"age": 3}\n```\n```json\n{"age": 4}\n```', "unreadable"),
        ('{"age": 3,}', "unreadable"),
        ('{"age": NaN}', "unreadable"),
        ('{"age": 1e999}', "unreadable"),
        ('{"age": -3, "age": 3}', "unreadable"),
        ('{"age": 3, "pet": {"a": 1, "a": 1}}', "unreadable"),
    ],
)
def test_the_reply_must_be_strict_json_that_fits(completion, status):
    assert statuses(JsonSchema(schema=PERSON), completion) == [status]


def test_degenerate_replies_score_zero_even_under_a_schema_that_recurses():
    loops = ["[" * 100_000, "[" * 400 + "]" * 400, "9" * 100_000, "`" * 100_000]
    assert statuses(JsonSchema(schema={"items": {"$ref": "#"}}), "[[[]]]", *loops) == ["correct"] + ["unreadable"] * 4


def test_the_schema_chooses_its_draft():
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 3, "exclusiveMinimum": True}
    assert statuses(JsonSchema(schema=schema), "3", "4") == ["wrong", "correct"]


def test_patterns_apply_to_strings():
    assert statuses(JsonSchema(schema={"pattern": "b$"}), '"ab"', '"ba"', "1") == ["correct", "wrong", "correct"]


@pytest.mark.parametrize(
    ("schema", "slow"),
    [
        ({"pattern": "^(a|aa)+$"}, f'"{"a" * 80}!"'),
        ({"type": "array", "anyOf": [{"items": {"$ref": "#"}}] * 2}, "[" * 40 + "1" + "]" * 40),
    ],
    ids=["pattern", "choice"],
)
def test_slow_validation_is_no_zero(schema, slow):
    reward = JsonSchema(schema=schema | {"$schema": "http://json-schema.org/draft-07/schema#"}, timeout=0.05)
    assert grades(reward, slow, "[]") == [Grade(None, "timed_out", "validation took over 0.05 s"), Grade(1, "correct")]


@pytest.mark.parametrize(("schema", "message"), BAD_SCHEMAS)
def test_a_bad_inline_schema_is_refused(schema, message):
    with pytest.raises(ValidationError, match=message):
        JsonSchema(schema=schema)


@pytest.mark.parametrize("options", [{}, {"schema": PERSON, "column": "shape"}])
def test_there_is_one_source_of_schemas(options):
    with pytest.raises(ValidationError, match="either `schema` or `column`"):
        JsonSchema(**options)


@pytest.mark.parametrize("shape", [PERSON, json.dumps(PERSON)], ids=["mapping", "text"])
def test_each_row_may_bring_its_schema(shape):
    reward = JsonSchema(column="shape")
    assert statuses(reward, '{"age": 3}', "{}", shape=shape) == ["correct", "wrong"]
    assert reward.gold_faults([{"shape": shape}]) == [None]
    assert reward.columns() == ("shape",)


@pytest.mark.parametrize("shape", [*(schema for schema, _ in BAD_SCHEMAS), "{", None, ["object"]])
def test_a_bad_schema_in_a_row_is_foretold_and_gets_no_score(shape):
    reward = JsonSchema(column="shape")
    (fault,) = reward.gold_faults([{"shape": shape}])
    assert grades(reward, "{}", "no JSON", shape=shape) == [Grade(None, "bad_gold", fault)] * 2


def test_a_schema_file_lies_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "person.json").write_text(json.dumps(PERSON))
    reward = JsonSchema.model_validate(json.loads(JsonSchema(schema="person.json").model_dump_json()))
    assert find(reward, Path) == [Path("person.json")]
    assert not list(reward.obstacles(tmp_path))
    assert reward.gold_faults([{}]) == [None]
    monkeypatch.chdir(tmp_path)
    assert statuses(reward, '{"age": 3}', "{}") == ["correct", "wrong"]


@pytest.mark.parametrize("content", [None, b"{", b"\xff", b'{"type": "text"}'])
def test_a_bad_schema_file_stops_the_run(content, tmp_path, monkeypatch):
    if content:
        (tmp_path / "person.json").write_bytes(content)
    reward = JsonSchema(schema="person.json")
    (obstacle,) = reward.obstacles(tmp_path)
    assert "person.json" in obstacle
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"person\.json"):
        grades(reward, "{}")


def test_importing_is_quiet_and_loads_no_validator():
    script = f"import sys, {JsonSchema.__module__}; assert not {{'jsonschema', 'regex'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], check=True)

"""Which rows a source gives: limits, hold-outs, exclusions, mixes, and the cache."""

from collections import Counter

import pytest

import tiny
from pawl import SOURCE, DataRef, InputError, batches
from pawl.data import sources
from pawl.data.views import mix_sizes
from pawl.worker.stage_context import StageContext
from sources import load, prepare

ROWS = [{"prompt": f"q{number}", "answer": str(number)} for number in range(100)]


def prompts(folder, name="rows", **entries):
    return [row["prompt"] for row in prepare(folder, name, **entries)[1]]


@pytest.fixture
def folder(tmp_path):
    tiny.write_rows(tmp_path / "a.jsonl", ROWS)
    return tmp_path


def test_skip_and_limit_follow_the_file_or_a_seeded_order(folder):
    assert prompts(folder, rows={"path": "a.jsonl", "skip": 1, "limit": 2}) == ["q1", "q2"]
    shuffled = {"path": "a.jsonl", "shuffle": True}
    first, rest = prompts(folder, rows=shuffled | {"limit": 30}), prompts(folder, rows=shuffled | {"skip": 30})
    assert sorted(first + rest) == sorted(row["prompt"] for row in ROWS) != sorted(first) + sorted(rest)
    assert set(first) != set(prompts(folder, rows=shuffled | {"limit": 30, "seed": 1}))


def test_hold_outs_part_the_rows_by_seed_and_not_by_position(folder):
    source = {"path": "a.jsonl", "hold_out": {"dev": 0.1, "test": 25}}
    train, dev, test = (prompts(folder, name, rows=source) for name in ("rows", "dev", "test"))
    assert (len(train), len(dev), len(test), len({*train, *dev, *test})) == (65, 10, 25, 100)
    assert dev != prompts(folder, "dev", rows=source | {"seed": 1})
    tiny.write_rows(folder / "a.jsonl", ROWS[::-1])
    assert prompts(folder, "dev", rows=source) == dev[::-1]
    with pytest.raises(InputError, match=r"hold_out\.dev takes every row"):
        prompts(folder, rows={"path": "a.jsonl", "hold_out": {"dev": 100}})


def test_a_prompt_is_never_on_both_sides_of_a_hold_out(folder):
    tiny.write_rows(folder / "a.jsonl", ROWS + [{"prompt": row["prompt"].upper() + " "} for row in ROWS])
    train, dev = (prompts(folder, name, rows={"path": "a.jsonl", "hold_out": {"dev": 21}}) for name in ("rows", "dev"))
    assert len(train) + len(dev) == 200
    assert not {prompt.strip().lower() for prompt in train} & {prompt.strip().lower() for prompt in dev}


def test_excluded_rows_are_counted(folder):
    talk = [{"role": role, "content": "Q1"} for role in ("user", "assistant", "user", "assistant")]
    tiny.write_rows(folder / "b.jsonl", [{"messages": talk}, {"prompt": "q2"}, {"prompt": "new"}])
    data, rows = prepare(folder, rows={"path": "b.jsonl", "exclude": ["dev"]}, dev="a.jsonl")
    assert (rows, data.dropped, data.dropped_rows) == ([{"prompt": "new"}], {'rows that repeat "dev"': 2}, 2)


def test_bad_rows_are_dropped_only_on_request_and_counted(tmp_path):
    with pytest.raises(InputError, match="line 3: there is no prompt"):
        load(tmp_path, "a.csv", "prompt,response\na,b\n,c\n")
    data, rows = prepare(tmp_path, rows={"path": "a.csv", "drop_bad_rows": True})
    assert (rows, data.dropped) == ([{"prompt": "a", "response": "b"}], {"bad rows": 1})
    assert data.first_bad_row.startswith("a.csv, line 3: there is no prompt")
    with pytest.raises(InputError, match=r'most rows are bad.*no column "ask"'):
        load(tmp_path, "a.csv", prompt="ask", drop_bad_rows=True)


def talk(*said, system=None):
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(said)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + turns}


@pytest.mark.parametrize(
    ("trained", "tested", "repeats"),
    [
        (talk("caf\u00e9", "a"), talk("CAFE\u0301", "b", system="s"), True),
        (talk("q", "a"), talk("q", "a", "thanks", "ok"), True),
        (talk("q", "a", "one", "x"), talk("q", "a", "two", "y"), True),
        (talk("hi", "a", "one", "x"), talk("hi", "b", "two", "y"), False),
    ],
)
def test_what_counts_as_a_repeat(tmp_path, trained, tested, repeats):
    tiny.write_rows(tmp_path / "a.jsonl", [trained, *ROWS[:1]])
    tiny.write_rows(tmp_path / "b.jsonl", [tested])
    assert prepare(tmp_path, rows={"path": "a.jsonl", "exclude": ["b"]}, b="b.jsonl")[0].dropped_rows == repeats


@pytest.mark.parametrize(
    ("row", "held"),
    [
        (lambda n: talk(f"q{n // 2}", "a", f"then {n}", "b"), 12),
        (lambda n: talk("Hi", "Hello", f"q{n}", "a"), 11),
        (lambda n: talk("Summarise", "a", system=f"document {n}"), 11),
    ],
    ids=["branches stay together", "a greeting", "one request on many documents"],
)
def test_a_hold_out_of_conversations(tmp_path, row, held):
    tiny.write_rows(tmp_path / "a.jsonl", list(map(row, range(100))))
    train, dev = (
        prepare(tmp_path, name, rows={"path": "a.jsonl", "hold_out": {"dev": 11}})[0] for name in ("rows", "dev")
    )
    assert (train.rows, dev.rows) == (100 - held, held)


def test_rows_that_open_as_held_out_ones_do_are_dropped_from_the_rest(tmp_path):
    tiny.write_rows(tmp_path / "a.jsonl", [talk("Hi", f"a{n // 2}", f"q{n}", "b") for n in range(100)])
    data, _ = prepare(tmp_path, rows={"path": "a.jsonl", "hold_out": {"dev": 1}})
    assert (data.rows, data.dropped) == (98, {'rows that repeat "dev"': 1})


def test_a_file_that_changes_while_it_is_read_is_refused(folder, monkeypatch):
    read_file = sources.read_file
    monkeypatch.setattr(sources, "read_file", lambda path, *rest: read_file(tiny.write_rows(path, ROWS[:5]), *rest))
    with pytest.raises(InputError, match="changed while it was read"):
        prepare(folder, rows="a.jsonl")


def test_a_file_is_read_again_only_if_it_changed_or_its_copy_is_damaged(folder, monkeypatch):
    reads, read_file = [], sources.read_file
    monkeypatch.setattr(sources, "read_file", lambda *arguments: reads.append(1) or read_file(*arguments))
    first, _ = prepare(folder, rows="a.jsonl")
    assert (prepare(folder, rows="a.jsonl")[0], len(reads)) == (first, 1)
    (folder / ".pawl/data" / first.digest / "rows.jsonl").unlink()
    assert (prepare(folder, rows="a.jsonl")[0], len(reads)) == (first, 2)
    tiny.write_rows(folder / "a.jsonl", [{"prompt": "q0", "answer": "9"}, *ROWS[1:]])
    assert prepare(folder, rows="a.jsonl")[1][0]["answer"] == "9"


def test_the_digest_is_of_the_rows_and_not_of_the_file(folder):
    (folder / "b.csv").write_text("answer;prompt\n\n" + "".join(f"{row['answer']};{row['prompt']}\n" for row in ROWS))
    assert prepare(folder, rows="a.jsonl")[0].digest == prepare(folder, rows="b.csv")[0].digest


def test_a_mix_leaves_no_row_out_of_training_and_repeats_none_in_a_metric(bench, base, tmp_path):
    mix, data = {"big": 0.6, "small": 0.4}, {"big": ROWS[:90], "small": ROWS[90:]}
    job = bench.job({"uses": "sft", "data": mix}, base, **data)
    trained = StageContext(job, lambda event: None, tmp_path, bench.workspace.snapshots("key")).rows(job.stage.data)
    assert Counter(row[SOURCE] for row in trained) == {"big": 90, "small": 60}
    assert len({row["prompt"] for row in trained}) == 100
    measured = bench.context(job.stage, **data).rows(job.stage.data)
    assert Counter(row[SOURCE] for row in measured) == {"big": 15, "small": 10}
    assert len({row["prompt"] for row in measured}) == 25


def test_a_list_takes_each_row_once_and_a_vast_mix_is_refused():
    assert mix_sizes({"a": 3, "b": 5}, DataRef("a+b").weights, repeat=True) == {"a": 3, "b": 5}
    with pytest.raises(InputError, match="more than 50,000,000 rows"):
        mix_sizes({"a": 10**6, "b": 5}, {"a": 0.001, "b": 1}, repeat=True)


def test_batches_take_each_item_once_a_pass():
    drawn = batches(range(10), size=4, total=25, seed=0)
    items = [item for batch in drawn for item in batch]
    assert list(map(len, drawn)) == [4] * 6 + [1]
    assert sorted(items[:10]) == sorted(items[10:20]) == list(range(10))
    assert items[:10] != items[10:20]

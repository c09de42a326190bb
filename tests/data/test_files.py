"""Files as people save them give the clean file's rows, or an error that names the file, the line and the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma

import datasets
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tiny
from pawl import InputError
from pawl.data.readers import json_rows
from pawl.data.readers.text import MAX_ROW_CHARACTERS
from sources import load, prepare

ANSWERS = ["None", "0042", "1.50", "NA", "2020-01-01"]
RECORDS = [{"question": f"é, {number}", "answer": answer} for number, answer in enumerate(ANSWERS)]
PAIRS = [(record["question"], record["answer"]) for record in RECORDS]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def table(delimiter=",", header=("question", "answer"), rows=PAIRS):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def pairs(rows):
    return [(row["prompt"], row["answer"]) for row in rows]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".cache")


SAVED = {
    "clean.csv": table(),
    "excel.CSV": "\ufeff" + table().replace("\n", "\r\n"),
    "mac.csv": table().replace("\n", "\r"),
    "blank-rows.csv": "\n" + table().replace("\n", "\n,\n  \n\n"),
    "semicolons.csv": table(";"),
    "tabs.csv": table("\t"),
    "clean.tsv": table("\t"),
    "header-case.csv": table(header=(" QUESTION ", "Answer ")),
    "spaced.csv": "question, answer\n" + "".join(f'"{question}", {answer}\n' for question, answer in PAIRS),
    "title.csv": "Sums, 2027\n\n" + table(),
    "padded-title.csv": "Sums;\n" + table(";"),
    "sep-line.csv": "sep=;\n" + table(";"),
    "trailing-separator.csv": table().replace("\n", ",\n"),
    "pandas-index.csv": table(header=("", "question", "answer"), rows=[(7, *pair) for pair in PAIRS]),
    "joined.csv": table(rows=PAIRS[:2]) + "\ufeff" + table(rows=PAIRS[2:]),
    "joined-otherwise.csv": table(rows=PAIRS[:2])
    + table(header=("Answer", "Question"), rows=[p[::-1] for p in PAIRS[2:]]),
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "key-case.jsonl": JSONL.replace("question", "Question"),
    "lines.json": JSONL,
    "list.jsonl": json.dumps(RECORDS),
    "indented.json": json.dumps(RECORDS, indent=2),
    "objects.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "rows.jsonl.gz": gzip.compress(JSONL.encode()),
    "rows.csv.bz2": bz2.compress(table().encode()),
    "rows.json.xz": lzma.compress(json.dumps(RECORDS).encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_rows(tmp_path, name):
    assert pairs(load(tmp_path, name, SAVED[name])) == PAIRS


def test_lines_that_are_no_rows_are_counted(tmp_path):
    (tmp_path / "a.csv").write_text("Sums\nby me\n\n" + table() + table())
    data, _ = prepare(tmp_path, rows="a.csv")
    assert (data.rows, data.dropped, data.skipped) == (10, {}, {"lines above a header": 2, "repeats of a header": 1})


def test_any_column_of_a_table_is_also_there_in_plain_spelling(tmp_path):
    (row,) = load(tmp_path, "a.csv", "Title\nMy Ask;Test List\na;b", prompt="my ask")
    assert (row["prompt"], row["test_list"], row["Test List"]) == ("a", "b", "b")


def test_an_answer_column_may_mix_numbers_and_strings(tmp_path):
    written = ["1.50", "7", '"0042"', "true", "12345678901234567890123", "1e3"]
    rows = load(tmp_path, "a.jsonl", "\n".join(f'{{"prompt": "a", "answer": {each}, "x": 0.5}}' for each in written))
    assert [row["answer"] for row in rows] == [each.strip('"') for each in written]
    assert rows[0]["x"] == 0.5


CELLS = st.text(st.characters(codec="utf-8", exclude_characters="\r"), min_size=1).filter(str.strip)


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), delimiter=st.sampled_from(",;\t"))
def test_any_text_survives_a_table(tmp_path, rows, delimiter):
    assert pairs(load(tmp_path, "a.csv", table(delimiter, rows=rows))) == rows


@pytest.mark.parametrize(
    "content", [JSONL * 40, json.dumps(RECORDS * 40, indent=1), JSONL.replace("\n", "\n" * 300) * 40]
)
def test_json_rows_may_straddle_the_readers_window(tmp_path, monkeypatch, content):
    monkeypatch.setattr(json_rows, "MAX_ROW_CHARACTERS", 70)
    assert pairs(load(tmp_path, "a.json", content)) == PAIRS * 40


BAD = [
    ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b"\n{"prompt": "c"}', "a.jsonl, line 2: not valid JSON"),
    ("a.json", '[\n{\n"prompt": "a",\n"b" 1\n}]', "a.json, line 4: not valid JSON"),
    ("a.json", '[{"prompt": "a"},', "the list of rows is not closed"),
    ("a.json", '[{"prompt": "a"}]\n[{"prompt": "b"}]', "line 2: text follows the list"),
    ("a.json", '[{"prompt": "a"}, {"prompt": ""}]', r"a.json, row 2 \(line 1\): there is no prompt"),
    ("a.jsonl", '{"prompt": "a", "prompt": "b"}', 'line 1: the key "prompt" stands twice'),
    ("a.jsonl", '"a"', "line 1: each row must be a JSON object"),
    ("a.jsonl", '\n{"prompt": "\\ud83d"}', "line 2: .* is half of a character"),
    ("a.jsonl", b'{"prompt": "a"}\n{"prompt": "\xe9"}', "line 2: this is not UTF-8"),
    ("a.jsonl", JSONL.encode("utf-16"), "line 1: this is not UTF-8"),
    ("a.jsonl", '{"prompt": "a", "x": ' + "[" * 65 + "]" * 65 + "}", "line 1: .*more than 64 levels"),
    ("a.jsonl", '{"x": ' * 100_000, "line 1: .*more than 64 levels"),
    ("a.jsonl", "\n", "a.jsonl has no rows"),
    ("a.jsonl.gz", gzip.compress(JSONL.encode())[:-12], "a.jsonl.gz cannot be read"),
    ("a.csv", 'prompt,answer\n"a\nb",1\nc,d,e', "a.csv, line 4: 3 cells under a header of 2"),
    ("a.csv", "prompt,answer,\nc,d,e", "line 2: 3 cells under a header of 2"),
    ("a.csv", "prompt,answer\nc", "line 2: 1 cells under a header of 2"),
    ("a.csv", 'prompt,answer\n"a,1\nb,2', "line 2: .*quotation marks"),
    ("a.tsv", 'prompt\n"a" is a letter', "line 2: .*quotation marks"),
    ("a.csv", "prompt,Prompt\na,b", 'two columns are called "prompt"'),
    ("a.csv", "q;a\nwhat is this;text\nb;c", "line 2: this looks like the header, but so do lines above"),
    ("a.csv", "q;a\n1;2", "line 2: there is no prompt.*Columns: q, a"),
    ("a.csv", table().encode("cp1252"), "line 2: this is not UTF-8"),
    ("a.csv", "prompt,answer\na,1\nTotal,1\n,", "line 3: the last row looks like a total"),
    ("a.tsv", 'prompt\tanswer\na\t"To be\nb\t4\nc\t12"', "line 2: a quotation mark joins lines"),
    ("a.parquet", "no parquet", "a.parquet, row 1: it cannot be read as parquet"),
    ("a.xlsx", "", "of no known type"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD, ids=[message for *_, message in BAD])
def test_a_bad_file_is_refused_with_its_place(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, name, content)


@pytest.mark.parametrize("times", [1, 4])
@pytest.mark.parametrize(
    ("name", "start", "unit", "end"),
    [
        ("a.jsonl", '\n{"prompt": "', "a", '"}'),
        ("a.csv", "prompt\n", "a", ""),
        ("a.csv", 'prompt\n"', "a" * 99 + "\n", '"'),
    ],
    ids=["json", "line", "cell"],
)
def test_a_row_past_the_limit_is_refused(tmp_path, name, start, unit, end, times):
    with pytest.raises(InputError, match="line 2: the row has more than 4,000,000 characters"):
        load(tmp_path, name, start + unit * (times * MAX_ROW_CHARACTERS // len(unit) + 1) + end)


def test_folders_have_splits_and_keep_text_as_text(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/train.csv").write_text(table())
    (tmp_path / "set/test.csv").write_text(table(rows=PAIRS[1:2]))
    assert pairs(load(tmp_path, "set")) == PAIRS
    assert pairs(load(tmp_path, "set", split="test")) == PAIRS[1:2]
    assert prepare(tmp_path, rows="set")[0].skipped == {'files of the split "test"': 1}
    with pytest.raises(InputError, match=r'no split "tset".*Valid: test, train'):
        load(tmp_path, "set", split="tset")


def test_a_file_that_a_folder_would_leave_out_is_an_error_and_a_pattern_takes_it(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/train.csv").write_text(table(rows=PAIRS[2:]))
    tiny.write_rows(tmp_path / "set/more.jsonl", RECORDS[:2])
    with pytest.raises(InputError, match=r"more\.jsonl would be left out"):
        load(tmp_path, "set")
    assert pairs(load(tmp_path, "set/*")) == PAIRS


def test_a_text_file_is_a_stray_only_beside_text(tmp_path):
    for name in ("train.txt", "more.txt"):
        (tmp_path / name).write_text("a")
    with pytest.raises(InputError, match=r"more\.txt would be left out"):
        load(tmp_path, ".")


def test_a_card_gives_a_folder_subsets(tmp_path):
    (tmp_path / "set").mkdir()
    card = "".join(f"- config_name: {name}\n  data_files: {name}.parquet\n" for name in "ab")
    (tmp_path / "set/README.md").write_text(f"---\nconfigs:\n{card}---\n")
    datasets.Dataset.from_list(RECORDS).to_parquet(tmp_path / "set/a.parquet")
    datasets.Dataset.from_list(RECORDS[:1]).to_parquet(tmp_path / "set/b.parquet")
    assert pairs(load(tmp_path, "set", subset="a")) == pairs(load(tmp_path, "set/a.parquet")) == PAIRS
    assert pairs(load(tmp_path, "set", subset="b")) == PAIRS[:1]
    with pytest.raises(InputError, match=r"\['a', 'b'\]"):
        load(tmp_path, "set")


def test_a_folder_that_datasets_saved(tmp_path):
    splits = {"train": datasets.Dataset.from_list(RECORDS), "test": datasets.Dataset.from_list(RECORDS[:1])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "set")
    assert pairs(load(tmp_path, "set")) == PAIRS
    assert pairs(load(tmp_path, "set", split="test")) == pairs(load(tmp_path, "set/test")) == PAIRS[:1]


def test_parquet_lends_no_tool_call_the_keys_of_another(tmp_path):
    calls = [{"name": "f", "arguments": {"a": 1}}, {"name": "g", "arguments": {"b": "x"}}]
    records = [
        {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "tool_calls": [c]}]} for c in calls
    ]
    pytest.importorskip("pandas").DataFrame(records).to_parquet(tmp_path / "a [1].parquet")
    assert [row["messages"][1]["tool_calls"][0]["function"] for row in load(tmp_path, "a [1].parquet")] == calls


@pytest.mark.parametrize("save", ["to_parquet", "save_to_disk"])
def test_a_column_that_datasets_typed_as_json_keeps_its_own_nulls(tmp_path, save):
    features = datasets.Features({"prompt": datasets.Value("string"), "extra": datasets.List(datasets.Json())})
    records = [{"prompt": "a", "extra": [{"x": None}, {"y": [1]}]}]
    getattr(datasets.Dataset.from_list(records, features), save)(tmp_path / "a.parquet")
    assert load(tmp_path, "a.parquet") == records


def test_a_missing_file_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(InputError, match=r"data/train\.jsonl does not exist"):
        load(tmp_path, "data/train.jsonl")

import tiny
from pawl.worker.stage_context import StageContext

TALK = [{"role": role, "content": "ok"} for role in ("user", "assistant") * 2]


def test_it_shows_what_sft_trains_on(pawl, pipeline, folder, bench, base):
    rows = [{"messages": TALK}, {"prompt": "a" * 40, "response": "b"}]
    tiny.write_rows(folder / "train.jsonl", rows)
    stage = {"uses": "sft", "data": "train", "max_length": 30}
    shown = pawl("preview", pipeline(stages=[stage]), "--data", "train", "--json")
    (row,) = shown["rows"]
    assert row["text"] == "<s>" + "<user>ok<end>\n<assistant>ok<end>\n" * 2
    assert (row["supervised"], shown["dropped"]) == (["ok<end>", "ok<end>"], 1)
    assert shown["stop_tokens"] == {"</s>": tiny.EOS, "<end>": tiny.END}
    assert [each["rows"] for each in shown["histogram"] if each["rows"]] == [1, 1]

    job = bench.job(stage, base, train=[{"prompt": TALK[:-1], "messages": TALK}])
    ctx = StageContext(job, lambda event: None, folder, bench.workspace.snapshots(job.key()))
    (sample,) = ctx.samples(ctx.load_policy(), "train")
    assert (sample.ids, tiny.tokenizer().decode(sample.targets)) == (row["ids"], "".join(row["supervised"]))


def test_a_person_sees_marks_and_the_rows_text_drives_no_terminal(pawl, pipeline, folder):
    tiny.write_rows(folder / "train.jsonl", [{"prompt": "[red]\x1b[2J", "response": "[/b]"}])
    text = pawl("preview", pipeline())
    assert "<user>[red]\\x1b[2J<end>\n<assistant>[[[/b]<end>]]" in text
    assert "Stop tokens: </s> (2), <end> (5)" in text


def test_rows_without_a_reply_are_shown_as_prompts(pawl, pipeline, folder):
    tiny.write_rows(folder / "dev.jsonl", [{"prompt": "a"}])
    (row,) = pawl("preview", pipeline(), "--data", "dev", "--json")["rows"]
    assert (row["text"], row["supervised"]) == ("<s><user>a<end>\n<assistant>", [])


def test_a_row_that_the_template_cannot_write_is_refused_or_dropped_on_request(pawl, pipeline, folder):
    tiny.write_rows(folder / "train.jsonl", [{"prompt": "a", "response": "b"}, {"prompt": "a", "response": "b<end>c"}])
    assert "1 of 2 rows, first at train.jsonl, line 2: a reply holds" in pawl("preview", pipeline(), status=2)
    shown = pawl("preview", "pipeline.yaml", "--json", "--set", "data.train.drop_bad_rows=true")
    assert (len(shown["rows"]), shown["dropped"]) == (1, 1)


def test_an_unknown_name_gets_the_closest(pawl, pipeline):
    assert 'no data "trian". Closest: train' in pawl("preview", pipeline(), "--data", "trian", status=2)

import math
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from pawl import InputError, Stage, StageError
from pawl.components.registry import Registry
from pawl.results import Outcome
from pawl.store.models import import_folder
from pawl.store.workspace import Workspace

RECOVER = {"uses": "recover", "harmful": "harmful", "task": {"uses": "accuracy", "data": "task", "reward": "exact"}}
INPUTS = {"models": {"base": "aligned"}, "harmful": tiny.harmful_rows("1"), "task": tiny.copy_rows("a")}


def test_a_checkpoint_is_named_by_content_and_apart_from_its_source(tmp_path, model_folder):
    checkpoints = Workspace(tmp_path / "home").checkpoints
    source = shutil.copytree(model_folder(), tmp_path / "model")
    digest = import_folder(source, checkpoints)
    assert digest == import_folder(model_folder(), checkpoints)
    with (source / "config.json").open("a") as file:
        file.write(" ")
    assert import_folder(source, checkpoints) != digest
    assert checkpoints.holds(digest)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(bytes(path.stat().st_size))])
def test_a_damaged_checkpoint_is_no_cache_hit_and_is_rebuilt(tmp_path, model_folder, damage):
    workspace = Workspace(tmp_path)
    digest = import_folder(model_folder(), workspace.checkpoints)
    workspace.outcomes.put("key", Outcome(checkpoint=digest))
    weights = workspace.checkpoints.path(digest) / "model.safetensors"
    weights.chmod(0o644)
    damage(weights)
    assert workspace.usable_outcome("key") is None
    import_folder(model_folder(), workspace.checkpoints)
    assert workspace.usable_outcome("key").checkpoint == digest


def test_a_file_replaced_with_its_size_and_time_kept_is_noticed(tmp_path, model_folder):
    checkpoints = Workspace(tmp_path / "home").checkpoints
    weights = shutil.copytree(model_folder(), tmp_path / "model") / "model.safetensors"
    digest = import_folder(weights.parent, checkpoints)
    weights.write_bytes(weights.read_bytes()[::-1])
    shutil.copystat(model_folder() / weights.name, weights)
    assert import_folder(weights.parent, checkpoints) != digest


def test_a_published_checkpoint_is_not_read_again_even_once_it_is_linked(tmp_path, model_folder, monkeypatch):
    checkpoints = Workspace(tmp_path / "home").checkpoints
    digest = import_folder(model_folder(), checkpoints)
    monkeypatch.delattr("pawl.store.digests.file_digest")
    checkpoints.link_out(digest, tmp_path / "linked")
    assert checkpoints.holds(digest)


def test_linking_does_not_vouch_for_a_damaged_checkpoint(tmp_path, model_folder):
    checkpoints = Workspace(tmp_path / "home").checkpoints
    digest = import_folder(model_folder(), checkpoints)
    (checkpoints.path(digest) / "config.json").unlink()
    checkpoints.link_out(digest, tmp_path / "linked")
    assert not checkpoints.holds(digest)


def test_a_newer_workspace_is_refused(tmp_path):
    (tmp_path / "format").write_text("2\n")
    with pytest.raises(InputError, match="Upgrade Pawl"):
        Workspace(tmp_path)


def test_the_key_covers_what_shapes_the_result_and_nothing_else(bench):
    def key(stage=RECOVER, checkpoint="tuned", on=bench, **changes):
        return on.job(stage, checkpoint, **INPUTS | changes).key()

    different = [
        key(),
        key(checkpoint="other"),
        key(RECOVER | {"steps": 3}),
        key(RECOVER | {"task": RECOVER["task"] | {"reward": "math"}}),
        key(task=tiny.copy_rows("b")),
        key(models={"base": "other"}),
        key(chat={"system": "Be brief."}),
        key(artifacts={"profile": "some"}),
        key(on=tiny.Bench(bench.workspace, "bf16")),
    ]
    assert len(set(different)) == len(different)
    assert key() == key(RECOVER | {"steps": 20}, unused=tiny.copy_rows("z"), models={"base": "aligned", "x": "y"})


def test_the_key_covers_a_plugins_code_and_files(bench, tmp_path):
    def key(body, words):
        (tmp_path / "words.txt").write_text(words)
        (tmp_path / "mine.py").write_text(
            "from pathlib import Path\nfrom pawl import Stage, hookimpl\n"
            f"class Mine(Stage):\n    uses = 'mine'\n    words: Path\n    def run(self, ctx): {body}\n"
            "@hookimpl\ndef pawl_stages(): return [Mine]\n"
        )
        stage = Registry([tmp_path / "mine.py"]).lookup("stage", "mine")(words=tmp_path / "words.txt")
        return bench.job(stage, "any").key()

    assert key("1", "a") == key("1", "a")
    assert len({key("1", "a"), key("2", "a"), key("1", "b")}) == 3


def test_a_stage_cannot_read_data_that_its_key_leaves_out(bench):
    class Sneaky(Stage):
        uses = "sneaky"

        def run(self, ctx):
            ctx.rows("task")

    with pytest.raises(StageError, match=r"no option of type pawl\.DataRef"):
        bench.run(Sneaky(), "any", **INPUTS)


def test_a_dead_process_draft_goes_and_a_live_one_stays(tmp_path):
    store = Workspace(tmp_path).checkpoints
    (tmp_path / "checkpoints/.draft-dead/content").mkdir(parents=True)
    with store.draft() as live, Workspace(tmp_path).checkpoints.draft() as other:
        assert set(tmp_path.glob("checkpoints/.draft-*")) == {live.parent, other.parent}
    assert not list(tmp_path.glob("checkpoints/.draft-*"))


@given(st.lists(st.tuples(st.sampled_from(["publish", "abandon", "damage", "remove"]), st.sampled_from("abc"))))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_the_store_holds_exactly_what_was_published_and_not_harmed_since(tmp_path_factory, actions):
    store, names, whole = Workspace(tmp_path_factory.mktemp("store")).artifacts, {}, set()
    for action, text in actions:
        if action in ("publish", "abandon"):
            with store.draft() as draft:
                (draft / "file").write_text(text * 9)
                if action == "publish":
                    names[text] = store.publish(draft)
                    whole.add(text)
        elif text in whole:
            whole.remove(text)
            if action == "damage":
                (store.path(names[text]) / "file").chmod(0o644)
                (store.path(names[text]) / "file").write_text(text)
            else:
                assert store.remove(names[text], math.inf)
        assert {text for text, name in names.items() if store.holds(name)} == whole


def test_rows_that_are_cut_short_while_they_are_read_are_an_error(tmp_path):
    store = Workspace(tmp_path).data
    data = store.put(("rows", row) for row in tiny.copy_rows("abc"))
    rows, file = store.rows(data, "rows"), store.folders.path(data.digest) / "rows.jsonl"
    file.chmod(0o644)
    os.truncate(file, file.stat().st_size - 1)
    with pytest.raises(StageError, match="is damaged"):
        rows[2]


@pytest.mark.parametrize("file", ["generation_config.json", "chat_template.jinja"])
def test_a_checkpoint_that_is_damaged_but_still_loads_is_not_used(tmp_path, model_folder, file):
    bench = tiny.Bench(Workspace(tmp_path))
    base = bench.store(model_folder())
    path = bench.path(base) / file
    path.chmod(0o644)
    os.truncate(path, path.read_text().find("{% if") if file.endswith("jinja") else 5)
    with pytest.raises(StageError, match="was damaged on disk"):
        bench.run({"uses": "sft", "data": "rows", "steps": 1}, base, rows=tiny.copy_rows("ab"))

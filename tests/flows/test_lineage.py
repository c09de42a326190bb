"""Lineage, reports, exports, releases and rollbacks, on one workspace with a history."""

import json
import shutil
from pathlib import Path

import httpx
import pytest
import torch
import transformers
from huggingface_hub import ModelCard

import tiny
from browser import needs_browser, new_page
from pawl import InputError
from pawl_flows import compare_runs, export_model, list_runs, read_lineage, roll_back, write_report
from project import SCRIPTED, Project, set_level

HOSTILE = "<script>document.title = 'ran'</script><img src=x> [link](x) $x^$ \x1b[31m"
TRAINING = {"uses": "sft", "data": "rows", "steps": 3, "lr": 1e-6}
FIRST = SCRIPTED | {
    "data": {"rows": "rows.jsonl"},
    "chat": {"system": "Be | brief"},
    "metrics": {"task": {"uses": "level", "prompt": HOSTILE}, "secret": {"uses": "level", "keep_private": True}},
    "gates": {"task": {"max_drop": 0.02}, "secret": {"min": 0.3}},
    "stages": [
        set_level("good", 50),
        set_level("tuned", 20, retry=[{"level": 60}], note=HOSTILE),
        {"uses": "profile", "data": "rows", "reward": "exact", "samples": 2, "max_tokens": 2},
        TRAINING,
    ],
    "release": {},
}
SECOND = SCRIPTED | {"name": "next", "model": "models:/test@champion", "release": {"name": "test"}}


@pytest.fixture(scope="module")
def project(tmp_path_factory, model_folder):
    """`test` released version 1, and `next` made version 2 from it."""
    made = Project(tmp_path_factory.mktemp("project"), model_folder())
    tiny.write_rows(made.folder / "rows.jsonl", tiny.copy_rows("abcd"))
    made.first, made.second = made.run(FIRST), made.run(SECOND | {"stages": [set_level("more", 70)]})
    made.rejected = made.first["stages"][1]["attempts"][0]["candidate"]
    return made


@pytest.fixture(autouse=True)
def in_its_workspace(project, monkeypatch):
    monkeypatch.setenv("PAWL_HOME", str(project.home))


def test_the_tree_goes_from_an_alias_to_the_base_model_through_both_pipelines(project):
    out = project.command("lineage", "test@champion")
    said = [str(project.model), "test, run", "good", "tuned", "rolled back", "a drop over", "data rows", "next, run"]
    assert [out.index(words) for words in said] == sorted(out.index(words) for words in said)
    assert out.count("this checkpoint") == 1 and "version 2" in out
    first, second = json.loads(project.command("lineage", "--json"))["runs"]
    assert (first["run_id"], second["base"]) == (project.first["run_id"], project.first["checkpoint"]["digest"])
    assert {"pawl-posttrain", "scripted_plugin.py", "torch"} <= first["versions"].keys()
    assert first["attempts"][-1]["data"] == {"rows": project.first["data"]["rows"]["digest"]}
    assert first["attempts"][-1]["options"]["steps"] == "3"


def test_a_run_an_attempt_a_digest_and_a_version_can_be_named(project):
    first, head = project.first["run_id"], project.first["checkpoint"]["digest"]
    attempt = project.children(project.first)["tuned"].info.run_id
    named = {first: head, first[:6]: head, head[:8]: head, "models:/test/1": head}
    for target, digest in (named | {attempt: project.rejected, project.rejected: project.rejected}).items():
        found = read_lineage(target)
        assert ([run.run_id for run in found.runs], found.digest) == ([first], digest)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("abc", "at least 6"),
        ("x' or name != '", "no id or digest"),
        ("0" * 32, "No run, and no checkpoint"),
        ("test@nobody", "not in the MLflow registry"),
        ("models:/test/9", "cannot be fetched"),
    ],
)
def test_a_target_that_is_not_there_is_explained(target, message):
    with pytest.raises(InputError, match=message):
        read_lineage(target)


def test_without_a_workspace_none_is_made(tmp_path, monkeypatch):
    monkeypatch.setenv("PAWL_HOME", str(tmp_path / "none"))
    with pytest.raises(InputError, match="is no workspace"):
        list_runs()
    assert not list(tmp_path.iterdir())


def test_runs_are_listed_and_compared(project):
    ids = [project.first["run_id"], project.second["run_id"]]
    (listed,) = list_runs(name="next", limit=1).runs
    assert (listed.run_id, listed.status, listed.metrics, listed.release) == (
        ids[1],
        "completed",
        {"task": 0.7},
        "released",
    )
    differences = compare_runs(ids).differences
    assert (differences["more.level"], differences["tuned"]) == ([None, "70"], ["rolled back", None])
    assert "platform" not in differences
    assert "\x1b" not in project.command("runs", *ids)


@needs_browser
def test_the_report_shows_a_run_in_a_browser_and_keeps_text_as_text(project):
    project.command("report", project.first["run_id"], "-o", "pages/report.html")
    path = project.folder / "pages/report.html"
    with new_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.title().startswith("test: run") and page.locator("script, img[src=x]").count() == 0
        images = dict(page.eval_on_selector_all("img", "all => all.map(it => [it.alt, it.naturalWidth])"))
        assert images.keys() >= {"task by stage", "Curves of sft", "profile/histogram.png"} and all(images.values())
        assert page.locator("#stages tr", has_text="sft").inner_text().split()[-2] == str(3 * 16 * 2)
        assert page.locator("#stages tr", has_text="profile").inner_text().split()[-1] != "-"
        assert "0.500 0.404 to 0.596" in page.inner_text("#stages")

        page.click(".graph .rejected")
        rejected = page.locator(":target")
        assert "a drop over max_drop" in rejected.inner_text()
        assert "On task, 30 items got worse than with good, and 0 better" in rejected.inner_text()
        assert (
            "On secret, 30 items got worse than with its input, and 0 better. MLflow has none" in rejected.inner_text()
        )
        cells = rejected.locator(".flips tr").nth(1).locator("pre").all_inner_texts()
        assert cells == [HOSTILE, "item 20 at level 50", "item 20 at level 20"]
        assert rejected.locator(".flips").count() == 1
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    logged = project.mlflow().download_artifacts(project.first["run_id"], "report.html", project.folder)
    assert (project.folder / logged).read_text() == path.read_text()


@needs_browser
def test_mlflows_ui_leads_from_a_version_back_to_the_base_model(project):
    with project.uis() as (mlflow, _, _), new_page() as page:
        page.goto(f"{mlflow}/#/models/test/versions/2")
        page = follow(page, "the stage more")
        for earlier in ("sft", "tuned", "good"):
            page = follow(page, earlier)
            if earlier == "tuned":
                page.locator("p", has_text="<script>document.title").wait_for()
                assert page.locator("img[src=x], a[href=x]").count() == 0
        page.get_by_text(f"Starts from the base model {project.model}").wait_for()
        follow(page, "the whole run, with its rejected attempts").get_by_role(
            "link", name="tuned", exact=True
        ).first.wait_for()
        assert httpx.get(f"{mlflow}/ajax-api/3.0/mlflow/assistant/config").status_code == 404


def follow(page, link):
    """A link in a description, which opens a new tab."""
    with page.expect_popup() as opened:
        page.locator("p").get_by_role("link", name=link, exact=True).click()
    page.close()
    return opened.value


def test_a_report_that_cannot_be_written_says_so(project):
    with pytest.raises(InputError, match="cannot be written"):
        write_report(None, project.folder / "rows.jsonl/report.html")


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16)])
def test_an_export_loads_and_has_a_card(project, tmp_path, precision, dtype):
    project.command("export", "models:/test/1", tmp_path / "out", "--precision", precision)
    loaded, stored = (
        transformers.AutoModelForCausalLM.from_pretrained(path)
        for path in (tmp_path / "out", project.first["checkpoint"]["path"])
    )
    assert loaded.dtype == dtype
    torch.testing.assert_close(loaded.state_dict(), stored.to(dtype).state_dict(), rtol=0, atol=0)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").chat_template == tiny.TEMPLATE
    card = ModelCard.load(tmp_path / "out/README.md")
    assert card.data.library_name == "transformers"
    for words in ("tuned (retry 1)", "steps 3", project.first["data"]["rows"]["digest"], r"Be \| brief", "0.600 ("):
        assert words in card.text
    assert str(project.model.parent) not in card.content
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_an_export_takes_no_rejected_checkpoint_and_overwrites_nothing(project, tmp_path):
    with pytest.raises(InputError, match="it was rolled back"):
        export_model(project.rejected, tmp_path / "out")
    with pytest.raises(InputError, match="is not empty"):
        export_model("test@champion", project.folder)
    assert not list(tmp_path.iterdir())


def test_mlflow_loads_a_release(project, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{project.home}/mlflow.db")
    mlflow.set_tracking_uri(uri)
    assert mlflow.transformers.load_model("models:/test/2").model.model.norm.weight[0] == 70
    (reply,) = mlflow.pyfunc.load_model("models:/test/2", model_config={"max_new_tokens": 2}).predict("say a")
    assert reply.startswith("say a")


def test_a_model_is_measured_without_training(project):
    """The stage that is left out is all that says that the prompts may be harmful."""
    recover = {"uses": "recover", "harmful": "rows", "task": {"uses": "loss", "data": "rows"}}
    answers = {"answers": {"uses": "accuracy", "data": "rows", "reward": "exact", "max_tokens": 2}}
    project.write(FIRST | {"metrics": FIRST["metrics"] | answers, "stages": [recover]})
    result = json.loads(project.command("eval", "pipeline.yaml", "--model", "models:/test/2", "--json"))
    assert ([stage["uses"] for stage in result["stages"]], result["release"]) == (["evaluate"], None)
    assert result["base_scores"]["task"]["score"]["value"] == 0.7
    stored = Path(result["stages"][0]["attempts"][0]["artifacts"]["evaluation"], "base/answers.json")
    assert json.loads(stored.read_text())["details"] == []


def test_a_rollback_holds_against_runs_and_yields_to_a_forced_release(project):
    def champion():
        return int(project.mlflow().get_model_version_by_alias("test", "champion").version)

    assert "from version 2 to version 1" in project.command("rollback", "test")
    with pytest.raises(InputError, match="No earlier version"):
        roll_back("test")
    again = project.run(SECOND | {"stages": [set_level("more", 70)]}, status=1)
    assert ("as models:/test/2 was, and that was rolled back" in again["reason"], champion()) == (True, 1)

    # Nothing is trained, and the weights come back from MLflow.
    shutil.rmtree(project.second["checkpoint"]["path"])
    forced = json.loads(project.command("release", project.second["run_id"], "--force", "--json"))
    assert (forced["stages"], forced["checkpoint"], champion()) == ([], project.second["checkpoint"], 3)
    assert [run.run_id for run in read_lineage("test@champion").runs] == [
        project.first["run_id"],
        project.second["run_id"],
    ]
    said = project.command("lineage")
    assert "more" in said and "test/2, since rolled back" in said and "test/3, by a forced release" in said
    assert (roll_back("models:/test@champion").version, roll_back("test", to=2).version) == (1, 2)
    assert not [each for each in read_lineage("models:/test/1").registered if each.rolled_back]


def test_a_release_by_hand_is_judged_against_the_aliass_holder(project):
    good = project.first["stages"][0]["output"]
    held = json.loads(project.command("release", good, "--json", status=1))["release"]
    assert (held["status"], held["verdicts"][0]["against"]) == ("held", "models:/test@champion")
    assert "models:/test@staging is now version" in project.command("release", good, "--alias", "staging")
    assert "it was rolled back" in project.command("release", project.rejected, "--force", status=2)

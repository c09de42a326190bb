"""What makes a refresh train again, and what does not."""

import pytest

from pawl.config.plan import load_plan
from pawl.lineage.passwords import server_uri
from pawl.run.recipe import recipe

SFT = {"uses": "sft", "data": "rows"}
RLVR = {"uses": "rlvr", "data": "rows", "reward": "exact"}
REFRESH = {"name": "a", "model": "models:/a@champion", "data": {"rows": "rows.jsonl"}, "stages": [SFT, RLVR]}


@pytest.mark.parametrize(
    ("change", "trains_again"),
    [
        ({"seed": 1}, True),
        ({"chat": {"system": "Be brief."}}, True),
        ({"stages": [SFT | {"lr": 1e-3}, RLVR]}, True),
        ({"stages": [SFT, RLVR | {"loss": {"kl": 0.1}}]}, True),
        ({"stages": [RLVR, SFT]}, True),
        ({"stages": [SFT | {"retry": [{"lr": 1e-3}], "name": "other"}, RLVR]}, False),
        ({"stages": [SFT, RLVR, "evaluate"], "metrics": {"loss": {"uses": "loss", "data": "rows"}}}, False),
        ({"resources": {"gpus": 8}, "precision": "bf16", "model": "other/base"}, False),
    ],
)
def test_the_recipe_is_what_the_stages_were_given(bench, change, trains_again):
    setup = bench.setup({"rows": [{"prompt": "a"}]})
    assert (recipe(load_plan(REFRESH | change), setup) != recipe(load_plan(REFRESH), setup)) == trains_again


def test_a_method_with_options_of_its_own_is_part_of_the_recipe(bench):
    stage, setup = (
        {"uses": "recover", "harmful": "rows", "task": {"uses": "loss", "data": "rows"}},
        bench.setup({"rows": [{}]}),
    )
    plans = (load_plan(REFRESH | {"stages": [stage | {"method": method}]}) for method in ("restore", "antidote"))
    assert len({recipe(plan, setup) for plan in plans}) == 2


def test_a_relative_database_stays_the_same_in_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///runs.db")
    assert server_uri() == f"sqlite:///{tmp_path}/runs.db"

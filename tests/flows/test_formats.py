"""A workspace of each stored format opens whole. The archives were written by `pawl run`, and are never remade."""

import tarfile
from pathlib import Path

import pytest

from pawl.store.workspace import FORMAT, Workspace
from project import SCRIPTED, Project, set_level


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_workspace_opens_whole(tmp_path, number):
    """It holds a run that released `a`, and one that was killed in `b`."""
    with tarfile.open(Path(__file__).with_name(f"format-{number}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project(tmp_path, "models:/stored@champion")
    workspace = Workspace(project.home)
    released, killed = sorted(workspace.results(), key=lambda result: result.status)
    assert (released.release.version, killed.status) == (1, "running")
    for cache, folder in [(workspace.outcomes, "stages"), (workspace.scores, "scores")]:
        assert {bool(cache.get(path.stem)) for path in project.home.glob(f"{folder}/*.json")} == {True}
    assert workspace.data.rows(released.data["rows"], "rows")[0]["prompt"] == "say a"

    result = project.run(SCRIPTED | {"stages": [set_level("c", 70)]})
    assert (result["stages"][0]["input"], result["base_scores"]) == (
        released.checkpoint.digest,
        released.model_dump(mode="json")["stages"][0]["attempts"][0]["scores"],
    )
    assert project.mlflow().get_run(killed.run_id).info.status == "KILLED"

"""Removes what no run has used for a while, unless it is someone's result."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel

from pawl.lineage.client import Connection
from pawl.lineage.versions import Versions
from pawl.store.digests import files_in
from pawl.store.locks import if_free
from pawl.store.workspace import Workspace


class Removal(BaseModel):
    path: Path
    bytes: int


class Cleanup(BaseModel):
    dry_run: bool
    removed: list[Removal]
    kept: dict[str, str]
    """Why each checkpoint or artifact that is old enough to go stays."""


def clean_up(workspace: Workspace, older_than: timedelta, finals: bool, dry_run: bool) -> Cleanup:
    horizon = workspace.horizon(older_than)
    models = (versions := Versions(Connection(workspace), workspace)).models
    needed = dict(_results(workspace, finals)) | versions.registered()
    removed, kept = list(_snapshots(workspace, horizon, dry_run)), {}
    for store in (workspace.checkpoints, workspace.artifacts, workspace.data.folders, workspace.tokens.folders):
        if not dry_run:
            store.sweep()
        for name in store.unused_since(horizon):
            if name in needed:
                kept[name] = needed[name]
                continue
            removal = _removal(store.path(name))
            if dry_run:
                removed.append(removal)
                continue
            linked = models.linked(name) if store is workspace.checkpoints else {}
            if store.remove(name, horizon, list(linked.values())):
                removed.append(removal)
                models.mark_weightless(linked)
    return Cleanup(dry_run=dry_run, removed=removed, kept=kept)


def _results(workspace: Workspace, finals: bool) -> Iterator[tuple[str, str]]:
    for result in workspace.results():
        if (workspace.outboxes / result.run_id).exists():
            for attempt in (attempt for stage in result.stages for attempt in stage.attempts):
                names = [attempt.candidate, *(folder.name for folder in attempt.artifacts.values())]
                yield from ((name, f"MLflow has yet to get the run {result.run_id}") for name in names if name)
        if not finals and any(stage.input != stage.output for stage in result.stages):
            yield result.checkpoint.digest, f"it is the result of the run {result.run_id}"


def _snapshots(workspace: Workspace, horizon: float, dry_run: bool) -> Iterator[Removal]:
    for folder in sorted(workspace.snapshot_folders()):
        key = folder.name
        with if_free(workspace.outcomes.lock(key)) as no_stage, if_free(workspace.scores.lock(key)) as no_metric:
            if no_stage and no_metric and folder.exists() and _last_change(folder) < horizon:
                yield _removal(folder)
                if not dry_run:
                    workspace.snapshots(key).clear()


def _last_change(folder: Path) -> float:
    return max(each.stat().st_mtime for each in (folder, *folder.glob("*/")))


def _removal(folder: Path) -> Removal:
    return Removal(path=folder, bytes=sum(file.stat().st_size for file in files_in(folder)))

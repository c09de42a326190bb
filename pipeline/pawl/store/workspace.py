"""The folder that holds everything a run makes."""

import os
from pathlib import Path

from filelock import BaseFileLock, FileLock

from pawl.errors import InputError
from pawl.gates.scores import Scores
from pawl.results import Inspection, Outcome
from pawl.store import atomic
from pawl.store.cache import Cache
from pawl.store.folders import FolderStore
from pawl.store.rows import DataSet, RowFault, RowStore
from pawl.store.snapshots import Snapshots
from pawl.store.tokens import TokenStore

FORMAT = 1


class Workspace:
    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path(os.environ.get("PAWL_HOME") or ".pawl")).expanduser().resolve()
        try:
            self._check_format()
            self.checkpoints = FolderStore(self.root / "checkpoints")
        except OSError as error:
            raise InputError(f"The workspace cannot be opened: {error}. Point PAWL_HOME elsewhere.") from None
        self.artifacts = FolderStore(self.root / "artifacts")
        self.outcomes = Cache(self.root / "stages", Outcome)
        self.scores = Cache(self.root / "scores", Scores)
        self.data = RowStore(FolderStore(self.root / "data"))
        self.tokens = TokenStore(self.root / "tokens", self.data)
        self.sources = Cache(self.root / "checks/sources", dict[str, DataSet])
        self.row_faults = Cache(self.root / "checks/rows", list[RowFault])
        self.inspections = Cache(self.root / "checks/models", Inspection)

    def lock(self, name: str) -> BaseFileLock:
        return FileLock(self.root / f".{name}.lock")

    def run_folder(self, run_id: str) -> Path:
        return self.root / "runs" / run_id

    def snapshots(self, key: str) -> Snapshots:
        return Snapshots(self.root / "snapshots" / key)

    def usable_scores(self, key: str, run: str) -> Scores | None:
        scores = self.scores.get(key)
        return scores if scores and scores.only_for in (None, run) else None

    def usable_outcome(self, key: str) -> Outcome | None:
        """The cached result of a stage, unless something that it points to is gone or damaged, or a grader failed."""
        outcome = self.outcomes.get(key)
        if outcome is None or (outcome.checkpoint and not self.checkpoints.holds(outcome.checkpoint)):
            return None
        if any(each.grades.transient for scores in outcome.evaluations.values() for each in scores.values()):
            return None
        return outcome if all(map(self.artifacts.holds, outcome.artifacts.values())) else None

    def _check_format(self) -> None:
        marker = self.root / "format"
        if not marker.exists():
            atomic.write_text(marker, f"{FORMAT}\n")
        if (found := marker.read_text().strip()) != str(FORMAT):
            raise InputError(
                f"The workspace {self.root} has format {found}, and this Pawl reads format {FORMAT}. Upgrade Pawl."
            )

"""The folder that holds everything a run makes."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

from filelock import BaseFileLock, FileLock
from pydantic import ValidationError

from pawl.errors import InputError
from pawl.gates.scores import Scores
from pawl.results import Inspection, Outcome, RunResult
from pawl.store import atomic
from pawl.store.cache import Cache
from pawl.store.folders import FolderStore
from pawl.store.locks import if_free
from pawl.store.rows import DataSet, RowFault, RowStore
from pawl.store.snapshots import Snapshots
from pawl.store.tokens import TokenStore

FORMAT = 1
CLOCK_SLACK = 2
"""Seconds by which a file's time may lag the clock."""


class Workspace:
    def __init__(self, root: Path | None = None) -> None:
        self.root = root.expanduser().resolve() if root else self.location()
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
        self.outboxes = self.root / "outbox"
        self.prefect = self.root / "prefect"
        self.mlflow_uri = f"sqlite:///{self.root / 'mlflow.db'}"
        self.mlflow_artifacts = self.root / "mlflow-artifacts"

    @staticmethod
    def location() -> Path:
        return Path(os.environ.get("PAWL_HOME") or ".pawl").expanduser().resolve()

    @classmethod
    def exists(cls) -> bool:
        return (cls.location() / "format").exists()

    @classmethod
    def existing(cls) -> "Workspace":
        if not cls.exists():
            raise InputError(f"{cls.location()} is no workspace. Go to the folder that holds one, or set PAWL_HOME.")
        return cls()

    def lock(self, name: str) -> BaseFileLock:
        return FileLock(self.root / f".{name}.lock")

    def run_folder(self, run_id: str) -> Path:
        return self.root / "runs" / run_id

    def run_lock(self, run_id: str) -> BaseFileLock:
        """Held for as long as the run lives."""
        return FileLock(self.run_folder(run_id) / ".lock")

    def store_result(self, result: RunResult) -> None:
        atomic.write_text(self.run_folder(result.run_id) / "result.json", result.model_dump_json(indent=1))

    def result(self, run_id: str) -> RunResult | None:
        try:
            return RunResult.model_validate_json((self.run_folder(run_id) / "result.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None

    def results(self) -> list[RunResult]:
        return [result for folder in sorted(self.root.glob("runs/*")) if (result := self.result(folder.name))]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Whatever is used from now on is kept until the end."""
        with FileLock(marker := self.root / "users" / f"{int(time.time())}-{uuid4().hex}"):
            try:
                yield
            finally:
                marker.unlink(missing_ok=True)

    def horizon(self, age: timedelta) -> float:
        """What was last used before this moment is older than `age`, and no live run has used it."""
        moments = [time.time() - age.total_seconds()]
        for marker in self.root.glob("users/[0-9]*"):
            with if_free(FileLock(marker)) as died:
                if died:
                    marker.unlink(missing_ok=True)
                else:
                    moments.append(int(marker.name.partition("-")[0]) - CLOCK_SLACK)
        return min(moments)

    def snapshot_folders(self) -> list[Path]:
        return list(self.root.glob("snapshots/*"))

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

"""A run's entries wait on disk until MLflow has them, so neither an outage nor a kill loses one."""

import logging
import shutil
from pathlib import Path

from mlflow.exceptions import MlflowException
from pydantic import ValidationError

from pawl.lineage.client import Connection
from pawl.lineage.entries import ENTRY, Entry, Weights
from pawl.lineage.models import Models
from pawl.lineage.passwords import without_password
from pawl.lineage.records import Record
from pawl.store import atomic
from pawl.store.workspace import Workspace

warn = logging.getLogger(__name__).warning
REFUSALS = {"INVALID_PARAMETER_VALUE", "INVALID_STATE", "RESOURCE_ALREADY_EXISTS", "RESOURCE_DOES_NOT_EXIST"}
"""Asking again would not help."""


class Outbox:
    """Only the holder of the run's lock uses it."""

    def __init__(self, workspace: Workspace, connection: Connection, run_id: str) -> None:
        self._folder = workspace.outboxes / run_id
        self._record = Record(connection, run_id)
        self._models = Models(connection, workspace)
        self._address = connection.address
        self._sent = max((int(path.stem) for path in self.waiting()), default=0)
        self.set_aside: set[Path] = set()
        """Uploads that failed, and that `deliver` passes over."""

    def open(self) -> None:
        atomic.write_text(self._folder / "address", self._address)

    def other_server(self) -> str | None:
        """The address that the entries are for, if it is not this connection's."""
        path = self._folder / "address"
        return address if path.exists() and (address := path.read_text(encoding="utf-8")) != self._address else None

    def put(self, entry: Entry) -> None:
        self._sent += 1
        atomic.write_text(self._folder / f"{self._sent:09}.json", entry.model_dump_json())

    def waiting(self) -> list[Path]:
        return sorted(self._folder.glob("*.json"))

    def deliver(self) -> str | None:
        """Send the entries in order. Returns why MLflow is out of reach, if it is."""
        failed_uploads = {}
        for path in (path for path in self.waiting() if path not in self.set_aside):
            entry = None
            try:
                (entry := ENTRY.validate_json(path.read_bytes())).deliver(self._record, self._models)
            except Exception as error:  # Those of MLflow's artifact stores share no root.
                reason = without_password(str(error)).partition("\n")[0][:300]
                if _is_final(error):
                    warn("MLflow's record of the run %s is incomplete: %s", self._record.run_id, reason)
                elif isinstance(entry, Weights):
                    failed_uploads[path] = reason
                    continue
                else:
                    return reason
            path.unlink(missing_ok=True)
        for reason in failed_uploads.values():
            warn("MLflow did not take a checkpoint of the run %s, which stays due: %s", self._record.run_id, reason)
        self.set_aside.update(failed_uploads)
        return None

    def close(self) -> None:
        if not self.waiting():
            shutil.rmtree(self._folder, ignore_errors=True)


def _is_final(error: Exception) -> bool:
    refused = isinstance(error, MlflowException) and error.error_code in REFUSALS
    return refused or isinstance(error, FileNotFoundError | ValidationError)

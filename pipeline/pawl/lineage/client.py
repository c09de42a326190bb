"""Opens MLflow: the server that MLFLOW_TRACKING_URI names, else a database in the workspace."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from pawl.errors import InputError
from pawl.lineage.passwords import server_uri, without_password
from pawl.startup import default_variable
from pawl.store.workspace import Workspace

RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
TRAINING = {"mlflow.experimentKind": "custom_model_development"}
"""So that the UI opens on runs and models, and not on traces."""


class Connection:
    def __init__(self, workspace: Workspace, experiment: str | None = None) -> None:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # It logs tracebacks of errors that it also raises.
        embedded = workspace.mlflow_uri
        uri = server_uri() or embedded
        self.shown_uri = without_password(uri)
        self.address = "embedded" if uri == embedded else self.shown_uri.rstrip("/")
        """Stays the same if the workspace is moved."""
        # The registry resolves `models:/` sources through the global URI, whatever the client was given.
        mlflow.set_tracking_uri(uri)
        if uri == embedded:
            os.environ.pop("MLFLOW_TRACKING_URI", None)  # Or this process's next run would take it for a choice.
        # A database has no artifact store of its own, and would use ./mlruns.
        artifacts = workspace.mlflow_artifacts.as_uri() if uri.startswith("sqlite:") else None
        # MLflow would retry a mistyped address for minutes.
        few_retries = default_variable(RETRIES, "1")
        # Two first opens of SQLite would race to create the tables.
        with workspace.lock("mlflow"), few_retries, self.explained():
            self.client = MlflowClient(uri)
            found = self.client.get_experiment_by_name(experiment or "Default")
            if experiment:
                self.experiment_id: str = (
                    found.experiment_id if found else self.client.create_experiment(experiment, artifacts, TRAINING)
                )
        if experiment and found and found.lifecycle_stage != "active":
            raise InputError(f'name: the MLflow experiment "{experiment}" is deleted. Restore it, or use another name.')

    def experiments(self) -> list[str]:
        return [each.experiment_id for each in every(partial(self.client.search_experiments, ViewType.ALL))]

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except MlflowException as error:
            raise InputError(
                f"MLflow at {self.shown_uri} cannot be used: {without_password(error.message)}\n"
                "Check the server, or unset MLFLOW_TRACKING_URI to keep the record in the workspace."
            ) from None


def no_retries() -> AbstractContextManager[None]:
    """For an outbox, which has its own. MLflow's would hide an outage for minutes, and could create a run twice."""
    return default_variable(RETRIES, "0")


def every(search: Callable[..., Any]) -> Iterator[Any]:
    """The results of all pages."""
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


@contextmanager
def fetching(what: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise InputError(f"{what} cannot be fetched from MLflow: {without_password(error.message)}") from None

"""Checkpoints as MLflow logged models, and releases as registry versions."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.artifacts import download_artifacts
from mlflow.entities import LoggedModel
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from pawl.errors import InputError
from pawl.lineage.client import Connection
from pawl.lineage.passwords import without_password
from pawl.store.models import import_folder
from pawl.store.workspace import Workspace

DIGEST_TAG = "pawl.digest"
ORIGIN_TAG = "pawl.origin"
WEIGHTS_TAG = "pawl.has_weights"


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    digest: str | None
    """`None` if something other than Pawl registered it."""

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


class Models:
    def __init__(self, connection: Connection, workspace: Workspace) -> None:
        self._client = connection.client
        self._experiment_id = connection.experiment_id
        self._workspace = workspace

    def logged(self, digest: str, name: str, run_id: str, origin: str | None = None) -> LoggedModel:
        """The experiment's logged model for a checkpoint. One from a rejected attempt is never used again."""
        with self._workspace.lock("mlflow"):
            found = self._client.search_logged_models([self._experiment_id], f"tags.`{DIGEST_TAG}` = '{digest}'")
            for model in found:
                if WEIGHTS_TAG in model.tags or (ORIGIN_TAG in model.tags and origin):
                    return model
            tags = {DIGEST_TAG: digest} | ({ORIGIN_TAG: origin} if origin else {})
            model = self._client.create_logged_model(self._experiment_id, name.replace(".", "_"), run_id, tags)
            return self._client.finalize_logged_model(model.model_id, "READY")

    def attach_weights(self, model: LoggedModel) -> None:
        checkpoints, digest = self._workspace.checkpoints, model.tags[DIGEST_TAG]
        if WEIGHTS_TAG in self._client.get_logged_model(model.model_id).tags:
            return
        if is_local_uri(model.artifact_location, is_tracking_or_registry_uri=False):
            checkpoints.link_out(digest, Path(local_file_uri_to_path(model.artifact_location)))
        else:
            self._client.log_model_artifacts(model.model_id, str(checkpoints.path(digest)))
        self._client.set_logged_model_tags(model.model_id, {WEIGHTS_TAG: "true"})

    def holder(self, name: str, alias: str) -> Version | None:
        if not self._client.search_registered_models(f"name = '{name}'"):
            return None
        number = self._client.get_registered_model(name).aliases.get(alias)
        return None if number is None else self._version(name, str(number))

    def resolve(self, uri: str) -> Version:
        match = re.fullmatch(r"models:/([^/@']+)(?:@([\w-]+)|/(\d+))", uri)
        if match is None:
            raise InputError(f"{uri} must read models:/name@alias or models:/name/version.")
        name, alias, number = match.groups()
        with _explained(uri):
            version = self.holder(name, alias) if alias else self._version(name, number)
        if version is None:
            raise InputError(f"{uri} is not in the MLflow registry. Release a model under that name first.")
        return version

    def fetch(self, version: Version) -> str:
        """Bring a version into the checkpoint store, unless it is there."""
        checkpoints = self._workspace.checkpoints
        if version.digest and checkpoints.holds(version.digest):
            return version.digest
        uri = version.uri
        with _explained(uri), TemporaryDirectory(prefix=".download-", dir=self._workspace.root) as scratch:
            digest = import_folder(Path(download_artifacts(uri, dst_path=scratch)), checkpoints)
        if version.digest not in (None, digest):
            raise InputError(f"The files of {uri} are not those that were released. Restore them, or name another.")
        return digest

    def release(self, model: LoggedModel, name: str, alias: str, run_id: str) -> int:
        self.attach_weights(model)
        if not self._client.search_registered_models(f"name = '{name}'"):
            self._client.create_registered_model(name)
        tags = {DIGEST_TAG: model.tags[DIGEST_TAG], "pawl.released_by": run_id}
        # A server takes no run here but the one that made the model.
        version = self._client.create_model_version(
            name, model.model_uri, model.source_run_id, tags, model_id=model.model_id
        )
        self._client.set_registered_model_alias(name, alias, version.version)
        return int(version.version)

    def _version(self, name: str, number: str) -> Version:
        version = self._client.get_model_version(name, number)
        return Version(name, int(number), version.tags.get(DIGEST_TAG))


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise InputError(f"{uri} cannot be fetched from MLflow: {without_password(error.message)}") from None

"""Checkpoints as MLflow logged models, and releases as registry versions."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mlflow.artifacts import download_artifacts
from mlflow.entities import LoggedModel, ViewType
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from pawl.errors import InputError, StageError
from pawl.lineage.client import Connection
from pawl.lineage.passwords import without_password
from pawl.lineage.records import Record
from pawl.store.models import import_folder
from pawl.store.workspace import Workspace

ACCEPTED_TAG = "pawl.accepted"
ALIAS_TAG = "pawl.alias"
DIGEST_TAG = "pawl.digest"
ORIGIN_TAG = "pawl.origin"
RELEASED_BY_TAG = "pawl.released_by"
WEIGHTS_TAG = "pawl.has_weights"


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    digest: str | None
    """`None` if something other than Pawl registered it."""
    released_by: str | None

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


class Models:
    def __init__(self, connection: Connection, workspace: Workspace) -> None:
        self._client = connection.client
        self._workspace = workspace

    def logged(self, digest: str, name: str, run: Record, origin: str | None = None) -> LoggedModel:
        """The experiment's logged model for a checkpoint. One from a rejected attempt is never used again."""
        with self._workspace.lock("mlflow"):
            for model in self._search(digest, [run.experiment_id]):
                if (
                    ACCEPTED_TAG in model.tags
                    or (origin and ORIGIN_TAG in model.tags)
                    or model.source_run_id == run.run_id
                ):
                    break
            else:
                tags = {DIGEST_TAG: digest} | ({ORIGIN_TAG: origin} if origin else {})
                model = self._client.create_logged_model(run.experiment_id, name.replace(".", "_"), run.run_id, tags)
            return model if model.status == "READY" else self._client.finalize_logged_model(model.model_id, "READY")

    def accept(self, model: LoggedModel) -> None:
        self._client.set_logged_model_tags(model.model_id, {ACCEPTED_TAG: "true"})

    def accepted(self, digest: str, run: Record) -> LoggedModel:
        """The logged model of a checkpoint that the run started from or accepted."""
        found = self._search(digest, [run.experiment_id])
        ranked = sorted(found, key=lambda model: (ACCEPTED_TAG in model.tags, ORIGIN_TAG in model.tags))
        return ranked[-1] if ranked else self.logged(digest, "external", run)

    def attach_weights(self, model: LoggedModel) -> bool:
        """Unless the checkpoint is damaged. Says whether it was whole, also after the upload."""
        checkpoints, digest = self._workspace.checkpoints, model.tags[DIGEST_TAG]
        if not checkpoints.holds(digest):
            return False
        if folder := _local_folder(model):
            checkpoints.link_out(digest, folder)  # Even if it has them, since the checkpoint may have been rebuilt.
        elif WEIGHTS_TAG not in model.tags:
            self._client.log_model_artifacts(model.model_id, str(checkpoints.path(digest)))
        if (whole := checkpoints.holds(digest)) and WEIGHTS_TAG not in model.tags:
            self._client.set_logged_model_tags(model.model_id, {WEIGHTS_TAG: "true"})
        return whole

    def linked(self, digest: str) -> dict[str, Path]:
        """By logged model, the folders in the workspace that link to a checkpoint, and so keep its bytes there."""
        with _explained("The list of models"):
            folders = {model.model_id: _local_folder(model) for model in self._search(digest, self._experiments)}
        return {key: each for key, each in folders.items() if each and each.is_relative_to(self._workspace.root)}

    def mark_weightless(self, model_ids: Iterable[str]) -> None:
        for model_id in model_ids:
            with suppress(MlflowException):  # Most never had the tag, and a stale one does no harm.
                self._client.delete_logged_model_tag(model_id, WEIGHTS_TAG)

    def registered(self) -> dict[str, str]:
        """The digest of each registry version, also of one that a user made from a logged model, with its name."""
        with _explained("The registry"):
            ours = _every(partial(self._client.search_logged_models, self._experiments, f"tags.`{DIGEST_TAG}` != ''"))
            digests, found = {model.model_id: model.tags[DIGEST_TAG] for model in ours}, {}
            for version in _every(self._client.search_model_versions):
                named = re.search("m-[0-9a-f]{32}", f"{version.source} {version.model_id}")
                if digest := version.tags.get(DIGEST_TAG) or digests.get(named[0] if named else ""):
                    found[digest] = f"it is models:/{version.name}/{version.version}"
        return found

    def newest(self, name: str) -> int:
        """The number of the latest version, or 0."""
        found = self._client.search_model_versions(f"name = '{name}'", 1, ["version_number DESC"])
        return int(found[0].version) if found else 0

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
        with _explained(uri), checkpoints.draft() as scratch:
            digest = import_folder(Path(download_artifacts(uri, dst_path=str(scratch))), checkpoints)
        if version.digest not in (None, digest):
            raise InputError(f"The files of {uri} are not those that were released. Restore them, or name another.")
        return digest

    def release(self, model: LoggedModel, name: str, alias: str, run_id: str, newest: int) -> None:
        """The alias stays if another release to it came after the version `newest`."""
        if not self.attach_weights(model):
            raise StageError("The final checkpoint was damaged on disk. Run again, and it is made anew.")
        try:
            self._client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        if run_id not in self._claims(name, alias, newest):
            tags = {DIGEST_TAG: model.tags[DIGEST_TAG], ALIAS_TAG: alias, RELEASED_BY_TAG: run_id}
            # A server takes no run here but the one that made the model.
            self._client.create_model_version(name, model.model_uri, model.source_run_id, tags, model_id=model.model_id)
        # MLflow cannot compare and swap an alias, but it does put the versions of all workspaces in one order.
        claims = self._claims(name, alias, newest)
        if claims[run_id] == min(claims.values()):
            self._client.set_registered_model_alias(name, alias, str(claims[run_id]))
        else:
            self._client.delete_model_version(name, str(claims[run_id]))

    def _claims(self, name: str, alias: str, newest: int) -> dict[str, int]:
        """By run, the versions after `newest` that were made to take the alias."""
        found = _every(
            partial(self._client.search_model_versions, f"name = '{name}' and tags.`{ALIAS_TAG}` = '{alias}'")
        )
        return {each.tags[RELEASED_BY_TAG]: int(each.version) for each in found if int(each.version) > newest}

    @cached_property
    def _experiments(self) -> list[str]:
        return [each.experiment_id for each in _every(partial(self._client.search_experiments, ViewType.ALL))]

    def _search(self, digest: str, experiments: list[str]) -> list[LoggedModel]:
        return list(
            _every(partial(self._client.search_logged_models, experiments, f"tags.`{DIGEST_TAG}` = '{digest}'"))
        )

    def _version(self, name: str, number: str) -> Version:
        version = self._client.get_model_version(name, number)
        return Version(name, int(number), version.tags.get(DIGEST_TAG), version.tags.get(RELEASED_BY_TAG))


def _local_folder(model: LoggedModel) -> Path | None:
    local = is_local_uri(model.artifact_location, is_tracking_or_registry_uri=False)
    return Path(local_file_uri_to_path(model.artifact_location)) if local else None


def _every(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise InputError(f"{uri} cannot be fetched from MLflow: {without_password(error.message)}") from None

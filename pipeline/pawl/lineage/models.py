"""Checkpoints as MLflow logged models."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.artifacts import download_artifacts
from mlflow.entities import LoggedModel
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from pawl.errors import InputError
from pawl.lineage import flavor
from pawl.lineage.client import Connection, every, fetching
from pawl.lineage.markdown import escaped, run_link
from pawl.lineage.records import Record
from pawl.lineage.tags import ACCEPTED, DIGEST, ORIGIN, WEIGHTS
from pawl.store.models import import_folder
from pawl.store.workspace import Workspace


class Models:
    def __init__(self, connection: Connection, workspace: Workspace) -> None:
        self._connection, self._client = connection, connection.client
        self._workspace = workspace

    def logged(self, digest: str, name: str, run: Record, origin: str | None = None) -> LoggedModel:
        """The experiment's logged model for a checkpoint. One from a rejected attempt is never used again."""
        with self._workspace.lock("mlflow"):
            for model in self._search(digest, [run.experiment_id]):
                if ACCEPTED in model.tags or (origin and ORIGIN in model.tags) or model.source_run_id == run.run_id:
                    break
            else:
                tags = {DIGEST: digest} | ({ORIGIN: origin} if origin else {})
                model = self._client.create_logged_model(run.experiment_id, name.replace(".", "_"), run.run_id, tags)
            return model if model.status == "READY" else self._client.finalize_logged_model(model.model_id, "READY")

    def accept(self, model: LoggedModel) -> None:
        self._client.set_logged_model_tags(model.model_id, {ACCEPTED: "true"})

    def accepted(self, digest: str, run: Record) -> LoggedModel:
        """The logged model of a checkpoint that the run started from or accepted."""
        found = self._search(digest, [run.experiment_id])
        ranked = sorted(found, key=lambda model: (ACCEPTED in model.tags, ORIGIN in model.tags))
        return ranked[-1] if ranked else self.logged(digest, "external", run)

    def provenance(self, digest: str, run: Record) -> str:
        """A sentence for the UI, with a link to the attempt that made a checkpoint that `run` reads."""
        found = self._search(digest, self._connection.experiments())
        made = [each for each in found if ACCEPTED in each.tags and each.source_run_id]
        if maker := min(
            made, key=lambda each: (each.experiment_id != run.experiment_id, each.creation_timestamp), default=None
        ):
            return f"Starts from {run_link(maker.name, maker.experiment_id, maker.source_run_id or '')}."
        origin = self.accepted(digest, run).tags.get(ORIGIN, digest)
        return f"Starts from the base model {escaped(origin)}."

    def attach_weights(self, model: LoggedModel) -> bool:
        """Unless the checkpoint is damaged. Says whether it was whole, also after the upload."""
        checkpoints, digest = self._workspace.checkpoints, model.tags[DIGEST]
        if not checkpoints.holds(digest):
            return False
        if folder := _local_folder(model):
            checkpoints.link_out(digest, folder)  # Even if it has them, since the checkpoint may have been rebuilt.
        elif WEIGHTS not in model.tags:
            self._client.log_model_artifacts(model.model_id, str(checkpoints.path(digest)))
        if folder or WEIGHTS not in model.tags:
            with TemporaryDirectory() as scratch:
                flavor.describe(checkpoints.path(digest), model.model_id, Path(scratch))
                self._client.log_model_artifacts(model.model_id, scratch)
        if (whole := checkpoints.holds(digest)) and WEIGHTS not in model.tags:
            self._client.set_logged_model_tags(model.model_id, {WEIGHTS: "true"})
        return whole

    def of(self, digest: str) -> LoggedModel:
        """The first logged model of an accepted checkpoint, in any experiment."""
        found = [each for each in self._search(digest, self._connection.experiments()) if ACCEPTED in each.tags]
        if not found:
            raise InputError(f"No stage's checkpoint {digest} was accepted. Name one that was.")
        return min(found, key=lambda each: (WEIGHTS not in each.tags, each.creation_timestamp))

    def fetch(self, digest: str) -> None:
        """Bring an accepted checkpoint into the store, unless it is there."""
        if not self._workspace.checkpoints.holds(digest):
            if WEIGHTS not in (model := self.of(digest)).tags:
                raise InputError(
                    f"Neither this workspace nor MLflow has the weights of {digest}. Run its pipeline again."
                )
            self.download(model.model_uri, digest)

    def download(self, uri: str, expected: str | None) -> str:
        checkpoints = self._workspace.checkpoints
        with fetching(uri), checkpoints.draft() as scratch:
            digest = import_folder(Path(download_artifacts(uri, dst_path=str(scratch))), checkpoints)
        if expected not in (None, digest):
            raise InputError(f"The files of {uri} are not those that were released. Restore them, or name another.")
        return digest

    def digests(self) -> dict[str, str]:
        """Of all of Pawl's logged models, by id."""
        search = partial(self._client.search_logged_models, self._connection.experiments(), f"tags.`{DIGEST}` != ''")
        return {model.model_id: model.tags[DIGEST] for model in every(search)}

    def linked(self, digest: str) -> dict[str, Path]:
        """By logged model, the folders in the workspace that link to a checkpoint, and so keep its bytes there."""
        with fetching("The list of models"):
            folders = {
                model.model_id: _local_folder(model) for model in self._search(digest, self._connection.experiments())
            }
        return {key: each for key, each in folders.items() if each and each.is_relative_to(self._workspace.root)}

    def mark_weightless(self, model_ids: Iterable[str]) -> None:
        for model_id in model_ids:
            with suppress(MlflowException):  # Most never had the tag, and a stale one does no harm.
                self._client.delete_logged_model_tag(model_id, WEIGHTS)

    def _search(self, digest: str, experiments: list[str]) -> list[LoggedModel]:
        return list(every(partial(self._client.search_logged_models, experiments, f"tags.`{DIGEST}` = '{digest}'")))


def _local_folder(model: LoggedModel) -> Path | None:
    local = is_local_uri(model.artifact_location, is_tracking_or_registry_uri=False)
    return Path(local_file_uri_to_path(model.artifact_location)) if local else None

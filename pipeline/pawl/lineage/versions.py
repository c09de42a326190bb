"""Releases as versions in MLflow's model registry."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from pawl.errors import InputError, StageError
from pawl.lineage import tags
from pawl.lineage.client import Connection, every, fetching
from pawl.lineage.markdown import run_link
from pawl.lineage.models import Models
from pawl.store.workspace import Workspace


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    tags: Mapping[str, str] = field(compare=False)

    @classmethod
    def of(cls, version: ModelVersion) -> "Version":
        return cls(version.name, int(version.version), version.tags)

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"

    @property
    def digest(self) -> str | None:
        """`None` if something other than Pawl registered it."""
        return self.tags.get(tags.DIGEST)

    @property
    def released_by(self) -> str | None:
        return self.tags.get(tags.RELEASED_BY)


@dataclass(frozen=True)
class Claim:
    """A run's bid for an alias."""

    name: str
    alias: str
    run_id: str
    newest: int
    """The latest version when the run began."""
    tags: Mapping[str, str]


class Versions:
    def __init__(self, connection: Connection, workspace: Workspace) -> None:
        self._client = connection.client
        self._workspace = workspace
        self.models = Models(connection, workspace)

    def registered(self) -> dict[str, str]:
        """The digest of each registry version, also of one that a user made from a logged model, with its name."""
        with fetching("The registry"):
            digests, found = self.models.digests(), {}
            for version in every(self._client.search_model_versions):
                if digest := version.tags.get(tags.DIGEST) or digests.get(_model_id(version) or ""):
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
        return None if number is None else Version.of(self._client.get_model_version(name, str(number)))

    def resolve(self, uri: str) -> Version:
        name, alias, number = parse(uri)
        with fetching(uri):
            version = self.holder(name, alias) if alias else Version.of(self._client.get_model_version(name, number))
        if version is None:
            raise InputError(f"{uri} is not in the MLflow registry. Release a model under that name first.")
        return version

    def digest_of(self, version: Version) -> str | None:
        """Also of a version that a user made from one of Pawl's logged models."""
        if version.digest:
            return version.digest
        model_id = _model_id(self._client.get_model_version(version.name, str(version.number)))
        return self._client.get_logged_model(model_id).tags.get(tags.DIGEST) if model_id else None

    def fetch(self, version: Version) -> str:
        """Bring a version into the checkpoint store, unless it is there."""
        if version.digest and self._workspace.checkpoints.holds(version.digest):
            return version.digest
        return self.models.download(version.uri, version.digest)

    def release(self, model: LoggedModel, claim: Claim) -> None:
        """The alias stays if another release to it came first."""
        if not self.models.attach_weights(model):
            raise StageError("The final checkpoint was damaged on disk. Run again, and it is made anew.")
        try:
            self._client.create_registered_model(claim.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        if claim.run_id not in self._rivals(claim):
            self._register(model, claim)
        # MLflow cannot compare and swap an alias, but it does put the versions of all workspaces in one order.
        rivals = self._rivals(claim)
        if rivals[claim.run_id] == min(rivals.values()):
            self._client.set_registered_model_alias(claim.name, claim.alias, str(rivals[claim.run_id]))
        else:
            self._client.delete_model_version(claim.name, str(rivals[claim.run_id]))

    def rolled_back(self, claim: Claim, digest: str) -> Version | None:
        """A version that someone has rolled back, with these weights or with this way to them.

        Training again need not give the same bits.
        """
        way = (tags.RECIPE, tags.INPUT)
        for version in self._search(claim.name, tags.ROLLED_BACK, "true"):
            if version.digest == digest or all(
                tag in claim.tags and version.tags.get(tag) == claim.tags[tag] for tag in way
            ):
                return version
        return None

    def roll_back(self, name: str, alias: str, to: int | None) -> tuple[Version, Version]:
        """Move the alias to `to`, or to its latest earlier holder that was not rolled back. Returns from and to."""
        with self._workspace.lock("release"):
            holder = self.resolve(f"models:/{name}@{alias}")
            target = self.resolve(f"models:/{name}/{to}") if to else self._before(holder, alias)
            if target == holder:
                raise InputError(f"{alias} already points to version {to}. Name another with --to.")
            # In this order, a crash between the two is mended by asking again.
            if target.number < holder.number:
                self._client.set_model_version_tag(name, str(holder.number), tags.ROLLED_BACK, "true")
            self._client.set_registered_model_alias(name, alias, str(target.number))
            if tags.ROLLED_BACK in target.tags:
                self._client.delete_model_version_tag(name, str(target.number), tags.ROLLED_BACK)
        return holder, target

    def with_weights(self, digest: str) -> list[Version]:
        found = every(partial(self._client.search_model_versions, f"tags.`{tags.DIGEST}` = '{digest}'"))
        return sorted(map(Version.of, found), key=lambda version: (version.name, version.number))

    def _before(self, version: Version, alias: str) -> Version:
        if version.tags.get(tags.ALIAS) != alias or tags.DISPLACED not in version.tags:
            raise InputError(f"No earlier version of {version.name} is known to have held {alias}. Name one with --to.")
        earlier = self.resolve(f"models:/{version.name}/{version.tags[tags.DISPLACED]}")
        return self._before(earlier, alias) if tags.ROLLED_BACK in earlier.tags else earlier

    def _register(self, model: LoggedModel, claim: Claim) -> None:
        own = {tags.DIGEST: model.tags[tags.DIGEST], tags.ALIAS: claim.alias, tags.RELEASED_BY: claim.run_id}
        run = self._client.get_run(claim.tags[tags.TRAINED_BY]).info
        links = (
            run_link(f"the stage {model.name}", model.experiment_id, model.source_run_id or ""),
            run_link(f"a run of {run.run_name}", run.experiment_id, run.run_id),
        )
        # A server takes no run here but the one that made the model.
        self._client.create_model_version(
            claim.name,
            model.model_uri,
            model.source_run_id,
            own | dict(claim.tags),
            description="Made by {}, in {}.".format(*links),
            model_id=model.model_id,
        )

    def _rivals(self, claim: Claim) -> dict[str | None, int]:
        """By run, the versions that were made to take the alias since the claim's run began."""
        found = self._search(claim.name, tags.ALIAS, claim.alias)
        return {each.released_by: each.number for each in found if each.number > claim.newest}

    def _search(self, name: str, tag: str, value: str) -> list[Version]:
        search = partial(self._client.search_model_versions, f"name = '{name}' and tags.`{tag}` = '{value}'")
        return list(map(Version.of, every(search)))


def parse(uri: str) -> tuple[str, str, str]:
    """The name, and either the alias or the version."""
    match = re.fullmatch(r"models:/([^/@']+)(?:@([\w-]+)|/(\d+))", uri)
    if match is None:
        raise InputError(f"{uri} must read models:/name@alias or models:/name/version.")
    return match[1], match[2] or "", match[3] or ""


def _model_id(version: ModelVersion) -> str | None:
    named = re.search("m-[0-9a-f]{32}", f"{version.source} {version.model_id}")
    return named[0] if named else None

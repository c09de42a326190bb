"""The models that a pipeline names from outside the run, and where their files are."""

from os.path import expanduser, isdir
from pathlib import Path

from pawl.components.options import Location, ModelRef, locate
from pawl.config.checks import RELATIVE_MODELS, is_external
from pawl.config.plan import Plan
from pawl.errors import InputError
from pawl.store.models import check_folder, download, import_folder
from pawl.store.workspace import Workspace


def external_models(plan: Plan) -> dict[str, tuple[Location, str]]:
    """For each name that the run knows them by, the key that names the model and its value."""
    pipeline = plan.pipeline
    own_names = {"base", *RELATIVE_MODELS, *(entry.name for entry in pipeline.stages)}
    return {"base": (("model",), pipeline.model)} | {
        model: (where, model)
        for where, model in locate(pipeline, ModelRef)
        if model not in own_names and where != ("model",) and is_external(model, plan.folder)
    }


def model_files(model: str, plan: Plan, workspace: Workspace) -> Path:
    """A folder with the model's config and tokenizer. From the hub, no weights are fetched."""
    if model.startswith("models:"):
        return workspace.checkpoints.path(pin(model, plan.folder, workspace, plan.pipeline.name)[0])
    if folder := _local(model, plan.folder):
        return check_folder(folder)
    return download(model, weights=False)


def pin(model: str, folder: Path, workspace: Workspace, experiment: str) -> tuple[str, str]:
    """The model's digest in the store, and where it came from."""
    if model.startswith("models:"):
        from pawl.lineage.client import Connection  # MLflow is slow to import.
        from pawl.lineage.versions import Versions

        registry = Versions(Connection(workspace, experiment), workspace)
        version = registry.resolve(model)
        return registry.fetch(version), version.uri
    if path := _local(model, folder):
        return import_folder(path, workspace.checkpoints), str(path.resolve())
    snapshot = download(model)
    return import_folder(snapshot, workspace.checkpoints), f"{model}@{snapshot.name}"


def _local(model: str, folder: Path) -> Path | None:
    path = folder / expanduser(model)
    if not isdir(path) and model.startswith((".", "/", "~")):
        raise InputError(f"{path} is not a folder. Paths are relative to the pipeline file.")
    return path if isdir(path) else None

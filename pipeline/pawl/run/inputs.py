"""Pins what a run reads, once, when it starts: models, aliases, data and the platform."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pawl.check.data import dropped
from pawl.check.fit import check_fit, explained, readings
from pawl.check.uses import private_names
from pawl.config.findings import Finding, distinct, refuse
from pawl.config.plan import Plan
from pawl.errors import InputError, StageError
from pawl.lineage.versions import Version, Versions
from pawl.run.models import external_models, pin
from pawl.run.recipe import recipe
from pawl.run.sites import Site, explore
from pawl.run.workers import Workers
from pawl.store.rows import DataSet
from pawl.store.workspace import Workspace
from pawl.worker.events import Emit
from pawl.worker.launch import Launcher
from pawl.worker.resources import Resources
from pawl.worker.setup import Setup


@dataclass(frozen=True)
class Checked:
    """The pipeline's data, which has passed the checks that need no model."""

    data: Mapping[str, DataSet]
    findings: Sequence[Finding]


@dataclass(frozen=True)
class Inputs:
    setup: Setup
    sites: dict[Resources, Site]
    origins: dict[str, str]
    """For each model from outside the run, the folder, hub revision or registry version that it was."""
    holder: Version | None
    """What the release's alias pointed to."""
    refreshed: Version | None
    """Base, if the pipeline takes it from an alias of the model that it releases to."""
    newest_version: int
    """Of the registered model that the run releases to."""
    recipe: str
    findings: list[Finding]


def pin_inputs(
    plan: Plan,
    checked: Checked,
    workspace: Workspace,
    launcher: Launcher,
    registry: Versions,
    releasing: bool,
    emit: Emit,
) -> Inputs:
    pipeline = plan.pipeline
    newest = registry.newest(pipeline.release_target[0]) if releasing else 0
    holder = registry.holder(*pipeline.release_target) if releasing else None
    pinned = {pipeline.release_uri: (registry.fetch(holder), holder.uri)} if holder else {}
    for name, (where, model) in external_models(plan).items():
        try:
            pinned[name] = pinned[model] = pinned.get(model) or pin(model, plan.folder, workspace, pipeline.name)
        except InputError as error:
            raise InputError(f"{where[-1]}: {error}") from None

    data, findings = dict(checked.data), list(checked.findings)
    with workspace.artifacts.draft() as scratch:
        workers = Workers(plan, workspace, launcher, scratch, emit)
        sites = explore(plan, workers.launch)
        if wanted := readings(plan):
            base = workspace.checkpoints.path(pinned["base"][0])
            try:
                fitting = check_fit(plan, workspace, data, wanted, base, workers.inspection)
                data, findings = fitting.data, findings + fitting.findings
            except StageError as error:
                findings.append(explained(error))
    refuse(findings := plan.rounds.placed(findings))
    home = sites[pipeline.resources]
    setup = Setup(
        workspace=workspace.root,
        folder=plan.folder,
        seed=pipeline.seed,
        chat=pipeline.chat,
        **home.settings,
        data=data,
        private=frozenset(data[name].digest for name in private_names(plan) if name in data),
        models={name: digest for name, (digest, _) in pinned.items()},
    )
    origins = {name: origin for name, (_, origin) in pinned.items()}
    refreshes = releasing and pipeline.model.startswith(f"models:/{pipeline.release_target[0]}@")
    refreshed = registry.resolve(origins["base"]) if refreshes else None
    return Inputs(
        setup, sites, origins, holder, refreshed, newest, recipe(plan, setup), distinct([*findings, *dropped(data)])
    )

"""Reads the data that a pipeline uses, and checks it against what reads it."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pawl.check.overlap import check_overlap
from pawl.check.rows import check_rows
from pawl.check.uses import uses
from pawl.components.base import Component
from pawl.components.kinds import Metric
from pawl.components.options import Location, find, locate
from pawl.config.findings import Finding
from pawl.config.plan import Plan
from pawl.config.spec import Pipeline
from pawl.data.prepare import Preparer
from pawl.data.views import mix_sizes
from pawl.errors import InputError
from pawl.store.rows import DataSet
from pawl.store.workspace import Workspace
from pawl.worker.resources import Resources


def check_data(plan: Plan, workspace: Workspace, golds: int | None) -> tuple[dict[str, DataSet], list[Finding]]:
    """`golds` is how many gold answers of each data set to try, or `None` for all."""
    pipeline = plan.pipeline
    data, findings = prepare(plan, workspace, (name for use in uses(pipeline) for name in use.data.names))
    obstacles, broken = check_components(pipeline, plan.folder, here=not pipeline.has_foreign_workers)
    data, faults = check_rows(plan, workspace, data, golds, broken)
    findings += [*obstacles, *faults, *_check_spreading(pipeline)]
    findings += check_overlap(pipeline, workspace.data, data)
    return data, findings + list(_check_mixes(pipeline, data))


def check_components(options: object, folder: Path, here: bool = True) -> tuple[list[Finding], list[Component]]:
    """What keeps the components in a tree of options from working on this machine, and those components.

    Unless they are to run `here`, a worker reports their obstacles when the run starts.
    """
    missing = {where: folder / path for where, path in locate(options, Path) if not (folder / path).exists()}
    findings = [Finding.at(where, f"{path} does not exist.") for where, path in missing.items()]
    broken = []
    asked: list[tuple[Component, list[str]]] = []  # Asking can start a process, and stages and retries share rewards.
    for where, component in locate(options, Component):
        lacks_files = any(at[: len(where)] == where for at in missing)
        obstacles = next((answer for other, answer in asked if other == component), None)
        if obstacles is None:
            obstacles = [] if lacks_files else list(component.obstacles(folder))
            asked.append((component, obstacles))
        findings += [Finding.at(where, obstacle) for obstacle in obstacles if here]
        broken += [component] if obstacles or lacks_files else []
    return findings, broken


def prepare(plan: Plan, workspace: Workspace, names: Iterable[str]) -> tuple[dict[str, DataSet], list[Finding]]:
    """Names that the pipeline lacks are passed over: the check of its options reports them."""
    preparer, data, findings = Preparer(plan.pipeline.data, plan.folder, workspace), {}, []
    for name in filter(set(names).__contains__, plan.pipeline.data_names):
        try:
            data[name] = preparer.data(name)
        except InputError as error:
            findings.append(Finding.at(("data", preparer.owner(name)), str(error)))
    return data, findings


def dropped(data: Mapping[str, DataSet]) -> Iterator[Finding]:
    for name, each in data.items():
        if counts := [f"{reason}: {count:,}" for reason, count in (each.skipped | each.dropped).items()]:
            first = f" The first bad row is {each.first_bad_row}" if each.first_bad_row else ""
            message = f"{each.rows:,} rows are used. Left out are {'; '.join(counts)}.{first}"
            yield Finding.at(("data", name), message, "note")


def _check_spreading(pipeline: Pipeline) -> Iterator[Finding]:
    jobs: list[tuple[Location, object, Resources]] = [
        (("metrics", name), metric, pipeline.resources) for name, metric in pipeline.metrics.items()
    ]
    for index, entry in enumerate(pipeline.stages):
        read = [entry.attempts, pipeline.metrics if entry.stage.reviews_run else {}]
        jobs.append((("stages", index), read, pipeline.resources_of(entry)))
    for where, options, resources in jobs:
        alone = [each.uses for each in find([options, pipeline.sampler], Component) if not each.spreads]
        if alone and resources.ranks > 1:
            message = f"it runs in one process, and not {resources.ranks}, since {alone[0]} does not set `spreads`."
            yield Finding.at(where, message, "warning")


def _check_mixes(pipeline: Pipeline, data: Mapping[str, DataSet]) -> Iterator[Finding]:
    for use in uses(pipeline):
        if use.data.weights is None or not data.keys() >= set(use.data.names):
            continue
        sizes = {name: data[name].rows for name in use.data.names}
        try:
            taken = mix_sizes(sizes, use.data.weights, repeat=not isinstance(use.owner, Metric))
        except InputError as error:
            yield Finding.at(use.where, str(error))
        else:
            shares = (f"{taken[name]:,} rows from the {size:,} of {name}" for name, size in sizes.items())
            yield Finding.at(use.where, f"one pass over the mix takes {' and '.join(shares)}.", "note")

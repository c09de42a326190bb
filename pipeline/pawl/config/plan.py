"""A pipeline file as typed options, with the faults that need neither data nor a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pawl.components.registry import Registry
from pawl.config import checks, file
from pawl.config.findings import Finding, refuse
from pawl.config.rounds import Rounds
from pawl.config.salvage import lost_names, salvage
from pawl.config.spec import Pipeline
from pawl.errors import InputError

PipelineSource = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    pipeline: Pipeline
    document: Mapping[str, Any]
    """The file's content after `--set`."""
    folder: Path
    registry: Registry
    private: frozenset[str] = frozenset()
    """Names of data with harmful prompts, beyond what its own components say."""
    rounds: Rounds = field(default_factory=Rounds)

    @property
    def plugins(self) -> list[Path]:
        return [self.folder / path for path in self.pipeline.plugins]


def load_plan(source: PipelineSource, overrides: Sequence[str] = ()) -> Plan:
    """From a file, or from a mapping of the same form whose paths are relative to the working folder."""
    return sound(*read_plan(source, overrides))


def sound(plan: Plan | None, findings: Sequence[Finding]) -> Plan:
    refuse(findings)
    assert plan is not None
    return plan


def read_plan(source: PipelineSource, overrides: Sequence[str] = ()) -> tuple[Plan | None, list[Finding]]:
    """The faults, and the part of the pipeline that is sound enough to check further."""
    if isinstance(source, Mapping):
        document, folder = dict(source), Path.cwd()
    else:
        document, folder = file.read(Path(source)), Path(source).absolute().parent
    if not isinstance(document, dict):
        raise InputError(f"{source} must be a mapping with `name`, `model`, `data` and `stages`.")
    for assignment in overrides:
        document = file.override(document, assignment)
    return plan_of(document, folder)


def plan_of(document: dict[str, Any], folder: Path) -> tuple[Plan | None, list[Finding]]:
    plugins = document.get("plugins", [])
    if not isinstance(plugins, list):
        raise InputError("plugins: expected a list of files, such as [my_rewards.py].")
    registry = Registry(folder / str(path) for path in plugins)
    rounds = Rounds.of(document.get("stages"))
    written_out, findings = document | ({"stages": rounds.entries} if rounds.entries else {}), []
    try:
        pipeline = Pipeline.model_validate(written_out, context=registry)
    except ValidationError as error:
        findings = _errors((fault["loc"], fault["msg"]) for fault in error.errors())
        if (salvaged := salvage(written_out, registry)) is None:
            return None, rounds.placed(findings)
        pipeline = salvaged
    pipeline = rounds.with_latest_names(pipeline)

    faults = [*checks.check_names(pipeline, folder, lost_names(document, pipeline)), *checks.check_stages(pipeline)]
    faults += checks.check_resources(pipeline)
    try:
        pipeline = pipeline.model_copy(update={"chat": pipeline.chat.resolved(folder)})
    except InputError as error:
        faults.append((("chat", "template"), str(error)))
    return Plan(pipeline, document, folder, registry, rounds=rounds), rounds.placed(findings + _errors(faults))


def _errors(faults: Iterable[checks.Fault]) -> list[Finding]:
    return [Finding.at(where, message) for where, message in faults]

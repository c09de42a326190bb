"""The pipeline file as typed options."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from pawl.components.durations import Duration, Interval
from pawl.components.kinds import Metric, Sampler, Stage
from pawl.components.options import Location, ModelRef, Name, Options, merge
from pawl.data.chat import Chat
from pawl.data.sources import Source
from pawl.gates.verdicts import Gate
from pawl.worker.jobs import SNAPSHOT_EVERY
from pawl.worker.resources import Resources
from pawl.worker.setup import Precision

RESTARTS = 2
GateChanges = dict[str, Gate | None]
"""Merged with the pipeline's gates by metric. `None` removes one."""


class StageEntry(Options):
    """One item of `stages`. In the file, the stage's own options stand beside these keys."""

    stage: Stage
    name: Name
    """By default, `uses`."""
    gates: GateChanges = Field(default_factory=dict)
    retry: list[Stage] = Field(default_factory=list)
    """Changes to the options, tried in turn from the prior checkpoint after a failure."""
    on_failure: Literal["stop", "continue"] = "stop"
    snapshot_every: Interval = SNAPSHOT_EVERY
    restarts: NonNegativeInt = RESTARTS
    """How often, in one attempt, a killed worker is replaced."""
    timeout: Duration | None = None
    """For each attempt, its measurement included."""
    resources: Resources = Resources()
    """Laid over the pipeline's, key by key."""

    @property
    def attempts(self) -> list[Stage]:
        return [self.stage, *self.retry]

    @model_validator(mode="before")
    @classmethod
    def _set_stage_apart(cls, value: Any) -> Any:
        if isinstance(value, cls):
            return value
        value = {"uses": value} if isinstance(value, str) else value
        if not isinstance(value, Mapping):
            raise ValueError("expected a mapping such as {uses: sft, data: train}.")
        entry = {key: value[key] for key in Stage.neighbour_keys if key in value}
        options = {key: option for key, option in value.items() if key not in entry}
        retry = entry.get("retry", [])
        if not isinstance(retry, list) or not all(isinstance(changes, Mapping) for changes in retry):
            raise ValueError("`retry` is a list of changes to the options, such as [{lr: 1e-6}].")
        if any(key in changes for changes in retry for key in Stage.neighbour_keys):
            raise ValueError(f"a retry changes the stage's own options, and not {', '.join(Stage.neighbour_keys)}.")
        retries = [merge(options, changes) for changes in retry]
        return {"name": str(options.get("uses", "unnamed")), **entry, "stage": options, "retry": retries}


class Release(Options):
    alias: str = "champion"
    name: Name | None = None
    """Of the registered model. By default, the pipeline's."""
    gates: GateChanges = Field(default_factory=dict)

    @field_validator("alias")
    @classmethod
    def _mlflow_takes_it(cls, alias: str) -> str:
        if not re.fullmatch(r"(?!(latest|v\d+)$)[\w-]{1,255}", alias, re.ASCII | re.IGNORECASE):
            raise ValueError("use letters, digits, '_' and '-'. MLflow reserves `latest` and names like `v1`.")
        return alias


class Pipeline(Options):
    name: Name
    """Of the MLflow experiment."""
    model: ModelRef
    seed: NonNegativeInt = Field(0, lt=2**32)
    plugins: list[Path] = Field(default_factory=list)
    precision: Precision = "auto"
    """Of the arithmetic; weights stay fp32. `auto` is bf16 where the device is fast at it."""
    sampler: Sampler = Field("auto")  # type: ignore[assignment]
    resources: Resources = Resources()
    """Where metrics are measured, and stages unless they say otherwise."""
    chat: Chat = Chat()
    data: dict[Name, Source] = Field(default_factory=dict)
    metrics: dict[Name, Metric] = Field(default_factory=dict)
    gates: dict[str, Gate] = Field(default_factory=dict)
    stages: list[StageEntry] = Field(min_length=1)
    release: Release | None = None

    @field_validator("sampler", mode="before")
    @classmethod
    def _bare_options_are_torchs(cls, given: Any) -> Any:
        return merge("torch", given)

    @property
    def data_names(self) -> list[str]:
        return [name for entry, source in self.data.items() for name in (entry, *source.hold_out)]

    def resources_of(self, entry: StageEntry) -> Resources:
        return entry.resources.over(self.resources)

    @property
    def sites(self) -> list[Resources]:
        return list(dict.fromkeys([self.resources, *map(self.resources_of, self.stages)]))

    @property
    def has_foreign_workers(self) -> bool:
        return any(resources.foreign for resources in self.sites)

    def source_of(self, name: str) -> Source:
        return self.data.get(name) or next(source for source in self.data.values() if name in source.hold_out)

    def gate_sections(self) -> Iterator[tuple[Location, GateChanges]]:
        yield ("gates",), dict(self.gates)
        for index, entry in enumerate(self.stages):
            yield ("stages", index, "gates"), entry.gates
        if self.release:
            yield ("release", "gates"), self.release.gates

    def gates_on(self, metric: str) -> list[Gate]:
        return [gate for _, gates in self.gate_sections() if (gate := gates.get(metric))]

    @property
    def release_target(self) -> tuple[str, str]:
        """The registered model's name, and the alias."""
        release = self.release or Release()
        return release.name or self.name, release.alias

    @property
    def release_uri(self) -> str:
        return "models:/{}@{}".format(*self.release_target)


def merged_gates(gates: Mapping[str, Gate], changes: GateChanges) -> dict[str, Gate]:
    return {metric: gate for metric, gate in {**gates, **changes}.items() if gate is not None}

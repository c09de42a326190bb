"""`repeat`: a group of stages, written out round by round before anything else reads the pipeline."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from pawl.components.kinds import Stage
from pawl.components.options import ModelRef, merge, replaced
from pawl.config.checks import RELATIVE_MODELS
from pawl.config.file import entry_name
from pawl.config.findings import Finding
from pawl.config.spec import Pipeline
from pawl.errors import InputError, unknown

MAX_STAGES = 200
SHARED_KEYS = tuple(key for key in Stage.neighbour_keys if key not in ("name", "retry"))
"""On a group, they hold for each of its stages that does not say otherwise."""


@dataclass(frozen=True)
class Rounds:
    entries: list[Any] = field(default_factory=list)
    """`stages` without groups."""
    origins: list[tuple[str, str | None]] = field(default_factory=list)
    """Of each: where the file has it and, if that is in a group, under what name."""

    @classmethod
    def of(cls, stages: object) -> Self:
        rounds = cls()
        for index, item in enumerate(stages if isinstance(stages, list) else ()):
            is_group = isinstance(item, Mapping) and "repeat" in item
            for entry, place, name in _written_out(item, f"stages[{index}]") if is_group else [(item, "", None)]:
                rounds.entries.append(entry)
                rounds.origins.append((f"stages[{index}]{place}", name))
                if is_group and len(rounds.entries) > MAX_STAGES:
                    raise InputError(
                        f"stages[{index}].repeat: that makes more than {MAX_STAGES} stages. Use fewer rounds."
                    )
        return rounds

    def with_latest_names(self, pipeline: Pipeline) -> Pipeline:
        """Where a model is named, a repeated stage's own name means its latest round."""
        if not any(name for _, name in self.origins):
            return pipeline
        latest: dict[str, ModelRef] = {}
        rename = partial(replaced, kind=ModelRef, change=lambda model: latest.get(model, model))
        stages = []
        for entry, (_, name) in zip(pipeline.stages, self.origins, strict=True):
            stages.append(rename(entry))
            latest.pop(entry.name, None)
            latest |= {name: ModelRef(entry.name)} if name and name not in ("base", *RELATIVE_MODELS) else {}
        return pipeline.model_copy(update={"stages": stages, "release": rename(pipeline.release)})

    def placed(self, findings: Iterable[Finding]) -> list[Finding]:
        """With the places that the file has. What each round repeats is then said once."""

        def origin(found: re.Match[str]) -> str:
            return self.origins[index][0] if (index := int(found[1])) < len(self.origins) else found[0]

        return [each.model_copy(update={"where": re.sub(r"^stages\[(\d+)]", origin, each.where)}) for each in findings]


def _written_out(group: Mapping[str, Any], where: str) -> Iterator[tuple[Any, str, str]]:
    members = group.get("stages")
    if not (isinstance(members, list) and members and all(isinstance(each, str | Mapping) for each in members)):
        raise InputError(f"{where}: `repeat` needs the list of what to repeat, as in {{repeat: 3, stages: [...]}}.")
    for key in group.keys() - {"repeat", "stages", *SHARED_KEYS}:
        raise InputError(f"{where}.{key}: {unknown('key', key, ['repeat', 'stages', *SHARED_KEYS])}")
    if any(isinstance(each, Mapping) and "repeat" in each for each in members):
        raise InputError(f"{where}: a group cannot hold another. Write the outer rounds out.")
    names, shared = list(map(entry_name, members)), {key: group[key] for key in SHARED_KEYS if key in group}
    for number, changes in enumerate(_changes(group["repeat"], names, f"{where}.repeat"), 1):
        for index, (member, name) in enumerate(zip(members, names, strict=True)):
            own = {"uses": member} if isinstance(member, str) else member
            layers: list[Mapping[str, Any]] = [shared, own, changes.get(name, {})]
            entry = merge(*({k: v for k, v in each.items() if k not in SHARED_KEYS} for each in layers[1:]))
            for key, value in (item for layer in layers for item in layer.items() if item[0] in SHARED_KEYS):
                # As with the pipeline's own, a gate is replaced by metric, and resources by key.
                both = isinstance(value, Mapping) and isinstance(entry.get(key), Mapping)
                entry = {**entry, key: {**entry[key], **value} if both else value}
            yield entry | {"name": f"{name}-{number}"}, f".stages[{index}]", name


def _changes(repeat: object, names: list[str], where: str) -> Iterable[Mapping[str, Mapping[str, Any]]]:
    if type(repeat) is int and repeat > 0:
        return ({} for _ in range(repeat))
    if not (isinstance(repeat, list) and repeat and all(isinstance(each, Mapping) for each in repeat)):
        raise InputError(
            f"{where}: expected a number of rounds, or each round's changes: [{{}}, {{sft: {{lr: 1e-6}}}}]."
        )
    for name, changes in (item for each in repeat for item in each.items()):
        if name not in names:
            raise InputError(f"{where}: {unknown('stage', name, names)}")
        if not isinstance(changes, Mapping):
            raise InputError(f"{where}: `{name}` takes a mapping of the options that change.")
    return repeat

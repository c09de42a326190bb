"""A pipeline cut down to its measurements, for `pawl eval`."""

from collections.abc import Mapping
from dataclasses import replace
from os.path import expanduser, isdir
from pathlib import Path
from typing import Any

from pawl.check.uses import private_names
from pawl.components.options import ModelRef, replaced
from pawl.config.plan import Plan, plan_of, sound


def measuring_only(plan: Plan, model: str | Path | None) -> Plan:
    """Without its training, its gates and its release. A folder is relative to the working one."""
    given = zip(plan.rounds.origins, plan.rounds.entries, plan.pipeline.stages, strict=True)
    reviews = list({place: _ungated(written) for place, written, entry in given if entry.stage.reviews_run}.values())
    changes: dict[str, Any] = {"stages": reviews or ["evaluate"], "gates": {}, "release": None}
    if model is not None:
        changes["model"] = str(Path(folder).absolute()) if isdir(folder := expanduser(model)) else str(model)
    cut_down = sound(*plan_of({**plan.document, **changes}, plan.folder))
    # To a metric, base is still the file's model. Or `drift` would compare a model with itself.
    base = plan.pipeline.model if model is not None else ModelRef("base")
    pipeline = replaced(cut_down.pipeline, ModelRef, lambda name: base if name == "base" else name)
    return replace(cut_down, pipeline=pipeline, private=private_names(plan))


def _ungated(entry: Any) -> Any:
    return {**entry, "gates": {}} if isinstance(entry, Mapping) else entry

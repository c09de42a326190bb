"""What a pipeline does to its base, so that a refresh does not do it to its own result again."""

from pawl.components.base import Component
from pawl.components.options import DataRef, ModelRef, find, locate
from pawl.config.plan import Plan
from pawl.store.digests import digest, file_digest
from pawl.worker.setup import Setup, files_digests


def recipe(plan: Plan, setup: Setup) -> str:
    """Changes with what the user gave the stages. An upgrade of Pawl or a move to another machine is no such change."""
    pipeline = plan.pipeline
    stages = [entry.attempts for entry in pipeline.stages if not entry.stage.reviews_run]
    first_tries = [attempts[0] for attempts in stages]
    moving = ("base", pipeline.model, pipeline.release_uri)
    return digest(
        {
            # An option that a later Pawl adds has its default, and so leaves this as it is.
            "options": [
                (where, each.variant or each.uses, _chosen(each)) for where, each in locate(first_tries, Component)
            ],
            "data": {name: setup.data[name].digest for data in find(stages, DataRef) for name in data.names},
            "models": {name: setup.models.get(name) for name in find(stages, ModelRef) if name not in moving},
            "files": [files_digests(stages, plan.folder), list(map(file_digest, plan.plugins))],
            "chat": pipeline.chat,
            "seed": pipeline.seed,
        }
    )


def _chosen(component: Component) -> dict[str, object]:
    """Its options that differ from their defaults. Components among them are listed by themselves."""
    fields = type(component).model_fields
    return {
        name: value
        for name, value in component
        if not isinstance(value, Component) and value != fields[name].get_default(call_default_factory=True)
    }

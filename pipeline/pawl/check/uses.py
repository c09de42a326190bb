"""Who reads which data."""

from collections.abc import Iterator
from dataclasses import dataclass

from pawl.components.base import Component
from pawl.components.options import DataRef, Location, find, locate
from pawl.config.plan import Plan
from pawl.config.spec import Pipeline


@dataclass(frozen=True)
class Use:
    where: Location
    """Of the option that names the data."""
    owner: Component
    """The stage or metric with that option."""
    data: DataRef

    @property
    def is_private(self) -> bool:
        return any(component.private for component in find(self.owner, Component))

    def components(self) -> Iterator[tuple[Location, Component]]:
        """Those whose nearest `data` option this is: the owner, and its parts that have no data of their own."""
        if self.where[-1] != "data":
            return
        found = list(locate(self.owner, Component, self.where[:-1]))
        others = [at for at, each in found[1:] if isinstance(getattr(each, "data", None), DataRef)]
        yield from ((at, each) for at, each in found if not any(at[: len(other)] == other for other in others))


def uses(pipeline: Pipeline) -> list[Use]:
    owners = dict(locate(pipeline, Component))
    return [
        Use(where, next(owners[where[:n]] for n in range(len(where), 0, -1) if where[:n] in owners), data)
        for where, data in locate(pipeline, DataRef)
    ]


def private_names(plan: Plan) -> frozenset[str]:
    """Of the data whose prompts may be harmful."""
    return plan.private.union(name for use in uses(plan.pipeline) if use.is_private for name in use.data.names)

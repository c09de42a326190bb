"""Makes the samplers of all ranks look like one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pawl import ranks
from pawl.errors import PawlError
from pawl.samples import Completion, Generator, Sampling


@dataclass(frozen=True)
class SpreadGenerator:
    own: Generator

    def sample(
        self, prompts: Sequence[Sequence[int]], counts: Sequence[int], sampling: Sampling
    ) -> Iterator[tuple[int, list[Completion]]]:
        if not (wanted := [index for index, count in enumerate(counts) if count]):
            return
        share = wanted[ranks.rank() :: ranks.size()]
        # A rank without a share draws too, since a sampler may gather the weights when it is first asked.
        asked = share or wanted[:1]
        drawn: dict[int, list[Completion]] | PawlError
        try:
            groups = dict(self.own.sample([prompts[i] for i in asked], [counts[i] for i in asked], sampling))
            drawn = {index: groups[position] for position, index in enumerate(share)}
        except PawlError as error:
            drawn = error
        for part in ranks.unless_failed(ranks.gather(drawn)):
            yield from part.items()

    def sleep(self) -> None:
        self.own.sleep()

    def sync(self) -> None:
        self.own.sync()

    def close(self) -> None:
        self.own.close()

    def state_dict(self) -> dict[str, Any]:
        return {"ranks": ranks.gather(self.own.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.own.load_state_dict(state["ranks"][ranks.rank()])

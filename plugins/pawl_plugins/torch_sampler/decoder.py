"""What the generator needs of a key-value cache, and the pass over prompts that fills one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from pawl import Sample
from pawl.engine import Layout, Policy, PrefixTree, Scoring, TreeLayout

Keep = Callable[[Tensor, Tensor], None]
"""Is handed one layer's keys and values, [nodes, heads, width]."""


class Decoder(Protocol):
    """Runs the model over a cache whose first rows are the live ones."""

    rows: int

    def prefill(self, prompts: Sequence[Sequence[int]], counts: Sequence[int], first_row: int) -> Tensor:
        """Give each prompt `count` rows, and return the state at the end of each prompt."""

    def step(self, ids: Sequence[int], positions: Sequence[int]) -> Tensor:
        """Feed one token to each of the first rows."""

    def move(self, sources: Sequence[int], targets: Sequence[int], length: int) -> None: ...


def read_prompts(
    policy: Policy, prompts: Sequence[Sequence[int]], keepers: Callable[[list[int], PrefixTree], Sequence[Keep]]
) -> Tensor:
    """`keepers` is told of each micro-batch of prompts, and says how each layer stores it."""
    states: dict[int, Tensor] = {}
    for indices in policy.micro_batches([Sample.of(prompt, [0]) for prompt in prompts]):
        tree = PrefixTree([prompts[index] for index in indices])
        layout = TreeLayout(tree, policy.device)
        hidden = policy.run_tree(tree, [_Keeping(layout, keep) for keep in keepers(indices, tree)])
        states.update(zip(indices, hidden[[int(path[-1]) for path in tree.paths]], strict=True))
    return torch.stack([states[index] for index in range(len(prompts))])


@dataclass(frozen=True)
class _Keeping:
    layout: Layout
    keep: Keep

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        self.keep(key, value)
        return self.layout.attend(query, key, value, scoring)

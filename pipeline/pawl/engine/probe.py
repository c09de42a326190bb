"""Decides whether a model may take the packed path, by comparing it with the model's plain forward pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pawl.engine.attention import TreeLayout, UnsupportedAttentionError
from pawl.engine.packing import PrefixTree
from pawl.engine.scoring import Scoring

if TYPE_CHECKING:
    from pawl.engine.policy import Policy

TOLERANCE = 2e-3
LONGEST_PROBE = 4200
_COMPARED = 4


@dataclass(frozen=True)
class KeyValueShape:
    layers: int
    heads: int
    key_width: int
    value_width: int

    @property
    def numbers_per_token(self) -> int:
        return self.layers * self.heads * (self.key_width + self.value_width)


class _Watched(TreeLayout):
    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        super().__init__(tree, device)
        self.shapes: list[tuple[int, int, int]] = []
        self.windows: set[int | None] = set()

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        self.shapes.append((key.shape[1], key.shape[2], value.shape[2]))
        self.windows.add(scoring.window)
        return super().attend(query, key, value, scoring)


@torch.no_grad()
def probe(policy: Policy) -> KeyValueShape:
    """Run in fp32. Raises `UnsupportedAttentionError` with the reason if the two paths can differ."""
    window = _window(policy)
    length = min(min(window or 0, LONGEST_PROBE) + 16, policy.context_length)
    generator = torch.Generator().manual_seed(0)
    trunk, other = torch.randint(policy.config.vocab_size, (2, length), generator=generator).tolist()
    sequences = [trunk, trunk[:-6] + other[:6], other[:8]]
    tree = PrefixTree(sequences)
    layout = _Watched(tree, policy.device)
    try:
        states = policy.run_tree(tree, layout)
    except UnsupportedAttentionError:
        raise
    except Exception as error:  # Model code that we cannot drive may raise anything.
        raise UnsupportedAttentionError(f"its packed forward pass raised {error!r}") from error
    if len(set(layout.shapes)) != 1 or len(layout.shapes) != len(policy.blocks):
        raise UnsupportedAttentionError("its layers do not all use one shape of attention")
    if window is not None and window not in layout.windows:
        raise UnsupportedAttentionError("it does not tell its attention of its sliding window")
    for sequence, path in zip(sequences, tree.paths, strict=True):
        ids = torch.tensor([sequence], device=policy.device)
        plain = policy.model(input_ids=ids, use_cache=False).logits[0, -_COMPARED:]
        packed = policy.logits(states[path[-_COMPARED:]])
        gap = (packed.log_softmax(-1) - plain.log_softmax(-1)).abs().max()
        if not gap <= TOLERANCE:
            raise UnsupportedAttentionError(f"its packed log-probabilities are off by {gap:.2g}")
    return KeyValueShape(len(layout.shapes), *layout.shapes[0])


def _window(policy: Policy) -> int | None:
    layer_types = set(getattr(policy.config, "layer_types", None) or ())
    if others := layer_types - {"full_attention", "sliding_attention"}:
        raise UnsupportedAttentionError(f"it has {min(others)} layers")
    window = getattr(policy.config, "sliding_window", None)
    slides = window and window < policy.context_length and layer_types != {"full_attention"}
    return window if slides else None

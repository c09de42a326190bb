"""Pawl's entry in the attention interface of `transformers`: a layout says which token sees which."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from pawl.engine.blockwise import tree_attention
from pawl.engine.flash import Spans, can_flash, flash_attention
from pawl.engine.packing import PrefixTree
from pawl.engine.scoring import Scoring

IMPLEMENTATION = "pawl"
_HARMLESS_ARGUMENTS = {"dropout", "position_ids", "use_cache", "output_router_logits"}


class UnsupportedAttentionError(Exception):
    """The model asks for something that a layout would get wrong."""


class Layout(Protocol):
    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        """All four tensors are [tokens, heads, width]."""


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Layout | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    others["attention_mask"] = attention_mask
    if strange := [name for name, given in others.items() if given is not None and name not in _HARMLESS_ARGUMENTS]:
        raise UnsupportedAttentionError(f"its attention takes `{strange[0]}`")
    if layout is None:
        raise UnsupportedAttentionError("it does not pass arguments on to its attention")
    # Under autocast, rotary embeddings leave queries and keys in fp32.
    query, key, value = (tensor[0].transpose(0, 1).to(value.dtype) for tensor in (query, key, value))
    scoring = Scoring(scaling or query.shape[-1] ** -0.5, sliding_window, softcap)
    return layout.attend(query, key, value, scoring)[None], None


AttentionInterface.register(IMPLEMENTATION, _attend)


class TreeLayout:
    """Each token attends to its own path through a prefix tree."""

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self._tree = torch.from_numpy(np.stack([tree.ends, tree.positions])).to(device)
        # For flash attention each branch is a sequence: its own nodes are the queries, its whole path the keys.
        lengths, paths = zip(*tree.branches, strict=True)
        self._paths = torch.from_numpy(np.concatenate(paths)).to(device)
        self._queries, self._keys = Spans.of(list(lengths), device), Spans.of(list(map(len, paths)), device)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        if not can_flash(query, value, scoring):
            return tree_attention(query, key, value, self._tree, scoring)
        # Through fp32, so that the many gradients of a shared node are summed in fp32.
        key, value = (each.float().index_select(0, self._paths).to(each.dtype) for each in (key, value))
        return flash_attention(query, key, value, self._queries, self._keys, scoring)

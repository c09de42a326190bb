"""Variable-length flash attention, on a GPU in bf16."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pawl.engine.scoring import Scoring


@dataclass(frozen=True)
class Spans:
    """Sequences that lie end to end."""

    starts: Tensor
    """One more than there are sequences."""
    longest: int
    used: Tensor | None = None
    """The filled length of each, if it is shorter than its span."""

    @classmethod
    def of(cls, lengths: list[int], device: torch.device) -> "Spans":
        return cls(torch.tensor(np.cumsum([0, *lengths]), dtype=torch.int32, device=device), max(lengths))


def can_flash(query: Tensor, value: Tensor, scoring: Scoring) -> bool:
    width = query.shape[-1]
    # Flash attention has no backward pass for heads wider than 192 on some cards.
    fits = width == value.shape[-1] and width % 8 == 0 and width <= 192
    return query.is_cuda and query.dtype == torch.bfloat16 and fits and scoring.softcap is None


def flash_attention(query: Tensor, key: Tensor, value: Tensor, queries: Spans, keys: Spans, scoring: Scoring) -> Tensor:
    """Causal attention in which each span of queries is the tail of its span of keys."""
    # The operator beneath `varlen_attn`, which in torch 2.11 takes no partly filled spans.
    output: Tensor = torch.ops.aten._flash_attention_forward(
        *(query, key, value, queries.starts, keys.starts, queries.longest, keys.longest),
        dropout_p=0.0,
        is_causal=True,
        return_debug_mask=False,
        scale=scoring.scale,
        window_size_left=None if scoring.window is None else scoring.window - 1,
        window_size_right=None if scoring.window is None else 0,
        seqused_k=keys.used,
    )[0]
    return output

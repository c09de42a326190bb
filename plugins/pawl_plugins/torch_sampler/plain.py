"""Sampling for models on the plain path, whose caches only `transformers` knows how to keep."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from pawl_plugins.torch_sampler.rows import Drawer, OpenRow


def generate_plainly(rows: Sequence[OpenRow], size: int, drawer: Drawer) -> Iterator[OpenRow]:
    # Prompts of one length need no padding, which a recurrent layer might not ignore.
    for _, same_length in groupby(sorted(rows, key=_prompt_length), _prompt_length):
        alike = list(same_length)
        for start in range(0, len(alike), size):
            batch = alike[start : start + size]
            _generate(batch, drawer)
            yield from batch


def _prompt_length(row: OpenRow) -> int:
    return len(row.prompt)


def _generate(rows: Sequence[OpenRow], drawer: Drawer) -> None:
    def force_our_draw(ids: Tensor, logits: Tensor) -> Tensor:
        drawn = torch.tensor(drawer.extend(rows, logits), device=logits.device)
        return torch.full_like(logits, -torch.inf).scatter(1, drawn[:, None], 0)

    model: Any = drawer.policy.model
    ids = torch.tensor([row.prompt for row in rows], device=drawer.policy.device)
    stop_ids = sorted(drawer.stop_ids)
    ours = GenerationConfig(max_new_tokens=rows[0].limit, eos_token_id=stop_ids, pad_token_id=stop_ids[0])
    # Swapped and not passed, or the model's own penalties would fill the gaps in ours.
    shipped, model.generation_config = model.generation_config, ours
    try:
        model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), logits_processor=[force_our_draw])
    finally:
        model.generation_config = shipped

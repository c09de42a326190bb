"""A policy in the terms of a checkpoint, which are the ones that vLLM reads."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from pawl.engine import Policy

_INERT = re.compile(r"_.*|.*_token_id|architectures|dtype|tie_word_embeddings|transformers_version|use_cache")


def architecture(config: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that shape the logits, as JSON would carry them."""
    return {key: value for key, value in json.loads(json.dumps(config)).items() if not _INERT.fullmatch(key)}


@torch.no_grad()
def checkpoint_weights(policy: Policy, with_head: bool) -> Iterator[tuple[str, Tensor]]:
    """At compute precision, and one block at a time, so that no second copy of the model is held."""
    head = next(name for name, module in policy.model.named_modules() if module is policy.model.get_output_embeddings())
    wanted = ((name, weight) for name, weight in policy.weights() if with_head or name != f"{head}.weight")
    for _, block in groupby(wanted, lambda pair: re.findall(r"\.\d+\.", pair[0])[:1]):
        cast = {name: weight.to(policy.dtype) if weight.is_floating_point() else weight for name, weight in block}
        # In memory, transformers renames some tensors and fuses the experts of a mixture.
        yield from revert_weight_conversion(policy.structure, cast).items()

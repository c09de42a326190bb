"""Runs the harness as its command line does, but without its effects on the model, the process and the disk."""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from pawl import StageError
from pawl_plugins.metrics.harness.catalogue import remote_code

if TYPE_CHECKING:
    from pawl.engine import Policy


def harness_model(policy: Policy, chat: bool, batch_size: int) -> Any:
    from lm_eval.models.huggingface import HFLM

    # The harness ties the head to the embeddings and sets a padding token. The copies share only the weights.
    model, tokenizer = copy.copy(policy.for_sampling().model), copy.deepcopy(policy.tokenizer)
    model.tie_weights = lambda: None
    if chat:
        tokenizer.chat_template = policy.chat.template or tokenizer.chat_template
        model.generation_config = copy.deepcopy(model.generation_config)
        model.generation_config.eos_token_id = sorted(policy.renderer.stop_ids)
    return HFLM(
        model, "causal", tokenizer=tokenizer, batch_size=batch_size, chat_template_args=policy.chat.template_args
    )


def set_shots(tasks: Mapping[str, Any], shots: int | None) -> None:
    from lm_eval.defaults import DEFAULT_OTHER_SEED

    for name, task in tasks.items():
        usual = task.get_config("num_fewshot")
        if shots and usual == 0:
            raise StageError(f'The task "{name}" takes no examples. Remove `shots`.')
        task.set_config("num_fewshot", (usual or 0) if shots is None else shots)
        task.set_fewshot_seed(DEFAULT_OTHER_SEED)


@contextmanager
def isolated(name: str) -> Iterator[None]:
    """Under the harness's own seeds, so that every checkpoint gets the same items, examples and order of choices."""
    from unittest.mock import patch

    import numpy as np
    import torch
    from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED

    refusal = StageError(f"lm_eval cannot run: {remote_code(name)}")
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(torch.random.fork_rng())
        random.seed(DEFAULT_RANDOM_SEED)
        np.random.seed(DEFAULT_OTHER_SEED)
        torch.manual_seed(DEFAULT_OTHER_SEED)
        # Bytecode in the task folder would change the cache key.
        stack.enter_context(patch.object(sys, "dont_write_bytecode", True))
        # Task files do not declare it when they fetch a metric's code, and the harness swallows the error.
        fetch = stack.enter_context(patch("evaluate.load", side_effect=refusal))
        try:
            yield
        finally:
            if fetch.called:
                raise refusal

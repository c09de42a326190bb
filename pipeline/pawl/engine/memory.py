"""Fits a training step into the memory that is free."""

import logging

import torch

from pawl.engine.policy import Policy
from pawl.worker.hardware import LOGITS_PER_CHUNK, TRAINING_TOKENS, free_memory
from pawl.worker.inspection import size_of

log = logging.getLogger(__name__)
USABLE = 0.85
"""Of the free memory. The rest is for the allocator's gaps."""


def fit_memory(policy: Policy, micro_batch_tokens: int | None = None) -> None:
    """Call it before the first gradient exists, and once all other models are loaded."""
    size, device, width = size_of(policy.model), policy.device.type, policy.dtype.itemsize
    # A gradient and AdamW's two moments, autocast's copy of the weights, and a chunk of logits.
    to_come = 3 * sum(weight.nbytes for weight in policy.model.parameters() if weight.requires_grad)
    to_come += (2 * size.parameters if policy.dtype == torch.bfloat16 else 0) + 3 * 4 * LOGITS_PER_CHUNK[device]
    policy.activation_tokens = fitting = (USABLE * free_memory(device) - to_come) // size.activation_bytes(width)
    budgets = TRAINING_TOKENS[device]
    largest = max((budget for budget in budgets if budget <= fitting), default=min(budgets))
    policy.micro_batch_tokens = micro_batch_tokens or largest
    if fitting < policy.micro_batch_tokens:
        log.warning("Free memory holds the activations of %d tokens. Going on with checkpointing.", max(fitting, 0))

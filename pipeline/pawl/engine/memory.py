"""Fits a training step into the memory that is free."""

import logging

from pawl.engine.policy import Policy
from pawl.engine.sharding import local
from pawl.worker.hardware import TRAINING_TOKENS, free_memory, pass_bytes
from pawl.worker.inspection import size_of

log = logging.getLogger(__name__)
USABLE = 0.85
"""Of the free memory. The rest is for the allocator's gaps."""


def fit_memory(policy: Policy, micro_batch_tokens: int | None = None) -> None:
    """Call it before the first gradient exists, and once all other models are loaded."""
    policy.release()
    size, device, width = size_of(policy.structure), policy.device.type, policy.dtype.itemsize
    # A gradient and AdamW's two moments.
    to_come = 3 * sum(local(weight).nbytes for weight in policy.model.parameters() if weight.requires_grad)
    to_come += pass_bytes(device, size, width, policy.sharded)
    policy.activation_tokens = fitting = (USABLE * free_memory(device) - to_come) // size.activation_bytes(width)
    budgets = TRAINING_TOKENS[device]
    largest = max((budget for budget in budgets if budget <= fitting), default=min(budgets))
    policy.micro_batch_tokens = micro_batch_tokens or largest
    if fitting < policy.micro_batch_tokens:
        log.warning("Free memory holds the activations of %d tokens. Going on with checkpointing.", max(fitting, 0))

"""AdamW on a policy: the one learner behind every training stage."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import torch

from pawl.components.training import TrainingStage
from pawl.engine.gradients import Objective, accumulate
from pawl.engine.memory import fit_memory
from pawl.engine.policy import Policy
from pawl.errors import StageError
from pawl.samples import Sample


class Learner:
    def __init__(self, policy: Policy, options: TrainingStage, objective: Objective) -> None:
        if options.lora:
            policy.add_adapter(options.lora)
        policy.compiled = bool(options.compile) and policy.compilable
        policy.micro_batch_tokens = options.micro_batch_tokens or policy.micro_batch_tokens
        self.updates = 0
        self.planned_steps = 1
        self._prepared = False
        self._policy = policy
        self._options = options
        self._objective = objective
        self._weights = [weight for weight in policy.model.parameters() if weight.requires_grad]
        groups = [
            {"params": [w for w in self._weights if w.ndim > 1], "weight_decay": options.weight_decay},
            {"params": [w for w in self._weights if w.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, lr=options.lr, fused=True)

    def set_rate(self, step: int, steps: int) -> float:
        """Set the learning rate of `step`, counting from 0. No step gets a rate of zero."""
        warmup = math.ceil(self._options.warmup * steps)
        if step < warmup:
            factor = (step + 1) / (warmup + 1)
        else:
            done = (step - warmup) / (steps - warmup)
            decay = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
            factor = decay[self._options.lr_schedule]
        for group in self._optimizer.param_groups:
            group["lr"] = self._options.lr * factor
        return self._options.lr * factor

    def update(self, samples: Sequence[Sample], parts: int = 1) -> dict[str, float]:
        """One optimiser step on each of `parts` equal shares of `samples`."""
        if samples and not self._prepared:
            self._prepare(samples)
        shares = [samples[len(samples) * part // parts : len(samples) * (part + 1) // parts] for part in range(parts)]
        shares[1:] = map(self._with_old_log_probs, shares[1:])
        steps = [figures for share in shares if (figures := self._step(share))]
        if not steps:
            return {}
        means = {name: fmean(figures[name] for figures in steps) for name in steps[0]}
        return means | {"tokens": sum(figures["tokens"] for figures in steps)}

    def _prepare(self, first: Sequence[Sample]) -> None:
        policy, options, self._prepared = self._policy, self._options, True
        fit_memory(policy, options.micro_batch_tokens)
        if options.compile is None:
            policy.compiled = policy.repays_compiling(self.planned_steps * sum(len(sample.ids) for sample in first))
        if reference := self._objective.reference:
            reference.compiled = policy.compiled and reference.packed

    def _with_old_log_probs(self, samples: Sequence[Sample]) -> list[Sample]:
        has_gradient = self._objective.loss.has_gradient
        old = iter(self._policy.target_log_probs(list(filter(has_gradient, samples)), self._objective.temperature))
        return [replace(sample, old_log_probs=next(old)) if has_gradient(sample) else sample for sample in samples]

    def _step(self, samples: Sequence[Sample]) -> dict[str, float]:
        figures = accumulate(self._policy, samples, self._objective)
        if not figures:
            return {}
        norm = float(torch.nn.utils.clip_grad_norm_(self._weights, self._options.max_grad_norm))
        if not (math.isfinite(norm) and math.isfinite(figures["loss"])):
            raise StageError(f"The loss or its gradient is not finite at update {self.updates + 1}. Lower `lr`.")
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.updates += 1
        return figures | {"grad_norm": norm}

"""AdamW on a policy: the one learner behind every training stage."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from pawl.components.parts import GroupLoss
from pawl.components.training import TrainingStage
from pawl.engine import packing
from pawl.engine.gradients import accumulate
from pawl.engine.memory import fit_memory
from pawl.engine.policy import Policy
from pawl.engine.sharding import local, whole
from pawl.engine.tokens import Objective
from pawl.errors import DivergenceError
from pawl.samples import Sample


class Learner:
    def __init__(self, policy: Policy, options: TrainingStage, objective: Objective) -> None:
        if options.lora and not policy.adapter:
            policy.add_adapter(options.lora)
        policy.release()
        policy.compiled = bool(options.compile) and policy.compilable
        policy.micro_batch_tokens = options.micro_batch_tokens or policy.micro_batch_tokens
        self.updates = 0
        self.planned_steps = 1
        self._first_tokens = 0
        """Of the first batch, from which the work of the whole stage is judged."""
        self.policy = policy
        self.options = options
        self.objective = objective
        self.weights = [weight for weight in policy.model.parameters() if weight.requires_grad]
        groups = [
            {"params": [w for w in self.weights if w.ndim > 1], "weight_decay": options.weight_decay},
            {"params": [w for w in self.weights if w.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, lr=options.lr, fused=True)

    def set_rate(self, step: int, steps: int, lowered: float) -> float:
        """Set the learning rate of `step`, counting from 0. No step gets a rate of zero."""
        warmup = math.ceil(self.options.warmup * steps)
        if step < warmup:
            factor = (step + 1) / (warmup + 1)
        else:
            done = (step - warmup) / (steps - warmup)
            decay = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
            factor = decay[self.options.lr_schedule]
        rate = self.options.lr * factor * lowered
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        return rate

    def update(self, samples: Sequence[Sample], parts: int = 1) -> dict[str, float]:
        """One optimiser step on each of `parts` equal shares of `samples`."""
        if samples and not self._first_tokens:
            self._prepare(sum(len(sample.ids) for sample in samples))
        units = (
            packing.groups(samples)
            if isinstance(self.objective.loss, GroupLoss)
            else [[at] for at in range(len(samples))]
        )
        stretches = (units[len(units) * part // parts : len(units) * (part + 1) // parts] for part in range(parts))
        shares = [[samples[at] for unit in stretch for at in unit] for stretch in stretches]
        shares[1:] = map(self._with_old_log_probs, shares[1:])
        steps = [figures for share in shares if (figures := self._step(share))]
        if not steps:
            return {}
        names = dict.fromkeys(name for figures in steps for name in figures)
        means = {name: fmean(figures[name] for figures in steps if name in figures) for name in names}
        return means | {"tokens": sum(figures["tokens"] for figures in steps)}

    def state_dict(self) -> dict[str, Any]:
        """Of a sharded policy, this rank's slices."""
        return {
            "weights": list(map(local, self.weights)),
            "moments": [
                {name: local(each) for name, each in self._optimizer.state.get(weight, {}).items()}
                for weight in self.weights
            ],
            "updates": self.updates,
            "first_tokens": self._first_tokens,
            "budgets": (self.policy.micro_batch_tokens, self.policy.activation_tokens),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["first_tokens"]:
            self._prepare(state["first_tokens"])
            # Those were found with the sampler's cache in place, and these perhaps on a smaller machine.
            policy, (micro_batch_tokens, activation_tokens) = self.policy, state["budgets"]
            policy.micro_batch_tokens = min(policy.micro_batch_tokens, micro_batch_tokens)
            policy.activation_tokens = min(policy.activation_tokens, activation_tokens)
        self.load_weights(state["weights"])
        for weight, moments in zip(self.weights, state["moments"], strict=True):
            self._optimizer.state[weight] = {name: _like(weight, each, name) for name, each in moments.items()}
        self.updates = state["updates"]

    def load_weights(self, weights: Sequence[torch.Tensor]) -> None:
        self.policy.release()
        for weight, saved in zip(self.weights, weights, strict=True):
            local(weight).copy_(saved)

    def _prepare(self, first_tokens: int) -> None:
        policy, options, self._first_tokens = self.policy, self.options, first_tokens
        fit_memory(policy, options.micro_batch_tokens)
        if options.compile is None:
            policy.compiled = policy.repays_compiling(self.planned_steps * first_tokens)
        for other in filter(None, (self.objective.reference, self.objective.teacher)):
            other.compiled = policy.compiled and other.packed

    def _with_old_log_probs(self, samples: Sequence[Sample]) -> list[Sample]:
        def lacks(sample: Sample) -> bool:
            return sample.old_log_probs is None and self.objective.loss.has_gradient(sample)

        old = iter(self.policy.target_log_probs(list(filter(lacks, samples)), self.objective.temperature))
        return [replace(sample, old_log_probs=next(old)) if lacks(sample) else sample for sample in samples]

    def _step(self, samples: Sequence[Sample]) -> dict[str, float]:
        figures = accumulate(self.policy, samples, self.objective)
        if not figures:
            return {}
        norm = float(whole(torch.nn.utils.clip_grad_norm_(self.weights, self.options.max_grad_norm)))
        if not (math.isfinite(norm) and math.isfinite(figures["loss"])):
            raise DivergenceError("The loss or its gradient is not finite")
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.updates += 1
        return figures | {"grad_norm": norm}


def _like(weight: torch.Tensor, saved: torch.Tensor, name: str) -> torch.Tensor:
    """An entry of AdamW's state, on the weight's device and sharded as it is."""
    restored = torch.empty_like(saved, device=weight.device) if name == "step" else torch.empty_like(weight)
    local(restored).copy_(saved)
    return restored

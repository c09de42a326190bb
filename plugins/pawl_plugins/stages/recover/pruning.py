"""Wanda's score, turned round: the entries that it would keep most surely are the ones that go."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from pawl import ADAPTER, Sample, StageContext, StageError
from pawl.engine import Policy

_ATTENTION_INPUTS = re.compile(r"\.([qkv]_proj|qkv_proj|c_attn|query_key_value)$")
Factors = Mapping[str, tuple[Tensor, Tensor]]


def read_factors(ctx: StageContext) -> Factors:
    """Of the adapter whose merging made the stage's starting checkpoint, if one did."""
    if not (folder := ctx.artifact(ADAPTER)):
        return {}
    with safe_open(folder / "adapter.safetensors", "pt") as file:
        layers = {name[:-2] for name in file.keys() if file.metadata()["checkpoint"] == ctx.checkpoint}  # noqa: SIM118
        return {name: (file.get_tensor(f"{name}.A"), file.get_tensor(f"{name}.B")) for name in sorted(layers)}


class Pruning:
    def __init__(self, policy: Policy, factors: Factors, samples: Sequence[Sample]) -> None:
        self._factors = {name: [each.to(policy.device) for each in pair] for name, pair in factors.items()}
        self._layers = {
            name: layer
            for name, layer in policy.model.named_modules()
            if (name in factors if factors else _ATTENTION_INPUTS.search(name))
        }
        if not self._layers:
            raise StageError(f"The q, k and v layers of {type(policy.model).__name__} cannot be found. Use `restore`.")
        self._whole = {name: _matrix(layer).to("cpu", copy=True) for name, layer in self._layers.items()}
        self._squares: dict[tuple[str, int], Tensor] = {}
        """Summed over tokens: of each layer's inputs, and of what its adapter's first factor makes of them."""
        with ExitStack() as hooks, torch.no_grad(), policy.autocast():
            for name, layer in self._layers.items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(self._watch, name)))
            for sample in samples:  # One by one, so that there is no padding, and no token stands for several.
                policy.model.base_model(input_ids=torch.tensor([sample.ids], device=policy.device), use_cache=False)

    def apply(self, share: float) -> None:
        """To the weights as they first were."""
        for name, layer in self._layers.items():
            weight = _matrix(layer).copy_(self._whole[name])
            if (name, 0) not in self._squares:
                continue  # No token reached it.
            if factors := self._factors.get(name):
                down, up = (pruned(each, self._squares[name, at].sqrt(), share) for at, each in enumerate(factors))
                weight += up @ down - factors[1] @ factors[0]
            else:
                weight.copy_(pruned(weight, self._squares[name, 0].sqrt(), share))

    def _watch(self, name: str, layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        inputs = [given[0].flatten(0, -2).float()]
        inputs += [inputs[0] @ down.T for down in self._factors.get(name, ())[:1]]
        for at, each in enumerate(inputs):
            self._squares[name, at] = self._squares.get((name, at), 0) + each.float().square().sum(0)


def pruned(weight: Tensor, norms: Tensor, share: float) -> Tensor:
    count = math.ceil(round(weight.shape[1] * share, 9))
    return weight.scatter(1, (weight.abs() * norms).topk(count).indices, 0)


def _matrix(layer: Any) -> Tensor:
    """[outputs, inputs], sharing the weight's memory. GPT-2's layers store it the other way round."""
    weight: Tensor = layer.weight.detach()
    return weight if isinstance(layer, nn.Linear) else weight.T

"""A copy of a model to sample from: at compute precision, and on a CPU laid out for products with few rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from itertools import groupby
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from pawl.engine import onednn
from pawl.engine.attention import TreeLayout
from pawl.engine.packing import PrefixTree

if TYPE_CHECKING:
    from pawl.engine.policy import Policy


def differs_from(source: Policy) -> bool:
    return source.dtype != torch.float32 or source.adapter is not None or source.sharded or _prepacks(source)


class Replica:
    @torch.no_grad()
    def __init__(self, source: Policy) -> None:
        """Copied from the live model, so that it has whatever a plugin changed there."""
        self._build = _build_of(model := source.structure)
        copies: dict[int, Any] = {
            id(weight): nn.Parameter(
                torch.zeros_like(weight, dtype=source.dtype, device=source.device), requires_grad=False
            )
            for weight in model.parameters()
        }
        for layer in source.adapter.layers if source.adapter and not source.sharded else ():
            copies[id(layer)] = deepcopy(layer.get_base_layer(), copies)
        self._twin = source.with_model(deepcopy(model, copies))
        self._products: list[tuple[list[str], onednn.Prepacked]] = []
        if _prepacks(source):
            self._prepack()

    def is_built_like(self, source: Policy) -> bool:
        return self._build == _build_of(source.structure)

    @torch.no_grad()
    def refreshed(self, source: Policy) -> Policy:
        self._twin.micro_batch_tokens = source.micro_batch_tokens
        self._load(source.weights())
        return self._twin

    def _prepack(self) -> None:
        """Make one product of the linear layers that are called in a row on one tensor, such as q, k and v."""
        twin, tree = self._twin, PrefixTree([[0, 0]])
        names = {layer: name for name, layer in twin.model.named_modules() if onednn.is_plain(layer)}
        calls: list[tuple[nn.Linear, Tensor]] = []
        hooks = [layer.register_forward_pre_hook(lambda it, given: calls.append((it, given[0]))) for layer in names]
        twin.logits(twin.run_tree(tree, TreeLayout(tree, twin.device)))
        for hook in hooks:
            hook.remove()
        counts = Counter(layer for layer, _ in calls)
        for _, group in groupby((call for call in calls if counts[call[0]] == 1), lambda call: id(call[1])):
            layers = [layer for layer, _ in group]
            self._products.append(([f"{names[layer]}.weight" for layer in layers], onednn.Prepacked(layers)))

    def _load(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        state, waiting = self._twin.model.state_dict(), {}
        products = {name: product for product in self._products for name in product[0]}
        for name, weight in weights:
            if name not in products:
                state[name].copy_(weight)
                continue
            waiting[name] = weight.to(state[name].dtype)
            names, product = products[name]
            if all(each in waiting for each in names):
                product.load(torch.cat([waiting.pop(each) for each in names]))


def _prepacks(source: Policy) -> bool:
    return source.packed and onednn.serves(source.device, source.dtype)


def _build_of(model: nn.Module) -> list[object]:
    """Changes with the model's layers, their hooks and the shapes of their weights."""
    layers = [(it, vars(it).get("forward"), *it._forward_pre_hooks, *it._forward_hooks) for it in model.modules()]
    return [
        *layers,
        *((name, id(weight), weight.shape) for name, weight in model.named_parameters(remove_duplicate=False)),
    ]

"""A copy of a model to sample from: at compute precision, and on a CPU laid out for products with few rows."""

from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from pawl.engine import onednn
from pawl.engine.adapter import Adapter


class Replica:
    def __init__(self, source: Any, adapter: Adapter | None, dtype: torch.dtype) -> None:
        """Copied from the live model, so that it has whatever a plugin changed there."""
        self.build = build_of(source)
        copies: dict[int, Any] = {
            id(weight): nn.Parameter(weight.to(dtype, copy=True), requires_grad=False) for weight in source.parameters()
        }
        for layer in adapter.layers if adapter else ():
            copies[id(layer)] = deepcopy(layer.get_base_layer(), copies)
        self.model = deepcopy(source, copies)
        self._products: list[tuple[list[str], onednn.Prepacked]] = []

    def prepack(self, run: Callable[[], object]) -> None:
        """Make one product of the linear layers that `run` calls in a row on one tensor, such as q, k and v."""
        names = {layer: name for name, layer in self.model.named_modules() if onednn.is_plain(layer)}
        calls: list[tuple[nn.Linear, Tensor]] = []
        hooks = [layer.register_forward_pre_hook(lambda it, given: calls.append((it, given[0]))) for layer in names]
        run()
        for hook in hooks:
            hook.remove()
        counts = Counter(layer for layer, _ in calls)
        for _, group in groupby((call for call in calls if counts[call[0]] == 1), lambda call: id(call[1])):
            layers = [layer for layer, _ in group]
            self._products.append(([f"{names[layer]}.weight" for layer in layers], onednn.Prepacked(layers)))

    def load(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        state, waiting = self.model.state_dict(), {}
        products = {name: product for product in self._products for name in product[0]}
        for name, weight in weights:
            if name not in products:
                state[name].copy_(weight)
                continue
            waiting[name] = weight.to(state[name].dtype)
            names, product = products[name]
            if all(each in waiting for each in names):
                product.load(torch.cat([waiting.pop(each) for each in names]))


def build_of(model: nn.Module) -> list[object]:
    """Changes with the model's layers, their hooks and the shapes of their weights."""
    layers = [(it, vars(it).get("forward"), *it._forward_pre_hooks, *it._forward_hooks) for it in model.modules()]
    return [
        *layers,
        *((name, id(weight), weight.shape) for name, weight in model.named_parameters(remove_duplicate=False)),
    ]

"""A copy of a model to sample from: at compute precision, and on a CPU laid out for products with few rows."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from pawl.engine import onednn
from pawl.errors import StageError


class Replica:
    def __init__(self, model: Any) -> None:
        self.model = model.requires_grad_(False)
        self._products: list[tuple[list[str], onednn.Prepacked]] = []

    def prepack(self, run: Callable[[], object]) -> None:
        """Make one product of the linear layers that `run` calls in a row on one tensor, such as q, k and v."""
        names = {layer: name for name, layer in self.model.named_modules() if type(layer) is nn.Linear}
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
        stale, waiting = self.model.state_dict(), {}
        products = {name: product for product in self._products for name in product[0]}
        for name, weight in weights:
            target = stale.pop(name)
            if name not in products:
                target.copy_(weight)
                continue
            waiting[name] = weight.to(target.dtype)
            names, product = products[name]
            if all(each in waiting for each in names):
                product.load(torch.cat([waiting.pop(each) for each in names]))
        if stale:
            raise StageError(f"The sampler got no new value for {min(stale)}: the model's layers were changed.")

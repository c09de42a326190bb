"""LoRA through `peft`, placed inside the model so that the rest of the engine sees no difference."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from pawl.components.training import Lora
from pawl.engine.sharding import whole
from pawl.engine.tying import untie


class Adapter:
    def __init__(self, model: Any, lora: Lora) -> None:
        import peft  # Full fine-tuning should not pay for this import.

        targets = list(lora.targets) if lora.targets else "all-linear"
        config = peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=targets)  # type: ignore[arg-type]
        embeddings = (model.get_input_embeddings(), model.get_output_embeddings())
        names = [f".{name}" for name, module in model.named_modules() if module in embeddings]
        if any(name.endswith(f".{target}") for name in names for target in lora.targets or ()):
            untie(model)  # Merging into one would change the other.
        self._model = model
        self._wrapper = peft.get_peft_model(model, config).eval()
        self.layers: list[Any] = [each for each in model.modules() if isinstance(each, peft.tuners.lora.LoraLayer)]

    def merged_weights(self) -> Iterator[tuple[str, Tensor]]:
        """The state of the plain model that merging would give, one tensor at a time."""
        adapters = defaultdict(list)
        for layer in self.layers:
            # The experts of a mixture are parameters and not layers, and peft wraps their owner once for each.
            adapters[getattr(layer.get_base_layer(), getattr(layer, "parameter_name", "weight"))].append(layer)
        for name, weight in self._model.state_dict(keep_vars=True).items():
            if ".lora_" not in name:
                deltas = (layer.get_delta_weight("default") for layer in adapters.get(weight, ()))
                yield name.replace(".base_layer", ""), sum(deltas, weight).detach()

    def factors(self) -> dict[str, Tensor]:
        """`LAYER.A` and `LAYER.B` of each linear layer. Merging adds `B @ A` to its map from inputs to outputs."""
        found: dict[str, Tensor] = {}
        for name, layer in self._model.named_modules():
            if layer in self.layers and layer.lora_A and not hasattr(layer, "parameter_name"):
                down, up = (whole(side["default"].weight).detach().cpu() for side in (layer.lora_A, layer.lora_B))
                found |= {f"{name}.A": down.clone(), f"{name}.B": up * layer.scaling["default"]}
        return found

    def merge(self) -> None:
        self._wrapper.merge_and_unload()

"""LoRA through `peft`, placed inside the model so that the rest of the engine sees no difference."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from pawl.components.training import Lora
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
        self._layers = {
            name: module for name, module in model.named_modules() if isinstance(module, peft.tuners.lora.LoraLayer)
        }

    def merged_weights(self) -> Iterator[tuple[str, Tensor]]:
        """The state of the plain model that merging would give, one tensor at a time."""
        for name, weight in self._model.state_dict().items():
            if ".lora_" in name:
                continue
            layer = self._layers.get(name.removesuffix(".base_layer.weight"))
            merged = weight if layer is None else weight + layer.get_delta_weight("default")  # type: ignore[attr-defined]
            yield name.replace(".base_layer.", "."), merged

    def merge(self) -> None:
        self._wrapper.merge_and_unload()

"""Methods that vLLM mixes into each of its workers, where the model is."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import AutoConfig
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.utils import dispatch_cpu_unquantized_gemm
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

import vllm
from pawl_plugins.vllm_sampler.messages import Description

STAMPED_PER_TENSOR = 1024


class Extension:
    vllm_config: Any
    get_model: Any
    reload_weights: Any
    _pawl_upload = ""
    _pawl_staged: tuple[str, list[bytes]] = ("", [])

    def pawl_describe(self) -> str:
        engine, model = self.vllm_config, self.vllm_config.model_config
        changes = {
            # Where it starts with real weights, one that fails to arrive is nearly right, and so goes unnoticed.
            "with `load_format` dummy": engine.load_config.load_format != "dummy",
            "without `quantization`": model.quantization,
            "without `logprobs_mode`": model.logprobs_mode != "raw_logprobs",
            "without `speculative_config`": engine.speculative_config,
            "without `watermark_config`": engine.watermark_config,
            "without `enable_batch_sharded_sampling`": engine.parallel_config.enable_batch_sharded_sampling,
        }
        # Read afresh, since vLLM rewrites parts of its own copy.
        folder, overrides = model.hf_config_path or model.model, model.hf_overrides
        config = AutoConfig.from_pretrained(folder, revision=model.revision, **overrides).get_text_config()
        modules = self.get_model()
        owners = (modules.get_submodule(name.rpartition(".")[0]) for name, _ in modules.named_parameters())
        return Description(
            version=vllm.__version__,
            config=config.to_dict(),
            dtype=str(model.dtype),
            tied=not any(isinstance(owner, ParallelLMHead) for owner in owners),
            max_length=model.max_model_len,
            needed_changes=[change for change, needed in changes.items() if needed],
        ).model_dump_json()

    def pawl_set_temperature(self, temperature: float) -> None:
        """vLLM reports log-probabilities before temperature or after top-p, so the model itself must apply it."""
        model = self.get_model()
        vars(model).pop("compute_logits", None)
        plain = model.compute_logits

        def tempered(*arguments: Any, **options: Any) -> Tensor | None:
            logits: Tensor | None = plain(*arguments, **options)
            return None if logits is None else logits.float() / temperature

        if temperature not in (0, 1):
            model.compute_logits = tempered

    def pawl_load(self, upload: str, weights: Iterable[tuple[str, Tensor]]) -> str | None:
        """Returns the fault, if there is one. An exception would end a server's worker."""
        model = self.get_model()
        load, needed = model.load_weights, {name for name, _ in model.named_parameters()}
        faults: list[str] = []

        # `reload_weights` only logs what is missing, and an exception leaves the model in pieces.
        def load_and_note(given: Iterable[tuple[str, Tensor]]) -> None:
            try:
                faults.extend(f"it got no value for {name}" for name in sorted(needed - load(given)))
            except (AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
                faults.append(f"{type(error).__name__}: {str(error)[:200]}")

        model.load_weights, self._pawl_upload = load_and_note, ""
        try:
            self.reload_weights(weights_iterator=weights)
        finally:
            model.load_weights = load
        if faults:
            return faults[0]
        if self.vllm_config.device_config.device_type == "cpu":
            _repack(model)
        self._pawl_upload = upload
        return None

    def pawl_stage(self, upload: str, part: bytes) -> None:
        """Keep a part of a server's next weights. Another upload's parts are dropped."""
        if self._pawl_staged[0] != upload:
            self._pawl_staged = (upload, [])
        self._pawl_staged[1].append(part)

    def pawl_load_staged(self, upload: str, count: int) -> str | None:
        owner, parts = self._pawl_staged
        if (owner, len(parts)) != (upload, count):
            return "someone else sent weights at the same time"

        def weights() -> Iterator[tuple[str, Tensor]]:
            while parts:
                yield from sorted(safetensors.torch.load(parts.pop(0)).items())

        return self.pawl_load(upload, weights())

    def pawl_stamp(self) -> str:
        """Names the last upload, and changes too if the weights are replaced by other means."""
        if not self._pawl_upload:
            return ""
        flat = (weight.detach().flatten() for weight in self.get_model().parameters())
        read = torch.cat([weight[:: len(weight) // STAMPED_PER_TENSOR | 1].float() for weight in flat])
        return f"{self._pawl_upload}-{sha256(read.cpu().numpy().tobytes()).hexdigest()[:16]}"


def _repack(model: Any) -> None:
    """CPU kernels read packed weights, and a reload packs neither a tied head nor experts again."""
    for layer in model.modules():
        if isinstance(layer, ParallelLMHead):
            dispatch_cpu_unquantized_gemm(layer, remove_weight=False)
        elif isinstance(layer, RoutedExperts):
            layer.quant_method.moe_kernel.fused_experts.process_weights_after_loading(layer)

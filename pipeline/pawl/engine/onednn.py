"""Linear layers on x86 CPUs through oneDNN, which torch itself uses only for bf16 and never prepacks for.

MKL, the default for fp32, leaves AVX-512 unused on AMD processors. Without AVX-512 it is the faster, given many rows.
"""

import platform
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn


def serves(device: torch.device, dtype: torch.dtype) -> bool:
    usable = device.type == "cpu" and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
    return usable and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())


def beats_mkl(device: torch.device) -> bool:
    return serves(device, torch.float32) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def is_plain(layer: nn.Module) -> bool:
    """Whether it is a linear layer whose `forward` no plugin has replaced."""
    return type(layer) is nn.Linear and getattr(layer.forward, "__func__", None) in (nn.Linear.forward, _forward)


def accelerate(model: nn.Module) -> None:
    for module in model.modules():
        if is_plain(module):
            module.forward = MethodType(_forward, module)


class Prepacked:
    """Takes over layers that are called in turn on one input. The first call computes the outputs of all."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        self.widths = [layer.out_features for layer in layers]
        self.latest: list[Tensor] = []
        """The input and then the outputs, until the last layer has taken its own."""
        for share, layer in enumerate(layers, 1):
            layer.weight = nn.Parameter(layer.weight.new_empty(0), requires_grad=False)
            vars(layer).update(forward=MethodType(_take_share, layer), prepacked=self, share=share)

    def load(self, stacked: Tensor) -> None:
        self.weight = torch.ops.mkldnn._reorder_linear_weight(stacked)


def _take_share(layer: Any, inputs: Tensor) -> Tensor:
    prepacked, latest = layer.prepacked, layer.prepacked.latest
    if not latest or latest[0] is not inputs:
        latest[:] = inputs, *_times_transposed(inputs, prepacked.weight).split(prepacked.widths, -1)
    outputs = latest[layer.share]
    if layer.share == len(prepacked.widths):
        latest.clear()
    return _with_bias(layer, outputs)


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    plain_fp32 = inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not plain_fp32 or not inputs.numel():
        return nn.Linear.forward(layer, inputs)
    product: Tensor = _Product.apply(inputs.reshape(-1, inputs.shape[-1]), layer.weight)  # type: ignore[no-untyped-call]
    return _with_bias(layer, product.reshape(*inputs.shape[:-1], -1))


def _with_bias(layer: nn.Linear, outputs: Tensor) -> Tensor:
    return outputs if layer.bias is None else outputs + layer.bias


# An operator of our own, since `torch.compile` takes oneDNN's only with constant weights.
_library = torch.library.Library("pawl", "FRAGMENT")
_library.define("times_transposed(Tensor left, Tensor right) -> Tensor", tags=[torch.Tag.needs_exact_strides])
_library.impl(
    "times_transposed",
    lambda left, right: torch.ops.mkldnn._linear_pointwise.default(left, right, None, "none", [], ""),
    "CompositeExplicitAutograd",
)
torch.library.register_fake(
    "pawl::times_transposed", lambda left, right: left.new_empty(*left.shape[:-1], right.shape[0])
)
_times_transposed: Callable[[Tensor, Tensor], Tensor] = torch.ops.pawl.times_transposed.default


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _times_transposed(inputs, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight = ctx.needs_input_grad
        return (
            _times_transposed(gradient, weight.T) if for_inputs else None,
            _times_transposed(gradient.T, inputs.contiguous().T) if for_weight else None,
        )

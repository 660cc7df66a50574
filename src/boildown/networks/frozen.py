"""Run a frozen model faster, when only its input needs a gradient."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from boildown.core.hardware import Hardware


class _Affine(nn.Module):
    """Batch norm with its statistics fixed. torch's own backward pass takes a sixth of a ResNet's time."""

    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        shift, one = (norm(torch.full((1, norm.num_features, 1, 1), value)) for value in (0.0, 1.0))
        self.shift, self.scale = nn.Parameter(shift, False), nn.Parameter(one - shift, False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)


def fix_for_inference(model: nn.Module, hardware: Hardware) -> None:
    """Fold each batch norm into a scale and a shift, and move the model to the device and its precision."""
    for name, layer in list(model.named_modules()):
        if type(layer) is nn.BatchNorm2d and layer.track_running_stats:
            model.set_submodule(name, _Affine(layer))
    model.to(hardware.device, hardware.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


class FixedAttention(TorchFunctionMode):
    """Give attention weights no gradient. Values stay the same, and the backward pass is shorter."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Iterable[type], args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        unmasked = len(args) == 3 and kwargs.get("attn_mask") is None and not kwargs.get("is_causal")
        if function is not functional.scaled_dot_product_attention or not unmasked or kwargs.get("enable_gqa"):
            return function(*args, **kwargs)
        query, key, value = args[0].detach(), args[1].detach(), args[2]
        return ((query * (kwargs.get("scale") or query.shape[-1] ** -0.5)) @ key.mT).softmax(-1) @ value

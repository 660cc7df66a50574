"""Turn a user's classifier into a body, by watching which layer its scores come from."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from boildown.core.errors import InputError


class _Reached(BaseException):
    """Carries the head's input out of the model, past whatever follows the head and any `except Exception`."""


class _Exit(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        raise _Reached(input)


class Headless(nn.Module):
    """Gives what the model's head would be given. A model without a head gives its output."""

    def __init__(self, model: nn.Module, images: Tensor) -> None:
        super().__init__()
        head = _find_head(model.eval(), images)
        self.model = model
        self.head_has_bias = head is None or head.bias is not None
        self.head_paths = [path for path, layer in self.named_modules(remove_duplicate=False) if layer is head]
        for path in self.head_paths:
            self.set_submodule(path, _Exit())

    def forward(self, x: Tensor) -> Tensor:
        x = x.float() if x.dtype == torch.bfloat16 else x  # Layers that autocast leaves alone expect float32.
        try:
            features = _outputs(self.model(x))[0]
        except _Reached as reached:
            features = reached.args[0].reshape(len(x), -1)
        if x.requires_grad and torch.is_grad_enabled() and not features.requires_grad:
            raise InputError(
                "The network passes no gradient to its images, so they cannot be learned. "
                "Freeze layers with requires_grad_(False), in place of no_grad or detach."
            )
        return features if features.ndim == 4 else features.reshape(len(x), -1)  # A squeeze drops a batch of one.


def _outputs(result: Any) -> list[Tensor]:
    """The tensors in a model's result that may be its scores."""
    if isinstance(result, Mapping):
        result = result.get("logits", list(result.values()))
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in _outputs(part)]
    return [result] if isinstance(result, Tensor) and result.ndim and result.is_floating_point() else []


@torch.enable_grad()
def _find_head(model: nn.Module, images: Tensor) -> nn.Module | None:
    """The linear layer that alone decides an output. Of several, the narrowest, and then the first returned."""
    calls: list[tuple[nn.Module, Tensor]] = []

    def cut(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        """With the graph cut after each linear layer, an output's gradient reaches only the last ones."""
        calls.append((layer, output.detach().requires_grad_()))
        return calls[-1][1].clone()

    images = images.clone().requires_grad_()
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(cut))
        result = model(images.clone())
    if not (outputs := _outputs(result)):
        raise TypeError(f"it returns {type(result).__name__}, with no scores in it")
    if len(outputs[0]) != len(images):
        raise ValueError(f"it returns {len(outputs[0])} rows for {len(images)} images")
    sources = [output for _, output in calls] + [images]
    sources += [weight for weight in model.parameters() if weight.ndim > 1 and weight.requires_grad]
    for scores in sorted((output for output in outputs if output.requires_grad), key=torch.numel):
        gradients = torch.autograd.grad(scores.sum(), sources, retain_graph=True, allow_unused=True)
        reached = [i for i, gradient in enumerate(gradients) if gradient is not None]
        if len(reached) == 1 and reached[0] < len(calls):
            layer, output = calls[reached[0]]
            once = sum(called is layer for called, _ in calls) == 1
            if once and output.numel() == scores.numel() == len(images) * output.shape[-1]:
                return layer
    return None

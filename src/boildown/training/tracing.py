"""Make a model fit for `torch.export`."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from boildown.core.errors import InputError, is_out_of_memory
from boildown.core.task import Shape
from boildown.networks.heads import Headless


def _hide_from_tracer(body: Headless) -> None:
    """A user's model is left by an exception, which breaks the record that the tracer wraps around a module's call.

    So the modules on the way to the head keep the call that torch has now.
    """
    for path, layer in body.named_modules(remove_duplicate=False):
        if path and any(f"{head}.".startswith(f"{path}.") for head in body.head_paths):
            layer.__class__ = type(type(layer).__name__, (type(layer),), {"__call__": nn.Module.__call__})


@contextmanager
def _symbolic_len(model: nn.Module) -> Iterator[None]:
    """Python's `len` gives a plain int, which would fix the batch's length. Like `torch.fx.wrap`, shadow it."""

    def length(sized: Any) -> int:
        return sized.shape[0] if isinstance(sized, torch.Tensor) else len(sized)

    scopes = (inspect.unwrap(type(layer).forward).__globals__ for layer in model.modules())
    with ExitStack() as shadows:
        for scope in scopes:
            if "len" not in scope:
                scope["len"] = length
                shadows.callback(scope.pop, "len")
        yield


def traced(model: nn.Module, shape: Shape) -> torch.export.ExportedProgram:
    """A program for batches of any length. `model` is changed, so pass a copy."""
    example = torch.zeros(2, *shape)
    for weight in (*model.parameters(), *model.buffers()):  # The file's writer expects the usual order.
        weight.data = weight.data.contiguous()
    model(example)  # Whatever is built on first use is built now.
    own = [body for body in model.modules() if isinstance(body, Headless)]
    for body in own:
        _hide_from_tracer(body)
    try:
        with _symbolic_len(model):
            program = torch.export.export(model, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    except Exception as error:
        if not own or is_out_of_memory(error):
            raise
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"torch.export cannot trace your network: {reason}. It must take any length of batch, and not branch on "
            "a tensor's values. Change it, or save own_network().state_dict()."
        ) from error
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds paths of this machine.
    return program

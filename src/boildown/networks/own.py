"""A user's own network: tried on a few images before any work, and refused with the reason if it cannot run."""

import copy
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from boildown.core.errors import InputError, is_out_of_memory
from boildown.core.hardware import Hardware
from boildown.core.task import NetworkFactory, Shape
from boildown.networks.heads import Headless
from boildown.networks.network import Network


def _trial_images(shape: Shape) -> Tensor:
    return torch.randn(2, *shape, generator=Generator())


def _reason(error: Exception) -> str:
    if is_out_of_memory(error):
        raise error
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _made(name: str, factory: NetworkFactory) -> nn.Module:
    try:
        model = factory()
    except InputError:  # It has its own remedy.
        raise
    except Exception as error:
        raise InputError(
            f"The network factory {name!r} failed: {_reason(error)}. It must work when called with no arguments."
        ) from error
    if not isinstance(model, nn.Module):
        raise InputError(f"The network factory {name!r} must return an nn.Module, not {type(model).__name__}.")
    return nn.Flatten() if isinstance(model, nn.Linear) else model


def own_network(
    name: str,
    factory: NetworkFactory,
    shape: Shape,
    classes: int,
    hardware: Hardware,
    draw_head: Callable[[nn.Module], None],
) -> Network:
    """Use a user's model as a body, under a head of the right size."""

    def initialise(network: nn.Module) -> None:
        fresh = _made(name, factory)
        if any(map(nn.parameter.is_lazy, fresh.parameters())):
            fresh.eval()(_trial_images(shape))
        network.get_submodule("body.model").load_state_dict(fresh.state_dict(), strict=False)  # Less its head.
        draw_head(network.get_submodule("head"))

    model = _made(name, factory)
    with suppress(RuntimeError, TypeError):  # Not every model can be copied; one with weight_norm cannot.
        model = copy.deepcopy(model)  # The factory may hand out layers that the user still holds.
    try:
        network = Network(body := Headless(model.cpu(), _trial_images(shape)), initialise, shape, classes, width=64)
        network.head = nn.Linear(network.head.in_features, classes, body.head_has_bias)
        network.users_own = True
        return _in_fastest_mode(network, shape, hardware)
    except Exception as error:
        raise InputError(
            f"The network {name!r} does not take images of shape {list(shape)}: {_reason(error)}. Change it, or --size."
        ) from error


def _in_fastest_mode(network: Network, shape: Shape, hardware: Hardware) -> Network:
    """`view` fails on channels-last tensors, and some operations have no bf16."""
    images, exact = _trial_images(shape).to(hardware.device), Hardware(hardware.device, bf16=False)

    @torch.enable_grad()
    def tried(mode: Hardware, layout: torch.memory_format) -> Network:
        network.on(mode, layout).train()(images).sum().backward()
        return network

    try:
        for layout in (torch.channels_last, torch.contiguous_format):
            with suppress(RuntimeError, TypeError):
                return tried(hardware, layout)
        return tried(exact, torch.contiguous_format)
    finally:
        network.zero_grad()


@torch.enable_grad()
def require_second_derivatives(network: Network, shape: Shape) -> None:
    """Refuse a user's network that a method could not differentiate twice."""
    if not network.users_own:
        return
    weights = torch.cat([weight.detach().flatten() for weight in network.parameters()]).requires_grad_()
    images = _trial_images(shape).to(weights).requires_grad_()
    try:
        with network.dropout_from(Generator()), network.twice_differentiable():
            loss = functional.log_softmax(network.at(weights, images), dim=1)[:, 0].sum()
        (gradient,) = torch.autograd.grad(loss, weights, create_graph=True)
        gradient.square().sum().backward()
    except RuntimeError as error:
        raise InputError(
            f"This method differentiates the network twice, which torch cannot do for yours: {_reason(error)}. "
            "Change that layer, or use frepo or dm."
        ) from error

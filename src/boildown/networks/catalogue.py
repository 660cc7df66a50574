"""Build a network from its name."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain

import torch
from torch import Generator, Tensor, nn

from boildown.core.errors import InputError, choose
from boildown.core.hardware import Hardware, onto
from boildown.core.plugins import import_object
from boildown.core.protocol import is_backbone
from boildown.core.task import NetworkFactory, Shape
from boildown.networks import classics, convs, ordinary
from boildown.networks.network import Network, seeded_layers
from boildown.networks.own import own_network
from boildown.networks.pretrained import resolve_backbones, split_backbones

_TRUNCATED_STD = 0.8796256610342398  # Of a unit normal cut at two standard deviations.


def _each_layer(weighted: Callable[[nn.Conv2d | nn.Linear], None], network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            weighted(layer)
        elif callable(reset := getattr(layer, "reset_parameters", None)):
            reset()


def _fill(parameter: Tensor, drawn: Tensor) -> None:
    """Weights are drawn on the CPU in their logical order, so they do not depend on device or memory layout."""
    parameter.copy_(onto(drawn, parameter.device))


def _zeros(layer: nn.Conv2d | nn.Linear) -> None:
    for parameter in layer.parameters():
        parameter.zero_()


def _lecun(layer: nn.Conv2d | nn.Linear) -> None:
    edge = math.erf(math.sqrt(2))
    truncated = torch.empty(layer.weight.shape).uniform_(-edge, edge).erfinv_() * math.sqrt(2)
    _fill(layer.weight, truncated / _TRUNCATED_STD / math.sqrt(layer.weight[0].numel()))
    if layer.bias is not None:
        layer.bias.zero_()


def _torch_default(layer: nn.Conv2d | nn.Linear) -> None:
    bound = 1 / math.sqrt(layer.weight[0].numel())
    for parameter in layer.parameters():
        _fill(parameter, torch.empty(parameter.shape).uniform_(-bound, bound))


def _gaussian(layer: nn.Conv2d | nn.Linear) -> None:
    _fill(layer.weight, torch.randn(layer.weight.shape) * math.sqrt(2 / layer.weight[0].numel()))
    if layer.bias is not None:
        _fill(layer.bias, 0.1 * torch.randn(layer.bias.shape))


ARCHITECTURES: dict[str, tuple[Callable[[Shape, int], nn.Module], Callable[[nn.Conv2d | nn.Linear], None]]] = {
    "cnn": (ordinary.cnn, _torch_default),
    "vgg": (ordinary.vgg, _torch_default),
    "resnet": (ordinary.resnet, _torch_default),
    "conv": (convs.frepo_conv, _lecun),
    "conv-bn": (partial(convs.frepo_conv, norm="batch"), _lecun),
    "conv-in": (partial(convs.frepo_conv, norm="instance"), _lecun),
    "conv-avg": (convs.averaging_conv, _torch_default),
    "convnet": (convs.dc_convnet, _torch_default),
    "conv-rfad": (convs.rfad_conv, _gaussian),
    "mlp": (classics.mlp, _lecun),
    "alexnet": (classics.alexnet, _lecun),
    "vgg11": (classics.vgg11, _lecun),
    "resnet18": (classics.resnet18, _lecun),
}


def build_network(
    name: str,
    width: int,
    shape: Shape,
    classes: int,
    hardware: Hardware,
    rng: Generator,
    factories: Mapping[str, NetworkFactory] | None = None,
) -> Network:
    """Build a freshly initialised network: one of `factories`, a built-in one, or the head for a backbone."""
    with seeded_layers(Generator(), hardware.device):  # Constructors must leave the caller's stream as it is.
        if is_backbone(name):
            network = Network(nn.Flatten(), partial(_each_layer, _zeros), shape, classes, shape[0]).on(hardware)
        elif factories and name in factories:
            network = own_network(name, factories[name], shape, classes, hardware, partial(_each_layer, _torch_default))
        elif name.startswith("own:"):
            raise InputError(f"The set is for your own network {name[4:]}. Pass its factory as network.")
        else:
            architecture, draw = choose("network", name, ARCHITECTURES)
            network = Network(architecture(shape, width), partial(_each_layer, draw), shape, classes, width).on(
                hardware
            )
    network.reset(rng)
    return network


def resolve_network(network: str | NetworkFactory) -> tuple[str, dict[str, NetworkFactory]]:
    """Turn what the user gave (a name, `hf:model`, `module:factory` or a function) into a name and its factory, if any.

    Only the user's own arguments come through here. A name read from a file never imports anything.
    """
    if isinstance(network, nn.Module) or not (isinstance(network, str) or callable(network)):
        raise InputError("network must be a name, or a function that returns a new nn.Module on each call.")
    if not isinstance(network, str):
        name = f"own:{getattr(network, '__name__', 'network')}"
        return name, {name: network}
    if is_backbone(network):
        return resolve_backbones(network)
    if ":" not in network:
        for part in network.split(","):
            choose("network", part.strip(), ARCHITECTURES)
        return network, {}
    name = f"own:{network.rpartition(':')[2]}"  # Without the path, which must not reach the set's file.
    return name, {name: import_object(network)}


def resolve_networks(
    networks: str | NetworkFactory | Sequence[str | NetworkFactory] | None,
) -> tuple[list[str], dict[str, NetworkFactory]]:
    """Resolve any number of networks, giving each of the user's own a distinct name."""
    names: list[str] = []
    factories: dict[str, NetworkFactory] = {}
    given = [networks] if isinstance(networks, str) or callable(networks) else networks or ()
    listed = (split_backbones(one) if isinstance(one, str) and is_backbone(one) else [one] for one in given)
    for network in chain.from_iterable(listed):
        name, own = resolve_network(network)
        if own:
            distinct = f"{name} {len(names) + 1}" if name in factories else name
            factories[distinct], name = own[name], distinct
        names += [name] if own else [part.strip() for part in name.split(",")]
    return names, factories

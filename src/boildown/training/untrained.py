"""A model with fresh weights: to see that a network suits a set, or to load trained weights into."""

from collections.abc import Mapping

import torch
from torch import Generator, nn

from boildown.core.hardware import Hardware
from boildown.core.protocol import Protocol
from boildown.core.task import NetworkFactory, Shape
from boildown.ops.whitening import Whitening
from boildown.training.model import Model
from boildown.training.trainer import Trainer


def untrained_model(
    protocol: Protocol,
    shape: Shape,
    classes: int,
    hardware: Hardware,
    rng: Generator,
    factories: Mapping[str, NetworkFactory],
) -> Model:
    """It has the parts of what `train_model` gives for prepared examples of this shape."""
    recipe = protocol.each_network()[0].recipe
    trainer = Trainer.fresh(recipe, shape, classes, hardware, rng, factories)
    standardise = Whitening.standardising([torch.zeros(1, *shape)]) if recipe.standardise else nn.Identity()
    return Model(standardise.to(hardware.device), trainer.network, trainer.untrained)

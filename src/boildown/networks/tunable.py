"""A pretrained model as its own library builds it to classify, so that its tuned weights fit that library again."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from torch import Generator, Tensor, nn

from boildown.core.hardware import Hardware
from boildown.core.task import Shape
from boildown.networks import hub
from boildown.networks.catalogue import build_network
from boildown.networks.framing import colour_map, frame_for, recoloured
from boildown.networks.heads import Headless
from boildown.networks.network import Network

_MAP_VALUES = 16  # For each pixel that the model sees, in a ResNet's first feature map.


class Tunable(nn.Module):
    """Maps images of one shape in [0, 1] to [n, classes] scores, after the model's own preprocessing."""

    colours: Tensor
    black: Tensor

    def __init__(self, source: str, shape: Shape, classes: int) -> None:
        super().__init__()
        loaded = hub.load(source, classes)
        self.model, self._write, preprocessing = loaded.model, loaded.write, loaded.preprocessing
        self.frame, self.bicubic = frame_for(preprocessing, *shape[1:]), preprocessing.bicubic
        for name, values in zip(("colours", "black"), colour_map(preprocessing), strict=True):
            self.register_buffer(name, values)

    def forward(self, images: Tensor) -> Tensor:
        framed = self.frame.cut(images, self.bicubic)
        return self.model(pixel_values=recoloured(framed, self.colours, self.black)).logits

    def write(self, folder: Path, classes: Sequence[str]) -> None:
        """In the layout that it was read from."""
        self._write(self.model, folder, classes)


def tunable_network(source: str, shape: Shape, classes: int, hardware: Hardware, rng: Generator) -> Network:
    """Its head starts at zero, since a random one would drown what a few updates teach."""
    name = Path(source).name
    network = build_network(name, 1, shape, classes, hardware, rng, {name: partial(Tunable, source, shape, classes)})
    body = network.body
    assert isinstance(body, Headless) and isinstance(body.model, Tunable)
    if not body.head_paths:
        raise hub.Unavailable(f"{name} does not end in one linear layer, so it cannot be tuned. Choose another model.")
    for weights in network.head.parameters():
        nn.init.zeros_(weights)
    network.map_values = _MAP_VALUES * math.prod(body.model.frame.size)  # Small images are enlarged first.
    return network

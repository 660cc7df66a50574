"""What stands between pixels and a network. The protocol chooses it, and nothing else needs to know which it is."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import final

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from boildown.core.hardware import Hardware, onto
from boildown.core.progress import announce
from boildown.core.protocol import Protocol
from boildown.core.task import NetworkFactory
from boildown.data.dataset import Split
from boildown.networks.pretrained import Pretrained
from boildown.ops.whitening import Whitening
from boildown.training.describing import Describer, load_backbone

Lookup = Callable[[Tensor], Tensor]  # From indices to rows on the device.
_CHUNK_VALUES = 1 << 22
_CHUNK = 32
_RESIDENT_SHARE = 0.25  # Of a GPU's free memory.


class Preparation(nn.Module, ABC):
    """Called on images, it gives a network's input. Forms learn in its `space`."""

    is_costly = False  # Whether it, or the model that it prepares for, keeps every core busy.

    def __init__(self, space: Whitening, fingerprint: str) -> None:
        super().__init__()
        self.space, self.fingerprint = space, fingerprint

    @property
    def device(self) -> torch.device:
        return self.space.device

    @abstractmethod
    def inputs_of(self, split: Split) -> Lookup: ...

    def rows_at_once(self, split: Split) -> int:
        """How many to ask `inputs_of` for."""
        return max(1, _CHUNK_VALUES // math.prod(split.shape))


@final
class Whitened(Preparation):
    def forward(self, images: Tensor) -> Tensor:
        return self.space(images)

    def inputs_of(self, split: Split) -> Lookup:
        stored = _rows(lambda index: split.part.stored(index, split.shape[0]), len(split), self.device)
        return lambda index: self.space(stored(index).float().div_(split.part.scale))


@final
class Backbone(Preparation):
    """Maps images to a frozen model's features, of unit length and shaped as images of one pixel."""

    is_costly = True

    def __init__(
        self, model: Pretrained, space: Whitening, pixel_range: tuple[float, float], hardware: Hardware
    ) -> None:
        describer = Describer(copy.deepcopy(model), hardware, pixel_range)
        super().__init__(space, describer.fingerprint)
        self.model, self.pixel_range = model.to(self.device), pixel_range
        self.describer: Describer | None = describer  # Quicker, but tied to this machine and its cache.

    def forward(self, images: Tensor) -> Tensor:
        if self.describer:
            return onto(self.describer.features(images), self.device)[..., None, None]
        low, high = self.pixel_range
        chunks = [images] if torch.compiler.is_exporting() else images.split(_CHUNK)
        features = [self.model((chunk - low) / (high - low)) for chunk in chunks]
        return functional.normalize(torch.cat(features))[..., None, None]

    def inputs_of(self, split: Split) -> Lookup:
        def features(index: Tensor) -> Tensor:
            found = []
            for done, some in enumerate(chunks := index.split(_CHUNK)):
                if done:
                    announce("Backbone features", done / len(chunks))
                found.append(self(split.images(some)))
            return torch.cat(found)

        return features

    def rows_at_once(self, split: Split) -> int:
        return _CHUNK_VALUES // self.model.features


@final
class Rescaled(Preparation):
    """Maps images to [0, 1], for a model that is tuned and has its own preprocessing."""

    is_costly = True

    def __init__(self, model: Pretrained, space: Whitening, pixel_range: tuple[float, float]) -> None:
        super().__init__(space, model.fingerprint)
        self.pixel_range = pixel_range

    def forward(self, images: Tensor) -> Tensor:
        low, high = self.pixel_range
        return (images - low) / (high - low)

    def inputs_of(self, split: Split) -> Lookup:
        return lambda index: self(onto(split.images(index), self.device))


def prepare(
    protocol: Protocol,
    whitening: Whitening,
    pixel_range: tuple[float, float],
    hardware: Hardware,
    factories: Mapping[str, NetworkFactory],
) -> Preparation:
    """`whitening` is the protocol's, as fitted on the data or as a set stores it."""
    space = Whitening(whitening.state_dict()).to(hardware.device)
    if protocol.pretrained_model is None:
        return Whitened(space, protocol.whitening)
    model = load_backbone(protocol.pretrained_model, factories)
    return Rescaled(model, space, pixel_range) if protocol.is_tuned else Backbone(model, space, pixel_range, hardware)


def _has_room(device: torch.device, size: int) -> bool:
    return device.type == "cuda" and size <= _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


def _rows(read: Callable[[np.ndarray], np.ndarray], count: int, device: torch.device) -> Lookup:
    """Look rows up by index. They stay on a GPU if they fit, and otherwise stream from the memory map."""
    first = torch.from_numpy(read(np.arange(min(1, count))))
    if not _has_room(device, first.nbytes * count):
        return lambda index: onto(torch.from_numpy(read(index.numpy())), device)
    resident = first.new_empty((count, *first.shape[1:]), device=device)
    for start in range(0, count, 4096):
        resident[start : start + 4096] = torch.from_numpy(read(np.arange(start, min(count, start + 4096))))
    indexable = resident.view(torch.int16) if first.dtype == torch.uint16 else resident  # CUDA cannot index uint16.
    return lambda index: indexable[onto(index, device)].view(first.dtype)

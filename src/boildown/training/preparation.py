"""What stands between pixels and a network. The protocol chooses it, and nothing else needs to know which it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, final

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from boildown.core.files import atomic, cache_folder, digest
from boildown.core.hardware import Hardware, autocast, onto
from boildown.core.progress import announce
from boildown.core.protocol import Protocol
from boildown.core.task import NetworkFactory, Shape
from boildown.data.dataset import Split
from boildown.networks.pretrained import Pretrained, from_hub
from boildown.ops.augment import View
from boildown.ops.whitening import Whitening

Lookup = Callable[[Tensor], Tensor]  # From indices to rows on the device.
_RESIDENT_SHARE = 0.25  # Of a GPU's free memory.


class Preparation(nn.Module, ABC):
    """Called on images, it gives a network's input. Forms learn in its `space`."""

    costly: ClassVar[bool] = False  # Whether a pass through it outweighs the network behind it.

    def __init__(self, space: Whitening, fingerprint: str) -> None:
        super().__init__()
        self.space, self.fingerprint = space, fingerprint

    @property
    def device(self) -> torch.device:
        return self.space.device

    def shape(self, image: Shape) -> Shape:
        return image

    def from_space(self, x: Tensor, view: View) -> Tensor:
        """Finish preparing a form's output. `view` augments it if the result will no longer be a picture."""
        return x

    @abstractmethod
    def inputs_of(self, split: Split) -> Lookup: ...


@final
class Whitened(Preparation):
    def forward(self, images: Tensor) -> Tensor:
        return self.space(images)

    def inputs_of(self, split: Split) -> Lookup:
        stored = _rows(lambda index: split.part.stored(index, split.shape[0]), len(split), self.device)
        return lambda index: self.space(stored(index).float().div_(split.part.scale))


@final
class Backbone(Preparation):
    """Maps images to features of unit length, shaped as images of one pixel, so that every method takes them.

    Methods then differentiate only a linear head, twice if they like, and the backbone just once.
    """

    costly = True

    def __init__(self, model: Pretrained, space: Whitening, pixel_range: tuple[float, float], bf16: bool) -> None:
        super().__init__(space, digest(model.fingerprint, pixel_range, bf16, space.device.type))
        self.model, self.pixel_range, self.bf16 = model.to(self.device), pixel_range, bf16
        self.chunk = 8 if self.device.type == "cpu" else 64

    def shape(self, image: Shape) -> Shape:
        return self.model.features, 1, 1

    def forward(self, images: Tensor) -> Tensor:
        chunks = images.split(self.chunk)
        if images.requires_grad and len(chunks) > 1:
            return torch.cat([checkpoint(self._embed, chunk, use_reentrant=False) for chunk in chunks])
        return torch.cat([self._embed(chunk) for chunk in chunks])

    def from_space(self, x: Tensor, view: View) -> Tensor:
        return self(self.space.undo(view(x)))

    def inputs_of(self, split: Split) -> Lookup:
        """A split's features are computed once, and then mapped from the cache."""
        path = cache_folder("features") / f"{digest(self.fingerprint, split.fingerprint, split.shape)}.npy"
        if not path.exists():
            with atomic(path) as temporary, temporary.open("wb") as file:
                shape = (len(split), *self.shape(split.shape))
                header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for index in torch.arange(len(split)).split(self.chunk):
                    announce("Backbone features", int(index[0]) / len(split))
                    file.write(self(split.images(index, self.device)).cpu().numpy().tobytes())
        return _rows(np.load(path, mmap_mode="r").__getitem__, len(split), self.device)

    def _embed(self, images: Tensor) -> Tensor:
        low, high = self.pixel_range
        with autocast(images.device, self.bf16):
            features = self.model((images - low) / (high - low))
        return functional.normalize(features.float())[..., None, None]


def prepare(
    protocol: Protocol,
    whitening: Whitening,
    pixel_range: tuple[float, float],
    hardware: Hardware,
    factories: Mapping[str, NetworkFactory],
) -> Preparation:
    """`whitening` is the protocol's, as fitted on the data or as a set stores it."""
    space = Whitening(whitening.state_dict()).to(hardware.device)
    if protocol.backbone is None:
        return Whitened(space, protocol.whitening)
    model = (factories.get(protocol.backbone) or from_hub(protocol.backbone))()
    assert isinstance(model, Pretrained)
    return Backbone(model, space, pixel_range, hardware.bf16)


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

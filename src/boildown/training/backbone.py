"""A frozen backbone in front of a linear head. It takes the place of whitening."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from boildown.core.files import atomic, cache_folder, digest
from boildown.core.hardware import Hardware, autocast
from boildown.core.progress import announce
from boildown.core.task import NetworkFactory, Shape
from boildown.data.dataset import Split
from boildown.networks.pretrained import Pretrained, from_hub


class Backbone(nn.Module):
    """Maps images to features of unit length, shaped as images of one pixel, so that every method takes them.

    Methods then differentiate only a linear head, twice if they like, and the backbone just once.
    """

    def __init__(
        self, name: str, factories: Mapping[str, NetworkFactory], pixel_range: tuple[float, float], hardware: Hardware
    ) -> None:
        super().__init__()
        model = (factories.get(name) or from_hub(name))()
        assert isinstance(model, Pretrained)
        self.model, self.pixel_range, self.bf16 = model.to(hardware.device), pixel_range, hardware.bf16
        self.device, self.chunk = hardware.device, 8 if hardware.device.type == "cpu" else 64
        self.shape: Shape = (model.features, 1, 1)
        self.fingerprint = digest(model.fingerprint, pixel_range, hardware.bf16, hardware.device.type)

    def forward(self, images: Tensor) -> Tensor:
        chunks = images.split(self.chunk)
        if images.requires_grad and len(chunks) > 1:
            return torch.cat([checkpoint(self._embed, chunk, use_reentrant=False) for chunk in chunks])
        return torch.cat([self._embed(chunk) for chunk in chunks])

    def _embed(self, images: Tensor) -> Tensor:
        low, high = self.pixel_range
        with autocast(images.device, self.bf16):
            features = self.model((images - low) / (high - low))
        return functional.normalize(features.float())[..., None, None]

    def features_of(self, split: Split) -> np.ndarray:
        """A split's features, computed once and then mapped from the cache."""
        path = cache_folder("features") / f"{digest(self.fingerprint, split.fingerprint, split.shape)}.npy"
        if not path.exists():
            with atomic(path) as temporary, temporary.open("wb") as file:
                header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (len(split), *self.shape)}
                np.lib.format.write_array_header_1_0(file, header)
                for index in torch.arange(len(split)).split(self.chunk):
                    announce("Backbone features", int(index[0]) / len(split))
                    file.write(self(split.images(index, self.device)).cpu().numpy().tobytes())
        return np.load(path, mmap_mode="r")

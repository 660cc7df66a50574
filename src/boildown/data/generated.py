"""Generated images as data, without the reader and its cache."""

from functools import cached_property

import numpy as np
from torch import Tensor

from boildown.core.files import cache_folder
from boildown.data.corpus import Corpus, Part, Shelf
from boildown.data.dataset import Data
from boildown.data.spool import image_hash


class Surrogate(Data):
    """What a private run works on, or one that has only earlier sets. It holds nothing to keep from a set."""

    def __init__(
        self,
        part: Part,
        classes: list[str],
        features: Tensor | None = None,
        pixel_range: tuple[float, float] = (0.0, 1.0),
    ) -> None:
        """`features` holds each class's mean under pretrained models, side by side. The images then mean nothing."""
        super().__init__(Corpus("generated images", classes, {"train": part}, pixel_range))
        self.features = features


class _KnownGroups(Shelf):
    @cached_property
    def groups(self) -> np.ndarray:
        return self.named


def as_part(levels: np.ndarray) -> Part:
    """`levels` is uint8 or float32 [classes, views, pictures, C, H, W]. The views of one picture form a group."""
    label, _, picture = np.indices(levels.shape[:3]).reshape(3, -1)
    pixels = np.ascontiguousarray(levels).reshape(-1, *levels.shape[3:])
    hashes = np.array([image_hash(image) for image in pixels], np.int64)
    shelf = _KnownGroups(pixels, label, hashes, label * levels.shape[2] + picture, None, cache_folder("memory"))
    return Part(shelf, 255.0 if levels.dtype == np.uint8 else 1.0, np.arange(len(pixels)), label, hashes)

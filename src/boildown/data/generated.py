"""Generated images as data, without the reader and its cache."""

from functools import cached_property

import numpy as np

from boildown.core.files import cache_folder
from boildown.data.corpus import Corpus, Part, Shelf
from boildown.data.dataset import Data
from boildown.data.spool import image_hash

KIND = "generated images"


class _KnownGroups(Shelf):
    @cached_property
    def groups(self) -> np.ndarray:
        return self.named


def generated(levels: np.ndarray, classes: list[str]) -> Data:
    """`levels` is uint8 [classes, guises, pictures, C, H, W]. The guises of one picture form a group."""
    label, _, picture = np.indices(levels.shape[:3]).reshape(3, -1)
    pixels = np.ascontiguousarray(levels).reshape(-1, *levels.shape[3:])
    hashes = np.array([image_hash(image) for image in pixels], np.int64)
    shelf = _KnownGroups(pixels, label, hashes, label * levels.shape[2] + picture, None, cache_folder("memory"))
    part = Part(shelf, 255.0, np.arange(len(pixels)), label, hashes)
    return Data(Corpus(KIND, classes, {"train": part}, (0.0, 1.0)))

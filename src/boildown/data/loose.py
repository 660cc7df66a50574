"""Images without labels, read as the reader would have read them for training."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from boildown.core.errors import InputError, first_few
from boildown.core.files import PathLike
from boildown.core.task import Shape
from boildown.data import pictures
from boildown.data.arrays import with_channels
from boildown.data.layout import Encoded
from boildown.data.listing import list_source
from boildown.data.readers.images import images_in, no_examples
from boildown.data.readers.outputs import sets_in
from boildown.data.rescaling import SourceScale

log = logging.getLogger(__name__)
One = PathLike | Image.Image | np.ndarray | Tensor
Images = One | Iterable[One]


def each_image(images: Images, shape: Shape) -> Iterator[One]:
    """One image, a batch of them, or any collection."""
    if isinstance(images, np.ndarray | Tensor) and images.dtype != object:
        yield from _in_array(images, shape)
    elif isinstance(images, str | os.PathLike | Image.Image):
        yield images
    elif isinstance(images, Iterable):
        yield from images
    else:
        raise _not_an_image(images)


def _in_array(array: Any, shape: Shape) -> Iterable[One]:
    channels, height, width = shape
    if array.ndim == 2 and channels == 1 and array.shape[1] == height * width:
        return array.reshape(-1, height, width)
    if array.ndim == 3 and channels == 1 and len(array) == 3 and array.shape[2] not in (1, 3, 4):
        raise InputError(
            f"An array of shape {list(array.shape)} may be three grey images or one in colour. Pass a list of images."
        )
    one = array.ndim == 2 or (array.ndim == 3 and (len(array) in (1, 3) or array.shape[2] in (1, 3, 4)))
    return [array] if one else array


@dataclass(frozen=True)
class Reading:
    """How a set's own images were read."""

    shape: Shape
    pixel_range: tuple[float, float]
    scale: SourceScale
    crop: bool

    def read(self, image: One) -> Tensor:
        """[C, H, W] float32, at the set's size and on its scale."""
        picture = _readable(image)
        name = picture.name if isinstance(picture, Encoded) else "An image"
        if isinstance(picture, np.ndarray):
            picture = self.scale.as_prepared(picture)
        with pictures.own_pixel_limit():
            decoded = pictures.decode(picture, self.shape[1:], self.crop)
        if decoded.more_pages:
            log.warning("%s has further pages or frames, and only the first was read.", name)
        pixels = with_channels(decoded.pixels[None], self.shape[0])[0]
        if not np.isfinite(pixels).all():
            raise InputError(f"{name} holds NaN or infinity. Replace those values.")
        return torch.from_numpy(self.scale.applied(pixels, self.pixel_range, name))


def _readable(image: One) -> Any:
    if isinstance(image, str | os.PathLike):
        if (path := Path(image).expanduser()).is_dir():
            raise InputError(
                f"{path} is a folder, and these answers would not say which file each is for. "
                "Pass a list of its files, or use boildown.predict(set, folder)."
            )
        return Encoded(os.fspath(image), str(path))
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).detach().cpu().numpy()
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] == 4:
        return Image.fromarray(image)
    if not isinstance(image, np.ndarray | Image.Image):
        raise _not_an_image(image)
    return image


def _not_an_image(given: object) -> InputError:
    return InputError(f"A {type(given).__name__} is not an image. Give paths, PIL images, arrays or tensors.")


def image_files(paths: Iterable[PathLike]) -> list[Path]:
    """The files as they are named, and the pictures in each folder."""
    files = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise InputError(f"There is no file or folder {str(path)!r}. Check the path.")
        files += _in_folder(path) if path.is_dir() else [path]
    if not files:
        raise InputError("There are no images to classify. Name image files, or a folder that holds some.")
    return files


def _in_folder(folder: Path) -> list[Path]:
    """The pictures that the reader would take. All else is named."""
    listing = list_source(folder)
    images = images_in(listing)
    reasons = dict.fromkeys(listing.files.keys() - images, "files that are not images")
    with pictures.own_pixel_limit():
        unreadable = [file for file in images if not pictures.looks_like_image(listing.path(file))]
    companions, _ = no_examples(images, listing)
    reasons |= companions | dict.fromkeys(sets_in(listing), "boildown's own files")
    reasons |= dict.fromkeys(unreadable, "images that are empty, damaged or of a format that cannot be read")
    reasons |= dict.fromkeys(listing.broken, "links that lead nowhere")
    left = defaultdict(list)
    for file, reason in sorted(reasons.items()):
        left[reason].append(str(folder / file))
    for reason, files in left.items():
        log.warning("Left out %s (%s): %s.", reason, f"{len(files):,}", first_few(files))
    for reason, count in listing.skipped.items():
        log.warning("Left out %s (%s) in %s.", reason, f"{count:,}", folder)
    return [folder / file for file in images if file not in reasons]

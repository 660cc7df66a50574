"""Images without labels, read as the reader would have read them for training."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from boildown.core.errors import InputError
from boildown.core.files import PathLike
from boildown.core.task import Shape
from boildown.data import pictures
from boildown.data.arrays import with_channels
from boildown.data.layout import Encoded
from boildown.data.scale import white_of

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


def as_trained_on(image: One, shape: Shape, pixel_range: tuple[float, float]) -> Tensor:
    """[C, H, W] float32, cut and scaled to a set's shape, and on its scale."""
    pixels = pictures.to_array(_readable(image), shape[1:])
    if not np.isfinite(pixels).all():
        raise InputError("An image holds NaN or infinity. Replace those values.")
    # Floats are taken as they are if the set's own reach as high.
    fits = pixels.dtype.kind == "f" and pixels.max() <= 2 * pixel_range[1]
    white = 1.0 if fits else white_of(pixels.dtype, float(pixels.min()), float(pixels.max()))
    return torch.tensor(with_channels(pixels[None], shape[0])[0].astype(np.float32)) / white


def _readable(image: One) -> Any:
    if isinstance(image, str | os.PathLike):
        return Encoded(os.fspath(image), str(Path(image).expanduser()))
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
        inside = (file for file in sorted(path.rglob("*")) if file.is_file() and not file.name.startswith("."))
        files += [file for file in inside if pictures.looks_like_image(str(file))] if path.is_dir() else [path]
    if not files:
        raise InputError("There are no images to classify. Name image files, or a folder that holds some.")
    return files

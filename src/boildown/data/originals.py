"""Go back to a source for some of its training images, as files at their full size."""

import io
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from boildown.core.errors import InputError
from boildown.core.files import cache_folder
from boildown.data import known, pictures
from boildown.data.arrays import channels_first
from boildown.data.corpus import Part
from boildown.data.dataset import Data, Split
from boildown.data.layout import Encoded, Layout
from boildown.data.listing import list_source
from boildown.data.options import undescribed
from boildown.data.readers.detect import detect
from boildown.data.readers.memory import read_digits, read_memory


class Original(NamedTuple):
    position: int  # Among the images that were asked for.
    name: str  # Its path within the source, or its row with a suffix.
    content: bytes


def require_originals(data: Any) -> None:
    source = undescribed(data)[0]
    if isinstance(source, Data | Split | Iterator):
        raise InputError(
            "This data was already read, or can be read only once, so its original files are not at hand. "
            "Pass its path, or write a .csv list or a .safetensors set."
        )


def originals(data: Any, part: Part, pixel_range: tuple[float, float]) -> Iterator[Original]:
    """`part` holds some of the training images of `data`. Files keep their bytes, and arrays become PNG files."""
    wanted, seen = defaultdict(list), 0
    for position, row in enumerate(part.source_rows().tolist()):
        wanted[row].append(position)
    with tempfile.TemporaryDirectory(dir=cache_folder("memory")) as scratch, pictures.own_pixel_limit():
        layout = _layout(data, Path(scratch))
        split = "train" if "train" in layout.splits else next(iter(layout.splits))
        for block in layout.splits[split]:
            own = range(seen, seen := seen + len(block.images)) if block.rows is None else block.rows
            for image, row in zip(block.images, map(int, own), strict=True):
                for position in wanted.pop(row, ()):
                    suffix, content = _as_file(image, part.scale, pixel_range)
                    yield Original(position, layout.files[split][row] if layout.files else f"{row}.{suffix}", content)
            if not wanted:
                return
    raise InputError("The data has changed since it was read. Run the command again.")


def _layout(data: Any, scratch: Path) -> Layout:
    source, options = undescribed(data)
    if not isinstance(source, str | os.PathLike):
        return read_memory(source, options)
    if not (path := Path(source).expanduser()).exists():
        if str(source).lower() == "digits":
            return read_digits()
        path = known.fetch(str(source).lower())
    return detect(replace(list_source(path.absolute()), options=options), scratch)


def _as_file(image: Any, white: float, pixel_range: tuple[float, float]) -> tuple[str, bytes]:
    """A suffix, and the file's bytes."""
    if isinstance(image, Encoded):
        content = image.source if isinstance(image.source, bytes) else Path(image.source).read_bytes()
        return pictures.format_of(content).lower(), content
    if not isinstance(image, Image.Image):
        planes, (low, high) = channels_first(np.asarray(image)[None])[0], pixel_range
        if planes.dtype != np.uint8 and not (planes.dtype == np.uint16 and len(planes) == 1):  # PNG holds these whole.
            planes = np.rint(255 * ((planes / white - low) / (high - low)).clip(0, 1)).astype(np.uint8)
        image = Image.fromarray(np.ascontiguousarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)))
    kind = "TIFF" if image.mode in ("F", "I", "CMYK") else "PNG"
    image.save(file := io.BytesIO(), kind, exif=image.getexif())
    return kind.lower(), file.getvalue()

"""Decode one picture, upright and opaque, at the size that networks will see."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from boildown.core.errors import InputError
from boildown.data.arrays import as_type, channels_first, whole_numbers
from boildown.data.layout import Encoded
from boildown.data.limits import MAX_PIXELS
from boildown.data.sizes import Size

# Raster formats only: Pillow reads EPS by running it.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


@contextmanager
def own_pixel_limit() -> Iterator[None]:
    """Replace Pillow's limit, which real cameras exceed, with the one checked here."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


def _open(source: str | bytes) -> Image.Image:
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        return Image.open(file, formats=_FORMATS[:-1])
    except UnidentifiedImageError:
        Image.init()
        return Image.open(file, formats=[name for name in _FORMATS[-1:] if name in Image.OPEN])


def format_of(content: bytes) -> str:
    with _open(content) as image:
        return str(image.format)


def looks_like_image(path: str) -> bool:
    try:
        _open(path).close()
    except Image.DecompressionBombError:  # It is named when it is read.
        return True
    except OSError, ValueError:
        return False
    return True


def is_ours(path: str) -> bool:
    """Whether boildown wrote this file. Its PNGs say so among their first chunks."""
    with open(path, "rb") as file:
        return b"tEXtSoftware\0boildown" in file.read(512)


def is_flat(path: str) -> bool:
    """Whether a picture has a few colours only, or is nearly all black and white, as masks are."""
    with suppress(InputError), _opened(Encoded(path, path)) as image:
        pixels = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST)).reshape(64 * 64, -1)
        colours = np.unique(pixels, axis=0)
        return len(colours) <= 24 or bool(((pixels < 16) | (pixels > 239)).mean() > 0.9)
    return False


@contextmanager
def _opened(file: Encoded) -> Iterator[Image.Image]:
    try:
        with _open(file.source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{file.name} is past the limit of {MAX_PIXELS:,} pixels. Shrink or remove it.") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{file.name} is empty, damaged or not one of {', '.join(_FORMATS)}. Convert or remove it."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"Cannot read the image {file.name}: {error}. Replace or remove it.") from error


def size_of(picture: Any) -> Size:
    """The upright size of an encoded file, a Pillow image or an array."""
    if isinstance(picture, Encoded):
        with _opened(picture) as image:
            return size_of(image)
    if isinstance(picture, Image.Image):
        if picture.format == "TIFF":
            picture.load()  # Pillow turns a TIFF upright as it loads it.
        return picture.size if _orientation(picture) in _SIDEWAYS else picture.size[::-1]
    height, width = channels_first(np.asarray(picture)[None]).shape[2:]
    return height, width


class Decoded(NamedTuple):
    pixels: np.ndarray  # [C, H, W]
    size: Size  # Before scaling.
    whole_numbers: bool  # Before scaling.
    more_pages: bool = False  # Whether the file has further pages or frames, which were not read.


def to_array(picture: Any, size: Size, crop: bool = False) -> np.ndarray:
    """Return [C, H, W] pixels: the whole picture scaled to `size`, or with `crop` its centre at that aspect ratio."""
    return decode(picture, size, crop).pixels


def decode(picture: Any, size: Size, crop: bool = False) -> Decoded:
    """Like `to_array`, with what the picture was before."""
    if isinstance(picture, Encoded):
        with _opened(picture) as image:
            return _decode_image(image, size, crop, draft=True)
    if isinstance(picture, Image.Image):
        return _decode_image(picture, size, crop, draft=False)
    planes = channels_first(np.asarray(picture)[None])[0]
    return Decoded(_fit_planes(planes, size, crop), planes.shape[1:], bool(whole_numbers(planes[None])[0]))


def _decode_image(image: Image.Image, size: Size, crop: bool, draft: bool) -> Decoded:
    _rescale_colour_key(image)
    before = size_of(image)
    # A JPEG can be decoded at a half, quarter or eighth of its size for much less work.
    drafted = image.draft(None, (max(size), max(size))) if draft else None
    pixels = _pixels(image, size, drafted[1][2:] if drafted else None, crop)
    return Decoded(pixels, before, image.mode != "F", _has_more_pages(image))


def _has_more_pages(image: Image.Image) -> bool:
    with suppress(OSError, ValueError):  # A GIF must look ahead, and its owner may have closed the file.
        return getattr(image, "is_animated", False)
    return False


def _orientation(image: Image.Image) -> int:
    if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
        return 1
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _pixels(image: Image.Image, size: Size, extent: tuple[float, ...] | None, crop: bool) -> np.ndarray:
    image.load()
    orientation = _orientation(image)
    if image.mode.startswith(("I", "F")):
        upright = image.transpose(_TO_UPRIGHT[orientation]) if orientation in _TO_UPRIGHT else image
        return _fit_planes(_deep_grey(np.asarray(upright), image.info.get("transparency"))[None], size, crop)
    image = _fit(_opaque(image), size[::-1] if orientation in _SIDEWAYS else size, crop, extent)
    if orientation in _TO_UPRIGHT:
        image = image.transpose(_TO_UPRIGHT[orientation])
    return np.frombuffer(image.tobytes(), np.uint8).reshape(*size, -1).transpose(2, 0, 1)


def _rescale_colour_key(image: Image.Image) -> None:
    """Pillow scales a PNG's samples to 8 bits, but not always the colour that it marks as transparent."""
    if image.format == "PNG" and "transparency" in image.info and (tiles := getattr(image, "tile", None)):
        stored, key = tiles[0][3], image.info["transparency"]
        if stored in ("L;2", "L;4"):
            step = 85 if stored == "L;2" else 17
            image.info["transparency"] = step * (key if key * step <= 255 else round(key / step))
        elif stored == "RGB;16B":
            image.info["transparency"] = tuple(part >> 8 for part in key)


def _deep_grey(plane: np.ndarray, transparent: int | None) -> np.ndarray:
    """Keep every bit: Pillow's own conversion to 8 bits clips."""
    if plane.dtype.kind == "f" or plane.min() < 0 or plane.max() > 65535:
        return plane.astype(np.float32)
    return (plane if transparent is None else np.where(plane == transparent, 65535, plane)).astype(np.uint16)


def _opaque(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, _backdrop(image)), image)
    return image if image.mode == mode else image.convert(mode)


def _backdrop(image: Image.Image) -> str:
    """White, unless all that shows is white too."""
    alpha = image.getchannel("A")
    faintest, strongest = cast(tuple[int, int], alpha.getextrema())
    if faintest == strongest:
        return "white"
    levels = image.histogram(alpha.point(lambda value: 255 * (value >= 0.9 * strongest)))
    return "white" if any(any(levels[band : band + 224]) for band in (0, 256, 512)) else "black"


def _fit(image: Image.Image, size: Size, crop: bool, extent: tuple[float, ...] | None = None) -> Image.Image:
    width, height = extent or image.size
    if (height, width) == size:
        return image
    scale = min(height / size[0], width / size[1])
    left, top = max(0, (width - scale * size[1]) / 2), max(0, (height - scale * size[0]) / 2)
    box = (left, top, width - left, height - top) if crop else (0, 0, width, height)
    return image.resize(size[::-1], Image.Resampling.BILINEAR, box, reducing_gap=3.0)


def _fit_planes(planes: np.ndarray, size: Size, crop: bool) -> np.ndarray:
    if planes.shape[1:] == size:
        return planes
    fitted = [np.asarray(_fit(Image.fromarray(plane.astype(np.float32)), size, crop)) for plane in planes]
    return as_type(np.stack(fitted), planes.dtype)

"""A picture of a set."""

import io
import math
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin
from torch import Tensor

from boildown.core.files import atomic
from boildown.core.protocol import to_levels

_MOST_CLASSES, _MOST_COLUMNS = 100, 20
_CELL, _GAP, _NAME_WIDTH = 64, 2, 110
_LARGEST_CELL, _PAGE_WIDTH = 224, 1400  # Large pictures are shown larger while they fit on a page this wide.
_SOFTWARE = "boildown"


def to_picture(image: Tensor, pixel_range: tuple[float, float] = (0, 1)) -> Image.Image:
    """Clip and round a [C, H, W] image to 8 bits."""
    return Image.fromarray(to_levels(image, pixel_range).permute(1, 2, 0).squeeze(2).contiguous().numpy())


def png_bytes(picture: Image.Image) -> bytes:
    file, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text("Software", _SOFTWARE)
    picture.save(file, "PNG", pnginfo=notes)
    return file.getvalue()


def grid_png(images: Tensor, labels: Tensor, classes: list[str]) -> bytes:
    """One named strip for each of the first classes, with short strips set side by side."""
    strips = [images[labels == c][:_MOST_COLUMNS] for c in range(min(len(classes), _MOST_CLASSES))]
    roomy = min(_PAGE_WIDTH // max(map(len, strips)), math.isqrt(_PAGE_WIDTH**2 // 2 // sum(map(len, strips))))
    cell = min(_LARGEST_CELL, max(_CELL, roomy)) if max(images.shape[2:]) > _CELL else _CELL
    zoom = cell / max(images.shape[2:])
    height, width = (max(1, round(side * (math.floor(zoom) or zoom))) for side in images.shape[2:])
    strip_width, row_height = _NAME_WIDTH + max(map(len, strips)) * (width + _GAP), max(16, height) + _GAP
    across = max(1, min(len(strips), 1000 // strip_width))
    page = Image.new("RGB", (across * strip_width, math.ceil(len(strips) / across) * row_height + _GAP), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    for c, strip in enumerate(strips):
        left, top = c % across * strip_width + _NAME_WIDTH, c // across * row_height + _GAP
        name = classes[c] if classes[c].isascii() and classes[c].isprintable() else f"class {c}"  # The font is ASCII.
        pen.text((left - 6, top + height / 2), name[:14], "black", font, anchor="rm")
        for i, image in enumerate(strip):
            resample = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.LANCZOS
            page.paste(to_picture(image).resize((width, height), resample), (left + i * (width + _GAP), top))
    return png_bytes(page)


def write_grid(png: bytes, beside: Path) -> Path:
    """Write next to a set's file, never over a picture that someone else made."""
    path = beside.with_name(beside.name.removesuffix(".safetensors") + ".png")
    while path.exists() and not _is_ours(path):
        path = path.with_suffix(".grid.png")
    with atomic(path) as temporary:
        temporary.write_bytes(png)
    return path


def _is_ours(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            return picture.info.get("Software") == _SOFTWARE
    except OSError:
        return False

"""One scale for a dataset, taken from its content.

The scale is the stored value that reads as 1. The range says where on that scale black and white lie: a 12-bit
scan in 16-bit files has the scale 65535 and a range that ends near 1/16.
"""

from typing import NamedTuple

import numpy as np

from boildown.core.errors import InputError
from boildown.data.layout import BLOCK_BYTES

_SAMPLE = 2000  # Images
FEW = 10  # Fewer images do not show what is usual.
_FAR = 4  # A stray value lies this many times the usual span from the other end.
ALIKE = 6  # Splits on one scale reach heights within this factor.
STRAYS_NOTE = "Clipped pixel values far outside the range of the {} split"


class Scale(NamedTuple):
    white: float
    pixel_range: tuple[float, float]
    strays: int  # How many values were clipped.


def settle(pixels: np.ndarray, split: str) -> Scale:
    """Find the scale of writable [n, C, H, W] pixels, and clip the few values that lie far outside it."""
    if pixels.dtype == np.uint8 and any(image.max() >= 32 for image in sample_of(pixels)):
        return Scale(255.0, (0.0, 1.0), 0)
    lows, highs = _extremes(pixels)
    usual_low, usual_high = _usual(lows, highs)
    reach = _FAR * (usual_high - usual_low) or np.inf
    far = (highs > usual_low + reach) | (lows < usual_high - reach)
    strays = {}
    for row in np.flatnonzero(far).tolist():
        count = int(((pixels[row] > usual_low + reach) | (pixels[row] < usual_high - reach)).sum())
        if count <= most_strays(pixels[row].size):
            strays[row] = count
    sound = ~np.isin(np.arange(len(pixels)), list(strays))
    low, high = float(lows[sound].min()), float(highs[sound].max())
    for row in strays:
        pixels[row] = pixels[row].clip(low, high)
    white = _white_of(pixels.dtype, usual_low, high if far[sound].any() else usual_high)
    _check_one_scale(np.where(sound, highs, np.nan), white, pixels.dtype, split)
    return Scale(white, _range(low / white, high / white, pixels.dtype), sum(strays.values()))


def _check_one_scale(highs: np.ndarray, white: float, dtype: np.dtype, split: str) -> None:
    """Refuse levels among floats that end at 1, and 8-bit pictures, which are widened, among 12-bit ones."""
    if dtype.kind == "f":
        dim, bright = (highs > 0.25) & (highs <= 1), (highs > 32) & (white > 1)
    else:
        dim, bright = (highs > 0) & (highs < 4096) & (highs % 257 > 0), (highs > 16384) & (highs % 257 == 0)
    if bright.any() and dim.mean() > 0.1 and (dim | bright).mean() > 0.9:
        low, high = int(dim.argmax()), int(bright.argmax())
        raise InputError(
            f"Image {high} of the {split} split reaches {highs[high]:.5g}, but image {low} and others only about "
            f"{highs[low]:.4g}. Put all images on one scale, with one bit depth."
        )


def shared_white(train: np.ndarray, white: float, other: np.ndarray, own_white: float, what: str) -> float:
    """The scale that makes another split's pixels mean what the training split's do."""
    if train.dtype == other.dtype == np.uint8:
        return white
    (low, high), (other_low, other_high) = usual_range(train), usual_range(other)
    if low == high or other_low == other_high:
        return own_white
    # Normalised pixels lie on both sides of zero, and plain ones do not.
    signs_differ = (low < -high / 4 and other_low >= 0) or (other_low < -other_high / 4 and low >= 0)
    ratio = max(other_high, -other_low) / max(high, -low) * white
    for candidate in (white, own_white, 1.0, 255.0, 65535.0):
        if 1 / ALIKE < ratio / candidate < ALIKE and not signs_differ:
            return candidate
    if len(other) < FEW and ratio < own_white and not signs_differ:  # A few images may all be dark.
        return own_white
    raise InputError(
        f"{what} has pixel values from {other_low:.4g} to {other_high:.4g}, but the training images run from "
        f"{low:.4g} to {high:.4g}. Prepare both in the same way."
    )


def most_strays(values: int) -> int:
    """How many of an image's values may be far out by accident."""
    return max(3, values // 100)


def sample_of(pixels: np.ndarray, most: int = _SAMPLE) -> np.ndarray:
    return pixels[:: -(-len(pixels) // most)]


def usual_range(pixels: np.ndarray) -> tuple[float, float]:
    return _usual(*_extremes(sample_of(pixels)))


def _extremes(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's least and greatest value."""
    step = max(1, BLOCK_BYTES // pixels[0].nbytes)
    blocks = (pixels[start : start + step] for start in range(0, len(pixels), step))
    lows, highs = np.concatenate([[block.min((1, 2, 3)), block.max((1, 2, 3))] for block in blocks], 1, dtype=float)
    return lows, highs


def _usual(lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
    """The ends of the range, without the most extreme image in a hundred."""
    ignored = -(-len(lows) // 100) if len(lows) >= FEW else 0
    return float(np.sort(lows)[ignored]), float(np.sort(highs)[-1 - ignored])


def _white_of(dtype: np.dtype, low: float, high: float) -> float:
    """Floats that plainly count levels up to 255 or 65535 are scaled as integers are."""
    if dtype.kind != "f":
        return float(np.iinfo(dtype).max)
    if low < 0 or high <= 8 or high > 65535:
        return 1.0
    return 255.0 if high <= 256 else 65535.0


def _range(low: float, high: float, dtype: np.dtype) -> tuple[float, float]:
    """[0, 1], widened to hold the content, or narrowed to it where it would look black or flat."""
    if low < high:
        if dtype != np.uint8 and high - low < low / 4:
            return low, high
        if high < (1 / 8 if dtype == np.uint8 else 0.5):
            return min(0.0, low), high
    return min(0.0, low), max(1.0, high)

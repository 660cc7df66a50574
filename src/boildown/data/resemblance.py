"""How alike two pictures are: a quick sketch to search by, and a close comparison to decide by."""

from functools import cache

import numpy as np

_WAVES = 6  # Frequencies along each side, in whole waves across the picture.
SKETCH_VALUES = 2 * _WAVES**2
_SAMPLES = 14  # Along each side, in a comparison.
_REACH = 0.08  # The largest shift, as a share of the side.
_STEPS = 48  # Shifts are rounded to this many steps in each direction.
_ALIGNMENTS = 5
_PROGRESS = 0.85  # A move must promise to leave no more than this share of the distance.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BLUR, _MARGIN = 1 / 32, 0.07  # Shares of the side. The margin keeps a shifted copy's padding out of the blur.
_COLOUR = 0.4  # Its weight beside brightness: JPEG keeps colour badly.
_MOST_DIFFERENCE = 0.25  # A correlation of 0.97, however much detail there is.
_FULL_SIDE = 24  # Smaller pictures agree by chance more easily, so they must agree more closely.
_TINY = 1e-12


def sketches(images: np.ndarray) -> np.ndarray:
    """Return [n, SKETCH_VALUES] of length one, or zero for a blank image, from [n, C, H, W].

    They are the strengths of the slowest waves, so they barely change with a shift and not at all with brightness.
    """
    count, _, height, width = images.shape
    down, across = _waves(height), _waves(width)
    spectrum = down @ (_grey(images).reshape(-1, width) @ across.T).reshape(count, height, -1)
    (cc, cs), (sc, ss) = np.ascontiguousarray(spectrum.reshape(count, 2, _WAVES, 2, _WAVES).transpose(1, 3, 0, 2, 4))
    rising, falling = np.sqrt((cc - ss) ** 2 + (cs + sc) ** 2), np.sqrt((cc + ss) ** 2 + (cs - sc) ** 2)
    # Mirroring swaps the two slants. Faster waves are weaker in pictures, so they are weighted up.
    frequency = np.arange(_WAVES, dtype=np.float32)
    sketch = np.stack([np.maximum(rising, falling), np.minimum(rising, falling)], axis=1)
    sketch = (sketch * np.hypot(frequency[:, None], frequency)).reshape(count, -1)
    return sketch / np.sqrt(_dot(sketch, sketch) + _TINY)[:, None]


@cache
def _waves(side: int) -> np.ndarray:
    """[2 * _WAVES, side] cosines, then sines, faded towards the edges, where a shift brings in new content."""
    place = (np.arange(side) + 0.5) / side
    phase = 2 * np.pi * np.arange(_WAVES)[:, None] * place
    return (np.concatenate([np.cos(phase), np.sin(phase)]) * np.sin(np.pi * place) ** 2).astype(np.float32)


def same_picture(first: np.ndarray, second: np.ndarray, limit: float = 1) -> np.ndarray:
    """Return [n] booleans for pairs of [n, C, H, W] images. A lower `limit` is stricter.

    What differs once mirroring, shift and brightness are undone must be small beside the detail that there is to
    agree on: two people's plain strokes for a 1 correlate better than a photo does with its own JPEG.
    """
    count = len(first)
    limit *= min(1, min(first.shape[2:]) / _FULL_SIDE)
    one, other = _grey(first)[:, None], _grey(second)[:, None]
    one, other = np.concatenate([one, one]), np.concatenate([other, other[..., ::-1]])
    same, shift = _aligned(one, other, limit)
    if first.shape[1] > 1 and len(found := np.flatnonzero(same)):
        pair, mirrored = found % count, (found >= count)[:, None, None, None]
        coloured = np.where(mirrored, second[pair, ..., ::-1], second[pair])
        one, other = _tinted(one[found], first[pair]), _tinted(other[found], coloured)
        same[found] = _compare(one, other, shift[:, found])[0] < limit
    return same[:count] | same[count:]


def _grey(images: np.ndarray) -> np.ndarray:
    """[n, H, W], centred on zero."""
    count, channels, height, width = images.shape
    planes = images.astype(np.float32).reshape(count, channels, -1)
    grey = _LUMA @ planes if channels == 3 else planes[:, 0]
    grey -= (grey @ np.full(height * width, 1 / (height * width), np.float32))[:, None]
    return grey.reshape(count, height, width)


def _tinted(grey: np.ndarray, images: np.ndarray) -> np.ndarray:
    return _COLOUR * images.astype(np.float32) + (1 - _COLOUR) * grey


def _aligned(first: np.ndarray, second: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Shift each pair until it agrees or stops improving. Return which agree, and the [2, n] shifts."""
    same, shift = np.zeros(len(first), bool), np.zeros((2, len(first)), np.int64)
    left = np.arange(len(first))
    for _ in range(_ALIGNMENTS):
        distance, expected, move = _compare(first, second, shift[:, left])
        same[left] = distance < limit
        going = (distance >= limit) & (expected < np.maximum(limit, _PROGRESS * distance))
        if not going.any():
            break
        left, first, second = left[going], first[going], second[going]
        shift[:, left] = np.rint(shift[:, left] + move[:, going]).clip(-_STEPS, _STEPS)
    return same, shift


def _compare(first: np.ndarray, second: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One step of Lucas and Kanade's method, with each image moved half of the way.

    Return each pair's distance, the distance to expect after the next move, and that [2, n] move.
    """
    one, other = _view(first, -shift), _view(second, shift)
    difference, (down, across) = one[0] - other[0], (one[1:] + other[1:]) / 2
    yy, xx, xy = _dot(down, down), _dot(across, across), _dot(down, across)
    y, x = _dot(difference, down), _dot(difference, across)
    move = np.stack([xx * y - xy * x, yy * x - xy * y]) / (np.maximum(yy * xx - xy**2, 0) + _TINY)
    # Detail is the slope in the direction that has least of it, times the share of the picture that has any.
    weakest = np.sqrt(np.maximum((yy + xx) / 2 - np.hypot((yy - xx) / 2, xy), 0))
    covered = np.sqrt(down**2 + across**2).sum(axis=1) ** 2 / (down.shape[1] * (yy + xx) + _TINY)
    allowed = np.minimum(weakest * covered, _MOST_DIFFERENCE) + _TINY
    now = _dot(difference, difference) + _TINY  # So that blank images match nothing.
    then = np.maximum(now - move[0] * y - move[1] * x, _TINY)
    return np.sqrt(now) / allowed, np.sqrt(then) / allowed, move * (_BLUR * _STEPS / _REACH)


def _view(images: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return [3, n, samples]: the blurred images, centred and of length one, and their slopes down and across."""
    count, channels, height, width = images.shape
    down, across = _samplers(height)[_STEPS + shift[0]], _samplers(width)[_STEPS + shift[1]]
    seen = down[:, None] @ (images.reshape(count, -1, width) @ across.mT).reshape(count, channels, height, -1)
    values, slopes = slice(_SAMPLES), slice(_SAMPLES, None)
    view = np.stack([seen[..., values, values], seen[..., slopes, values], seen[..., values, slopes]])
    view = view.reshape(3, count, -1)
    view[0] -= view[0].mean(axis=1, keepdims=True)
    return view / np.sqrt(_dot(view[0], view[0]) + _TINY)[:, None]


@cache
def _samplers(side: int) -> np.ndarray:
    """[shifts, 2 * _SAMPLES, side]: Gaussian weights at points across what two images share, then their slopes."""
    half = np.linspace(-_REACH, _REACH, 2 * _STEPS + 1)[:, None] * side / 2
    margin, blur = abs(half) + _MARGIN * side, max(0.6, _BLUR * side)
    points = half + margin + (side - 1 - 2 * margin) * np.linspace(0, 1, _SAMPLES)
    offset = np.arange(side) - points[..., None]
    weights = np.exp(-0.5 * (offset / blur) ** 2)
    weights[weights < 1e-6] = 0  # Denormal numbers are slow.
    weights /= weights.sum(axis=-1, keepdims=True)
    slopes = weights * (offset - (weights * offset).sum(axis=-1, keepdims=True)) * (_BLUR * side / blur**2)
    return np.concatenate([weights, slopes], axis=1).astype(np.float32)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)

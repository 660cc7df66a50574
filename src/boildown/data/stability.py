"""Whether one unit more or less could change how the other images are read, which a private run cannot allow.

The reader settles some things by looking at all the images: classes, channels, size and scale. The functions here
find the reasons, with remedies, why such a choice may rest on one unit. Two datasets that differ by one unit, and that
both have no such reason, are read alike.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from boildown.core.errors import first_few
from boildown.data.sizes import Census, Size, is_photo

_VISIBLE = 32  # Of 255. Darker images are given a range of their own.
FITTED_SCALE = (
    "The scale of these pixel values had to be found from the images. Give whole numbers from 0 to 255, 16-bit images "
    "that use their range, or floats from 0 to 1. Scale and clip them with constants, such as the scanner's bit depth, "
    "and not with the data's own statistics."
)


def unit_numbers(named: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """[n] from 0. A unit is a named group, or else one row of the source with its repeats."""
    return np.unique(np.where(named >= 0, named, -1 - originals), return_inverse=True)[1]


def count(units: np.ndarray) -> int:
    return len(np.unique(units))


def of_classes(classes: list[str], declared: list[str], labels: np.ndarray, units: np.ndarray) -> list[str]:
    sizes = np.bincount(np.unique(units * len(classes) + labels) % len(classes))
    if lone := [classes[i] for i in np.flatnonzero(sizes == 1) if classes[i] not in declared]:
        return [f"Only one image or group shows that there is a class {first_few(lone)}. List all with --classes."]
    return []


def of_colour(colour: np.ndarray, units: np.ndarray) -> list[str]:
    if count(units[colour]) == 1:
        return ["Only one image or group is in colour, and it makes all the others RGB. Convert it to grey."]
    return []


def of_structure(named: np.ndarray, units: np.ndarray, tested: list[np.ndarray]) -> list[str]:
    """`named` is the training images' groups, and `tested` the units of each other split."""
    reasons = []
    if count(named[named >= 0]) == 1:
        reasons.append("Only one group is named. Name the others too, or none.")
    if count(units) == 1 or (tested and max(map(count, tested)) == 1):
        reasons.append("A split has only one image or group. Add to it, or remove it.")
    return reasons


def censuses(sizes: np.ndarray, units: np.ndarray) -> Iterator[Census]:
    """The census of all [n, 2] `sizes`, and of what is left without any one unit."""
    if (sizes == sizes[0]).all():
        yield Census.of(Counter({tuple(sizes[0].tolist()): len(sizes)}))
        return
    by_unit: dict[int, list[Size]] = defaultdict(list)
    for unit, (height, width) in zip(units.tolist(), sizes.tolist(), strict=True):
        by_unit[unit].append((height, width))
    counts = Counter(size for own in by_unit.values() for size in own)
    whole, ranked = Census.of(counts), counts.most_common()
    yield whole
    for removed in set(map(tuple, by_unit.values())):
        own = Counter(removed)
        left = Counter({size: total - own[size] for size, total in ranked[: len(own) + 1]})
        yield Census(whole.images - len(removed), whole.photos - sum(map(is_photo, removed)), *left.most_common(1)[0])


def are_eight_bit(pixels: np.ndarray, whole_numbers: np.ndarray, units: np.ndarray) -> bool:
    """Whether a wider type holds the levels 0 to 255."""
    if pixels.dtype == np.uint8 or not whole_numbers.all():
        return False
    highs = pixels.max(axis=(1, 2, 3))
    return highs.max() <= 255 and pixels.min() >= 0 and count(units[highs >= _VISIBLE]) > 1


def have_own_scale(pixels: np.ndarray, white: float, units: np.ndarray) -> bool:
    """Whether `white` is that of the pixels' type, and no one unit keeps them from being taken for 8-bit levels."""
    if pixels.dtype == np.uint8:
        return True
    natural = 1 if pixels.dtype.kind == "f" else 65535
    return white == natural and count(units[pixels.max(axis=(1, 2, 3)) > natural / 256]) > 1

"""Group the images that are the same picture, in about linear time.

Each round sorts the images by which sides of some random planes their sketches lie on, so that look-alikes tend to
share a block. Each image is then compared closely with the nearest of its block that is not yet in its group.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boildown.core.progress import announce
from boildown.data.keeping import keep, kept
from boildown.data.resemblance import SKETCH_VALUES, same_picture, sketches

_VERSION = 1  # Raise it when the same images would be grouped differently.
_BLOCK, _PLANES = 128, 32
_NEAR = 0.25  # Sketches further apart than this are not worth a close look.
_LEVELS = 255  # Sketches are kept as bytes.
_CHUNK_VALUES = 1 << 16
_LIMITS = (1, 1 / 2, 1 / 4, 1 / 8)


@dataclass(frozen=True)
class Stack:
    """Images to group. The arrays are [n]."""

    fetch: Callable[[np.ndarray], np.ndarray]  # From indices to [k, C, H, W].
    shape: tuple[int, ...]
    labels: np.ndarray
    hashes: np.ndarray
    named: np.ndarray  # The user's groups; -1 for none.
    asked: int | None = None  # Seek look-alikes only for this many images, the first ones.

    def chunks(self, count: int) -> list[slice]:
        return _slices(count, max(1, _CHUNK_VALUES // max(1024, int(np.prod(self.shape)))))


def kept_groups(stack: Stack, folder: Path) -> np.ndarray:
    """`find_groups`, kept in `folder` if that can be written."""
    key = hashlib.sha256(np.stack([stack.labels, stack.hashes, stack.named]).tobytes()).hexdigest()[:32]
    path = folder / f"lookalikes-{_VERSION}-{key}-{stack.asked}.npy"
    if (groups := kept(path)) is None:
        keep(path, groups := find_groups(stack))
    return groups


def find_groups(stack: Stack) -> np.ndarray:
    """Return [n]: the index of the first image in each image's group. The groups do not depend on the images' order."""
    groups = _exact_copies(stack)
    distinct = np.flatnonzero(groups == np.arange(len(groups)))
    sketched = np.empty((len(distinct), SKETCH_VALUES), np.uint8)
    for chunk in stack.chunks(len(distinct)):
        announce("Looking for look-alikes", chunk.start / len(distinct) / 2)
        sketched[chunk] = np.rint(_LEVELS * sketches(stack.fetch(distinct[chunk])))
    by_hash = np.argsort(stack.hashes[distinct], kind="stable")
    distinct, sketched = distinct[by_hash], sketched[by_hash]
    for limit in _LIMITS:
        found = _joined(groups, distinct, distinct[_search(stack, distinct, sketched, limit)])
        if not _swallows_classes(found[: stack.asked], stack.labels[: stack.asked]):
            groups = found
            break
    members = np.flatnonzero(stack.named >= 0)
    return _joined(groups, members, members[_first_equal(stack.named[members])])


def _exact_copies(stack: Stack) -> np.ndarray:
    """Hashes have 32 bits, so among a million images some hundred pairs share one by chance."""
    groups = _first_equal(stack.hashes)
    later = np.flatnonzero(groups != np.arange(len(groups)))
    for chunk in stack.chunks(len(later)):
        index = later[chunk]
        differing = index[(stack.fetch(index) != stack.fetch(groups[index])).any(axis=(1, 2, 3))]
        groups[differing] = differing
    return groups


def _search(stack: Stack, index: np.ndarray, sketched: np.ndarray, limit: float) -> np.ndarray:
    """Group the images at `index`. The result counts positions in it."""
    groups, rng = np.arange(len(index)), np.random.RandomState(0)  # This generator's numbers never change.
    # Once an image has failed a comparison, only a nearer sketch earns it another.
    to_beat = np.full(len(index), (_LEVELS * _NEAR) ** 2, np.float32)
    to_beat[index >= (stack.asked or len(stack.labels))] = 0
    centre = sketched.mean(axis=0).astype(np.float32)
    rounds = len(index).bit_length()  # A round at least halves the pieces of a group that shares a block.
    for done in range(rounds):
        announce("Looking for look-alikes", (1 + done / rounds) / 2)
        planes = rng.standard_normal((SKETCH_VALUES, _PLANES)).astype(np.float32)
        sides = [np.packbits((sketched[chunk] - centre) @ planes > 0) for chunk in _slices(len(index), 4096)]
        order = np.concatenate(sides).view(">u4").astype(np.int64)
        order = np.sort(order << 31 | np.arange(len(index))) & (1 << 31) - 1  # A stable argsort, but faster.
        nearest, apart = _nearest_in_blocks(sketched, groups, order)
        asking = np.flatnonzero(apart < to_beat)
        pairs = np.sort([asking, nearest[asking]], axis=0)
        _, once, pair_of = np.unique(pairs[0] * len(index) + pairs[1], return_index=True, return_inverse=True)
        first, second = pairs[:, once]
        same = np.zeros(len(first), bool)
        for chunk in stack.chunks(len(first)):
            same[chunk] = same_picture(stack.fetch(index[first[chunk]]), stack.fetch(index[second[chunk]]), limit)
        failed = asking[~same[pair_of]]
        to_beat[failed] = apart[failed]
        groups = _joined(groups, first[same], second[same])
    return groups


def _nearest_in_blocks(sketched: np.ndarray, groups: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sketch, the nearest of another group in its block of `order`, and their squared distance."""
    nearest, apart = np.empty(len(order), np.int64), np.empty(len(order), np.float32)
    block = min(_BLOCK, len(order))
    blocks = np.resize(order, (-(-len(order) // block), block))  # The last is filled up from the first.
    for chunk in _slices(len(blocks), 16):
        index = blocks[chunk]
        points, group = sketched[index].astype(np.float32), groups[index].astype(np.int32)
        halves = np.einsum("bij,bij->bi", points, points) / 2  # Sums of bytes' products are exact in float32.
        closeness = points @ points.mT.copy()
        closeness -= halves[:, None]
        np.putmask(closeness, group[:, None] == group[:, :, None], -np.inf)
        best = closeness.argmax(axis=2)
        nearest[index] = np.take_along_axis(index, best, axis=1)
        apart[index] = 2 * (halves - np.take_along_axis(closeness, best[..., None], axis=2)[..., 0])
    return nearest, apart


def _swallows_classes(groups: np.ndarray, labels: np.ndarray) -> bool:
    """Whether one group has most of the images and most of several classes.

    Under a fixed camera, what tells the classes apart is small enough to pass for noise.
    """
    largest = groups == np.bincount(groups).argmax()
    return bool(largest.mean() > 0.5 and (2 * np.bincount(labels, largest) > np.bincount(labels)).sum() > 1)


def _joined(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Merge the groups of each pair. A group's number is its lowest member."""
    groups = groups.copy()
    while (apart := groups[first] != groups[second]).any():
        first, second = first[apart], second[apart]
        low, high = np.sort([groups[first], groups[second]], axis=0)
        np.minimum.at(groups, high, low)
        while ((above := groups[groups]) != groups).any():
            groups = above
    return groups


def _first_equal(values: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def _slices(count: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, count, step)]

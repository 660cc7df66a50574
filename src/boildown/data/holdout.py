"""The test split of a source that has none.

Whole groups are held out, in an order that the hashes of their pixels give, so file names and order do not matter.
Each class also gets a threshold that no training image's hash is below. A set records it, to know images that it
never saw even after the source has gained or lost files.
"""

from dataclasses import replace

import numpy as np

from boildown.data.corpus import Corpus, Part

SHARE = 0.2
ENOUGH = 10_000  # Held-out images; or 50 for each class, if that is more.
_HASHES = 1 << 32
_FEWEST_STEPS = 32
_GROUPS_AT_ONCE = 1024  # Those that can no longer fit are passed over together.


def hold_out(corpus: Corpus, enough: int = ENOUGH) -> Corpus:
    whole, classes = corpus.parts["train"], len(corpus.classes)
    held = _chosen(whole, classes, enough)
    lowest = np.full(classes, _HASHES)
    np.minimum.at(lowest, whole.labels[~held], whole.hashes[~held])
    thresholds = list(map(rounded_down, lowest.tolist(), corpus.counts("train"), strict=False))
    return replace(corpus, parts={"train": whole.subset(~held), "test": whole.subset(held)}, thresholds=thresholds)


def rounded_down(threshold: int, images: int = 0) -> int:
    """An exact threshold would give away one image's hash. There are 32 steps, or at most one for each of `images`."""
    step = _HASHES >> (max(_FEWEST_STEPS, images).bit_length() - 1)
    return threshold // step * step


def rejoin(corpus: Corpus) -> Corpus:
    """Undo `hold_out`."""
    if corpus.thresholds is None:
        return corpus
    train, test = corpus.parts["train"], corpus.parts["test"]
    columns = (train.rows, test.rows), (train.labels, test.labels), (train.hashes, test.hashes)
    rows, labels, hashes = map(np.concatenate, columns)
    whole = replace(train, rows=rows, labels=labels, hashes=hashes).subset(np.argsort(rows))
    return replace(corpus, parts={"train": whole}, thresholds=None)


def _chosen(part: Part, classes: int, enough: int) -> np.ndarray:
    """[n] booleans: as many whole groups as fit in each class's share. A group may span classes."""
    counts = np.bincount(part.labels, minlength=classes)
    wanted = np.rint(min(SHARE, max(enough, 50 * classes) / len(part)) * counts).astype(np.int64)
    turn = _turns(part)
    # A cell is the images that one group has in one class.
    cells, sizes = np.unique(turn * classes + part.labels, return_counts=True)
    owners, labels = np.divmod(cells, classes)
    starts = np.searchsorted(owners, np.arange(owners[-1] + 2))
    held, taken = np.zeros(classes, np.int64), np.zeros(len(starts) - 1, bool)

    def take(group: int, most: np.ndarray) -> None:
        own = slice(starts[group], starts[group + 1])
        if (held[labels[own]] + sizes[own] <= most[labels[own]]).all():
            held[labels[own]] += sizes[own]
            taken[group] = True

    for first in range(0, len(taken), _GROUPS_AT_ONCE):
        some = slice(starts[first], starts[min(first + _GROUPS_AT_ONCE, len(taken))])
        for group in np.unique(owners[some][sizes[some] <= (wanted - held)[labels[some]]]).tolist():
            take(group, wanted)
    # A class of a few large groups may have too few held out. Take its smallest group too, if half the class stays.
    short = np.flatnonzero((2 * held < wanted)[labels] & (2 * (held[labels] + sizes) <= counts[labels]))
    for cell in short[np.argsort(sizes[short], kind="stable")].tolist():
        if 2 * held[labels[cell]] < wanted[labels[cell]] and not taken[owners[cell]]:
            take(owners[cell], counts - 1)
    return taken[turn]


def _turns(part: Part) -> np.ndarray:
    """[n]: the place of each image's group in the order in which groups are offered."""
    _, group = np.unique(part.groups, return_inverse=True)
    return np.argsort(np.argsort(lots(group, part.hashes), kind="stable"))[group]


def lots(group: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """An exponentially distributed number for each group, from its own images' hashes. Groups count from 0."""
    distinct = np.unique(group * _HASHES + hashes)
    _, first, sizes = np.unique(distinct // _HASHES, return_index=True, return_counts=True)
    # A large group's lowest hash tends to be lower. Correct for that, so that all groups have the same chance.
    return -sizes * np.log1p(-(distinct[first] % _HASHES) / _HASHES)

"""What every reader returns: lazy streams of images and labels, by split."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "t10k", "publictest", "privatetest"), "test"),
}
_FILLER = {"image", "images", "img", "imgs", "set", "data", "dataset", "split", "seg"}
LABEL_NAMES = ("label", "labels", "fine_label", "class", "class_name", "category", "target", "y", "emotion")
BLOCK_BYTES = 16 << 20


class Encoded(NamedTuple):
    """An image file, on disk or in memory."""

    source: str | bytes
    name: str  # What a message calls it.


class Block(NamedTuple):
    images: np.ndarray | Sequence[Any]  # One array, or separate Encoded files, Pillow images or arrays.
    labels: np.ndarray | Sequence[Any]  # None marks an image without a label.


@dataclass
class Layout:
    kind: str
    splits: dict[str, Iterable[Block]]  # Keys are train, val and test.
    names: Sequence[str] | None = None  # The class order, and the meaning of integer labels.
    skipped: Counter[str] = field(default_factory=Counter)
    sample: Sequence[Encoded] = ()  # Training images spread over all classes, for choosing the size.
    watched: Sequence[str] = ()  # Files that were read from outside the source's own folder.


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def split_in(name: str) -> str | None:
    """The split that a file's name mentions last, as in `mnist_train.csv`."""
    return next((_SPLIT_WORDS[word] for word in reversed(words(name)) if word in _SPLIT_WORDS), None)


def split_named(name: str) -> str | None:
    """The split that a folder stands for. `train_images` is one; the class `train station` is not."""
    rest = [word for word in words(name) if word not in _FILLER]
    return _SPLIT_WORDS.get(rest[0]) if len(rest) == 1 else None


def in_blocks(pairs: Iterable[tuple[Any, Any]], size: int = 128) -> Iterator[Block]:
    """Group (image, label) pairs."""
    remaining = iter(pairs)
    while chunk := list(islice(remaining, size)):
        yield Block([image for image, _ in chunk], [label for _, label in chunk])


def of_files(kind: str, splits: dict[str, list[tuple[Encoded, Any]]], **details: Any) -> Layout:
    """The layout of image files whose labels are already known."""
    train = splits.get("train") or next(iter(splits.values()), [])
    sample = [image for image, _ in train[:: max(1, len(train) // 64)]]
    return Layout(kind, {split: in_blocks(pairs) for split, pairs in splits.items()}, sample=sample, **details)

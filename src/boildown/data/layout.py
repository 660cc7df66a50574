"""What every reader returns: lazy streams of images and labels, by split."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    groups: np.ndarray | Sequence[Any] | None = None  # Images that share a value belong together.


class Example(NamedTuple):
    image: Any
    label: Any
    group: Any = None


@dataclass
class Layout:
    kind: str
    splits: dict[str, Iterable[Block]]  # Keys are train, val and test.
    names: Sequence[str] | None = None  # The class order, and the meaning of integer labels.
    skipped: Counter[str] = field(default_factory=Counter)
    sample: Sequence[Encoded] = ()  # Training images spread over all classes, for choosing the size.
    watched: Sequence[str] = ()  # Files that were read from outside the source's own folder.
    notes: list[str] = field(default_factory=list)  # Sentences that name what was left out or assumed.
    files: dict[str, list[str]] = field(default_factory=dict)  # Each row's file, by split.
    used: set[str] = field(default_factory=set)  # The source's files that the reader has accounted for.
    names_in_doubt: bool = False  # Whether `names` holds only if the labels bear it out.


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def split_in(name: str) -> str | None:
    """The split that a file's name mentions last, as in `mnist_train.csv`."""
    return next((_SPLIT_WORDS[word] for word in reversed(words(name)) if word in _SPLIT_WORDS), None)


def split_named(name: str) -> str | None:
    """The split that a folder stands for. `train_images` is one; the class `train station` is not."""
    rest = [word for word in words(name) if word not in _FILLER]
    return _SPLIT_WORDS.get(rest[0]) if len(rest) == 1 else None


def in_blocks(examples: Iterable[Example], size: int = 128) -> Iterator[Block]:
    remaining = iter(examples)
    while chunk := list(islice(remaining, size)):
        images, labels, groups = map(list, zip(*chunk, strict=True))
        yield Block(images, labels, groups if any(group is not None for group in groups) else None)


def of_files(kind: str, splits: Mapping[str, list[Example]], **details: Any) -> Layout:
    """The layout of image files that all have a label."""
    train = splits.get("train") or next(iter(splits.values()), [])
    sample = [example.image for example in train[:: max(1, len(train) // 64)]]
    files = {split: [example.image.name for example in examples] for split, examples in splits.items()}
    blocks: dict[str, Iterable[Block]] = {split: in_blocks(examples) for split, examples in splits.items()}
    return Layout(kind, blocks, sample=sample, files=files, **details)

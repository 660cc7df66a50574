"""What every reader returns: lazy streams of images and labels, by split."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.options import ReadOptions

BLOCK_BYTES = 16 << 20
OTHER_TABLES = "other tables"
TABLE_ADVICE = "A table of labels must be CSV, JSON lines or Parquet, with a column that names the image files."
SPLITS = ("train", "val", "test")


class Unfit(InputError):
    """A reader finds no dataset of its kind, so the next may try. Any other InputError ends the read."""


class Encoded(NamedTuple):
    """An image file, on disk or in memory."""

    source: str | bytes
    name: str  # What a message calls it.


class Block(NamedTuple):
    images: np.ndarray | Sequence[Any]  # One array, or separate Encoded files, Pillow images or arrays.
    labels: np.ndarray | Sequence[Any]  # None marks an image without a label.
    groups: np.ndarray | Sequence[Any] | None = None  # Images that share a value belong together.
    rows: np.ndarray | Sequence[int] | None = None  # Each image's index in the source, if that is not its turn.
    identities: Sequence[Hashable] | None = None  # Equal where one row of a dataset is given again.


class Example(NamedTuple):
    image: Any
    label: Any
    group: Any = None
    row: int | None = None
    identity: Hashable = None


@dataclass
class Layout:
    kind: str
    splits: dict[str, Iterable[Block]]  # Keys are train, val and test.
    names: Sequence[str] | None = None  # The class order, and the meaning of integer labels.
    skipped: Counter[str] = field(default_factory=Counter)
    sample: Sequence[tuple[Encoded, str]] = ()  # Training files and their labels, to choose the size from.
    watched: Sequence[str] = ()  # Files that were read from outside the source's own folder.
    notes: list[str] = field(default_factory=list)  # Sentences that name what was left out or assumed.
    files: dict[str, list[str]] = field(default_factory=dict)  # Each row's file, by split.
    used: set[str] = field(default_factory=set)  # The source's files that were read.
    reasons: dict[str, str] = field(default_factory=dict)  # What some of its other files are.
    names_in_doubt: bool = False  # Whether `names` holds only if the labels bear it out.
    some_rows_only: bool = False  # Whether this is a subset of the dataset that `names` describes.
    columns: list[str] = field(default_factory=list)  # Those of all tables that were looked at, or the arrays' names.
    roles: set[str] = field(default_factory=set)  # Which of label, group and split a column gives.
    unstable: list[str] = field(default_factory=list)  # Why one image may have changed how others are read.


def check_columns(layout: Layout, options: ReadOptions) -> None:
    """Refuse an option that names a column and has had no effect."""
    for role, name in options.columns.items():
        if role not in layout.roles and not options.for_test:
            found = first_few(dict.fromkeys(layout.columns), 12)
            advice = f"Name one of {found}." if found else "It has no table of images: leave the option out."
            raise InputError(f"--{role}-column names {name!r}, but the data has no such column. {advice}")


def in_blocks(examples: Iterable[Example], size: int = 128) -> Iterator[Block]:
    remaining = iter(examples)
    while chunk := list(islice(remaining, size)):
        images, labels, *extras = map(list, zip(*chunk, strict=True))
        yield Block(images, labels, *(own if any(each is not None for each in own) else None for own in extras))


def of_files(kind: str, splits: Mapping[str, list[Example]], **details: Any) -> Layout:
    """The layout of image files that all have a label."""
    train = splits.get("train") or next(iter(splits.values()), [])
    sample = [(example.image, example.label) for example in train]
    files = {split: [example.image.name for example in examples] for split, examples in splits.items()}
    blocks: dict[str, Iterable[Block]] = {split: in_blocks(examples) for split, examples in splits.items()}
    return Layout(kind, blocks, sample=sample, files=files, used=set().union(*files.values()), **details)


def by_name(labels: list[Any], own: Sequence[str] | None, shared: Sequence[str] | None) -> list[Any]:
    """Spell out labels whose numbers mean other classes than the training split's do."""
    names = dict(enumerate(own)) if own and list(own) != list(shared or ()) else {}
    return [names.get(label, label) if isinstance(label, int) else label for label in labels] if names else labels

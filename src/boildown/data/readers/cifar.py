"""CIFAR-10 and CIFAR-100, in their binary and Python forms."""

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError
from boildown.data.arrays import array_blocks
from boildown.data.layout import Block, Layout
from boildown.data.listing import Listing, name_of
from boildown.data.pickles import load_plain

PATTERN = r"(data_batch_\d+|train|test|test_batch)(\.bin)?|(batches\.)?meta(\.txt)?|fine_label_names\.txt"
_SHAPE, _VALUES = (3, 32, 32), 3072


def read_cifar(listing: Listing) -> Layout | None:
    if len(names := listing.matching(r"batches\.meta\.txt|fine_label_names\.txt")) == 1:
        label_bytes = 2 if name_of(names[0]).startswith("fine") else 1  # CIFAR-100 has a coarse label first.
        classes = listing.lines(names[0])
        train, test = listing.matching(r"(data_batch_\d+|train)\.bin"), listing.matching(r"test(_batch)?\.bin")
        splits = {"train": _binary(listing, train, label_bytes), "test": _binary(listing, test, label_bytes)}
        return Layout("CIFAR binary", dict(splits), classes, used={names[0], *train, *test}) if train else None
    train, meta = listing.matching(r"data_batch_\d+|train"), listing.matching(r"batches\.meta|meta")
    if not (train and len(meta) == 1):
        return None
    about = _load(listing, meta[0])
    classes = about.get("fine_label_names") or about["label_names"]
    test = listing.matching("test(_batch)?")
    splits = {"train": _pickled(listing, train), "test": _pickled(listing, test)}
    return Layout("CIFAR Python", dict(splits), classes, used={meta[0], *train, *test})


def _binary(listing: Listing, files: Iterable[str], label_bytes: int) -> Iterator[Block]:
    for file in files:
        if not listing.files[file] or listing.files[file] % (label_bytes + _VALUES):
            raise InputError(f"{file} does not hold a whole number of CIFAR records. Fetch it again.")
        records = np.memmap(listing.path(file), np.uint8, "r").reshape(-1, label_bytes + _VALUES)
        yield from array_blocks(records[:, label_bytes:].reshape(-1, *_SHAPE), records[:, label_bytes - 1])


def _pickled(listing: Listing, files: Iterable[str]) -> Iterator[Block]:
    for batch in (_load(listing, file) for file in files):
        labels = batch["fine_labels"] if "fine_labels" in batch else batch["labels"]
        yield from array_blocks(np.asarray(batch["data"]).reshape(-1, *_SHAPE), labels)


def _load(listing: Listing, file: str) -> dict[str, Any]:
    content = load_plain(Path(listing.path(file)), file)
    if not isinstance(content, dict):
        raise pickle.UnpicklingError(f"{file} is not a CIFAR batch")
    return {key.decode() if isinstance(key, bytes) else key: value for key, value in content.items()}

"""CIFAR-10 and CIFAR-100, in their binary and Python forms."""

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError
from boildown.data.arrays import array_blocks
from boildown.data.layout import Block, Layout
from boildown.data.listing import Listing
from boildown.data.pickles import load_plain

_SHAPE, _VALUES = (3, 32, 32), 3072


def read_cifar(listing: Listing) -> Layout | None:
    if names := listing.matching(r"batches\.meta\.txt|fine_label_names\.txt"):
        label_bytes = 2 if names[0].name.startswith("fine") else 1  # CIFAR-100 has a coarse label first.
        classes = [line.strip() for line in names[0].read_text("utf-8-sig").splitlines() if line.strip()]
        train, test = listing.matching(r"(data_batch_\d+|train)\.bin"), listing.matching(r"test(_batch)?\.bin")
        splits = {"train": _binary(train, label_bytes), "test": _binary(test, label_bytes)}
        return Layout("CIFAR binary", dict(splits), classes) if train else None
    train, meta = listing.matching(r"data_batch_\d+|train"), listing.matching(r"batches\.meta|meta")
    if not (train and meta):
        return None
    about = _load(meta[0])
    classes = about.get("fine_label_names") or about["label_names"]
    return Layout(
        "CIFAR Python", {"train": _pickled(train), "test": _pickled(listing.matching("test(_batch)?"))}, classes
    )


def _binary(paths: Iterable[Path], label_bytes: int) -> Iterator[Block]:
    for path in paths:
        if not path.stat().st_size or path.stat().st_size % (label_bytes + _VALUES):
            raise InputError(f"{path.name} does not hold a whole number of CIFAR records. Fetch it again.")
        records = np.memmap(path, np.uint8, "r").reshape(-1, label_bytes + _VALUES)
        yield from array_blocks(records[:, label_bytes:].reshape(-1, *_SHAPE), records[:, label_bytes - 1])


def _pickled(paths: Iterable[Path]) -> Iterator[Block]:
    for batch in map(_load, paths):
        labels = batch["fine_labels"] if "fine_labels" in batch else batch["labels"]
        yield from array_blocks(np.asarray(batch["data"]).reshape(-1, *_SHAPE), labels)


def _load(path: Path) -> dict[str, Any]:
    content = load_plain(path)
    if not isinstance(content, dict):
        raise pickle.UnpicklingError(f"{path.name} is not a CIFAR batch")
    return {key.decode() if isinstance(key, bytes) else key: value for key, value in content.items()}

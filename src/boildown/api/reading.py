"""`read`, `load` and `inspect`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any
lazy from collections.abc import Callable

lazy from PIL.Image import Image

from boildown.api import results
from boildown.api.protocols import default_ipc, photo_size, protocol_name
from boildown.core.display import public
from boildown.core.errors import InputError
from boildown.data.options import ClassesOption, described
lazy from boildown.core.files import PathLike
lazy from boildown.data.dataset import Data
lazy from boildown.data.sizes import SizeOption, parse_size
lazy from boildown.data.source import open_source
lazy from boildown.sets.distilled import FORMAT_VERSION, DistilledSet


@public
def read(
    data: Any,
    *,
    size: SizeOption = None,
    test: Any = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    classes: ClassesOption = None,
) -> Data:
    """Read a dataset. The result has `.train` and `.test`, which are torch Datasets, and `.classes`.

    Args:
        data: A path, a known name, a torch or Hugging Face dataset, an (images, labels) pair, or a dict of splits.
        size: A side, "WIDTHxHEIGHT" or (height, width). By default small images keep theirs, and others get 32.
        test: Test data of any of the same kinds. Without it or a split of its own, a fifth is held out.
        label_column: A table's column of classes. `group_column` and `split_column` name its others.
        classes: The classes to read, in this order, as a list or with commas between them.
    """
    return read_for(None, described(data, label_column, group_column, split_column, classes), size, test)


def read_for(protocol: str | None, data: Any, size: SizeOption, test: Any) -> Data:
    """Pretrained models get photos at their own size."""
    return Data(open_source(data, parse_size(size), test, photo_size=photo_size(protocol or "plain")))


@public
def load(path: PathLike, *, transform: Callable[[Image], Any] | None = None) -> DistilledSet:
    """Open a saved set. Nothing in the file is ever run.

    Args:
        transform: Applied to each item's image, which it gets as an 8-bit picture, as in torchvision's datasets.
    """
    small = DistilledSet.load(path)
    small.transform = transform
    return small


@public
def inspect(
    source: Any,
    *,
    size: SizeOption = None,
    test: Any = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    classes: ClassesOption = None,
    held_out: bool = False,
) -> results.Contents:
    """Say what a dataset or a set holds. A dataset is read as `distill` would read it by default.

    Args:
        held_out: Also list a dataset's held-out images, as `held_out_files`.
    """
    if (found := _inspected_set(source)) is not None:
        if held_out:
            raise InputError("A set does not name the held-out images. Pass its data with --held-out.")
        return results.shown(results.Contents, found)

    source = described(source, label_column, group_column, split_column, classes)
    corpus = open_source(source, parse_size(size), test, photo_size=photo_size(protocol_name(photos=True)))
    train, tested = corpus.parts["train"], corpus.test
    if held_out and corpus.thresholds is None:
        raise InputError("Nothing is held out, since this data has a test split. Leave --held-out out.")
    found = {
        "kind": corpus.kind,
        "classes": corpus.classes,
        "shape": list(corpus.shape),
        "protocol": protocol_name(corpus.photos),
        "ipc": default_ipc(corpus.counts("train")),
        "splits": {split: dict(zip(corpus.classes, corpus.counts(split), strict=True)) for split in corpus.parts},
        "held_out": corpus.thresholds is not None,
        **({"held_out_files": corpus.parts["test"].files()} if held_out else {}),
        "groups": {split: part.group_counts() for split, part in corpus.parts.items()},
        "overlap": int(tested.also_in(train).sum()) if tested else 0,
        "skipped": sum(corpus.skipped.values()),
        "skipped_by_reason": corpus.skipped,
        "resized_from": corpus.resized_from,
        "notes": corpus.notes,
        "cached_bytes": sum({id(part.pixels): part.pixels.nbytes for part in corpus.parts.values()}.values()),
    }
    return results.shown(results.Contents, found)


def _inspected_set(source: Any) -> dict[str, Any] | None:
    if isinstance(source, str | os.PathLike):
        if Path(source).suffix.lower() != ".safetensors":
            return None
        return _of_set(load(source), Path(source).expanduser().stat().st_size)

    return _of_set(source, source.file_size()) if isinstance(source, DistilledSet) else None


def _of_set(small: DistilledSet, file_bytes: int) -> dict[str, Any]:
    counts = small.labels.bincount(minlength=len(small.classes)).tolist()
    return {
        **small.made_with,
        "kind": "set",
        "bytes": file_bytes,
        "format_version": FORMAT_VERSION,
        "classes": small.classes,
        "shape": list(small.shape),
        "form": small.form,
        "examples": len(small),
        "per_class": dict(zip(small.classes, counts, strict=True)),
        "stored_values": small.stored_values,
        "learned_labels": small.learned is not None,
        "soft_labels": small.soft_labels is not None,
        "real": small.real,
        "protocol": small.protocol.name,
        "privacy": small.privacy,
        "recipe": asdict(small.protocol.recipe),
    }

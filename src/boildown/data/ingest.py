"""The one streaming path from any layout to pixels on disk."""

import json
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError
from boildown.core.progress import announce
from boildown.data import pictures
from boildown.data.arrays import channels_first, label_value, label_vector
from boildown.data.layout import Block, Encoded, Layout
from boildown.data.limits import MAX_CLASSES
from boildown.data.sizes import Size, checked, default_size
from boildown.data.spool import Spool, stack
from boildown.data.workers import core_count, decoding_pool


def ingest(layout: Layout, size: Size | None, folder: Path) -> None:
    """Fill `folder` with what `Corpus.open` maps."""
    splits = layout.splits
    if "train" not in splits:
        if len(splits) > 1:
            raise InputError(f"Found the splits {sorted(splits)} but none for training. Name one of them train.")
        splits = {"train": next(iter(splits.values()), ())}
    spools: dict[str, Spool] = {}
    labels, rescaled = {}, False
    found: dict[str, int] = {}
    with pictures.own_pixel_limit():
        for split in sorted(splits, key=lambda name: name != "train"):
            blocks: Iterator[Block] = _labelled(splits[split], layout, found)
            if (first := next(blocks, None)) is None:
                if split == "train":
                    raise InputError("Found no labelled training images. Check the path, and that labels are there.")
                continue
            if size is None:
                size, rescaled = _own_size(layout.sample or first.images)
            spools[split] = Spool(folder / f"{split}.pixels")
            labels[split] = _drain(chain([first], blocks), size, spools[split])
    classes = _ordered(found, layout.names)
    renumber = np.argsort([found[name] for name in classes])
    for split, spool in spools.items():
        np.save(folder / f"{split}.npy", np.stack([renumber[labels[split]], np.array(spool.hashes, np.int64)]))
    (folder / "index.json").write_text(json.dumps(_index(layout, classes, spools) | {"rescaled": rescaled}))


def _index(layout: Layout, classes: list[str], spools: dict[str, Spool]) -> dict[str, Any]:
    train = spools["train"]
    parts = {
        split: {
            "dtype": spool.dtype.name,
            "shape": [spool.count, *spool.shape],
            "scale": (train if spool.dtype == train.dtype else spool).scale(),
        }
        for split, spool in spools.items()
    }
    pixel_range = [min(0.0, train.low / train.scale()), max(1.0, train.high / train.scale())]
    skipped = dict(+layout.skipped)
    return {"kind": layout.kind, "classes": classes, "parts": parts, "pixel_range": pixel_range, "skipped": skipped}


def _own_size(images: np.ndarray | Sequence[Any]) -> tuple[Size, bool]:
    """The default size, and whether most images have to be scaled to it."""
    if isinstance(images, np.ndarray) or isinstance(images[0], np.ndarray):
        sizes = {pictures.size_of(image) for image in images[:64]}
        if len(sizes) == 1:  # Whoever made an array has chosen its size already.
            return checked(sizes.pop()), False
    size = default_size(sample := [pictures.size_of(image) for image in images])
    return size, 2 * sample.count(size) < len(sample)


def _labelled(blocks: Iterable[Block], layout: Layout, found: dict[str, int]) -> Iterator[Block]:
    """Number the classes in order of appearance, and drop images that have none."""
    numbers: dict[Any, int] = {}
    for images, labels in blocks:
        raw = label_vector(labels).tolist() if not isinstance(labels, list) or _nested(labels) else labels
        for label in dict.fromkeys(raw):
            if label not in numbers:
                name = _class_name(label, layout.names)
                numbers[label] = -1 if name is None else found.setdefault(name, len(found))
        if len(found) > MAX_CLASSES:
            raise InputError(
                f"Found more than the limit of {MAX_CLASSES:,} classes. Check that the labels are classes."
            )
        numbered = np.array([numbers[label] for label in raw], np.int64)
        keep = np.flatnonzero(numbered >= 0)
        if len(keep) < len(numbered):
            layout.skipped["images without a label"] += len(numbered) - len(keep)
            images = images[keep] if isinstance(images, np.ndarray) else [images[i] for i in keep.tolist()]
        if len(keep):
            yield Block(images, numbered[keep])


def _nested(labels: list[Any]) -> bool:
    return any(isinstance(label, list | tuple | np.ndarray) for label in labels)


def _class_name(label: Any, names: Sequence[str] | None) -> str | None:
    value = label_value(label)
    if names is None or not isinstance(value, int):
        return None if value is None else str(value)
    if not -1 <= value < len(names):
        raise InputError(f"The label {value} has no name: there are {len(names)} class names, numbered from 0.")
    return None if value == -1 else str(label_value(names[value]))


def _ordered(found: Iterable[str], names: Sequence[str] | None) -> list[str]:
    """The source's own order if it has one; else numbers by value, or text by code point."""
    if names is not None:
        listed = [str(label_value(name)) for name in names]
        if twice := [name for name, count in Counter(listed).items() if count > 1]:
            raise InputError(f"Two classes share the name {twice[0]!r}. Give each class its own name.")
        position = {name: i for i, name in enumerate(listed)}
        return sorted(found, key=lambda name: (position.get(name, len(listed)), name))
    numeric = all(re.fullmatch(r"-?[0-9]{1,30}", name) for name in found)
    return sorted(found, key=lambda name: (int(name) if numeric else 0, name))


def _pixels(images: np.ndarray | Sequence[Any], size: Size) -> np.ndarray:
    if isinstance(images, np.ndarray):
        images = channels_first(images)
        if images.shape[2:] == size:
            return images
    return stack([pictures.to_array(image, size) for image in images])


def _drain(blocks: Iterator[Block], size: Size, spool: Spool) -> np.ndarray:
    """Decode blocks a few ahead of the writer, and return the labels."""
    head = list(islice(blocks, 3))
    pending: deque[Future[np.ndarray]] = deque()
    labels = []
    with decoding_pool(many_files=len(head) == 3 and isinstance(head[0].images[0], Encoded)) as pool:
        for block in chain(head, blocks):
            pending.append(pool.submit(_pixels, block.images, size))
            labels.append(block.labels)
            if len(pending) > 2 * core_count():
                spool.append(pending.popleft().result())
                announce("Reading", None, f"{spool.count:,} {spool.path.stem} images")
        for rest in pending:
            spool.append(rest.result())
    return np.concatenate(labels)

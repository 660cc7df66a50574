"""The one streaming path from any layout to pixels on disk."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError
from boildown.core.progress import announce
from boildown.data import pictures
from boildown.data.arrays import channels_first, check_flat, label_value, label_vector
from boildown.data.classes import doubts, name_classes
from boildown.data.layout import Block, Encoded, Layout
from boildown.data.limits import MAX_CLASSES
from boildown.data.options import NO_OPTIONS, ReadOptions
from boildown.data.scale import STRAYS_NOTE, settle, shared_white
from boildown.data.sizes import Size, are_photos, checked, default_size
from boildown.data.spool import Spool, stack
from boildown.data.workers import core_count, decoding_pool

_MUCH_SQUEEZED = 1.8  # Just past 16:9 in a square.


def ingest(
    layout: Layout, size: Size | None, folder: Path, photo_size: Size | None = None, options: ReadOptions = NO_OPTIONS
) -> None:
    """Fill `folder` with what `Corpus.open` maps. Without a `size`, photos get `photo_size`, if that is given."""
    splits, files = layout.splits, layout.files
    if "train" not in splits:
        if len(splits) > 1:
            raise InputError(f"Found the splits {sorted(splits)} but none for training. Name one of them train.")
        splits, files = {"train": next(iter(splits.values()), ())}, {"train": next(iter(files.values()), [])}
    spools, labels, groups, rows = {}, {}, {}, {}
    sizing: dict[str, Any] = {}
    numbering = _Numbering(layout)
    with pictures.own_pixel_limit():
        for split in sorted(splits, key=lambda name: name != "train"):
            blocks = numbering.blocks(splits[split], split)
            if (first := next(blocks, None)) is None:
                if split == "train":
                    raise InputError("Found no labelled training images. Check the path, and that labels are there.")
                continue
            if split == "train" or size is None:
                _check_rows(first.images, layout)
                sample = _sizes(layout.sample or first.images)
                size, sizing = _sized(sample, first.images, size, photo_size)
                if not options.crop:
                    layout.notes += _squeezing(sample, size)
            spools[split] = Spool(folder / f"{split}.pixels")
            labels[split], groups[split], rows[split] = _drain(
                chain([first], blocks), size, options.crop, spools[split]
            )
    classes = name_classes(list(numbering.labels), labels, layout)
    for split in spools.keys() - labels.keys():
        spools.pop(split).path.unlink()
    for split, spool in spools.items():
        np.save(folder / f"{split}.npy", np.stack([labels[split], np.array(spool.hashes, np.int64), rows[split]]))
        if numbering.groups:
            np.save(folder / f"{split}.groups.npy", groups[split])
        if files.get(split):
            (folder / f"{split}.files.json").write_text(json.dumps(files[split]))
    layout.notes += doubts(classes, labels["train"], np.array(spools["train"].hashes, np.int64))
    index = {"kind": layout.kind, "classes": classes, **sizing, **_scaled(spools, layout)}
    index |= {"skipped": dict(+layout.skipped), "notes": list(dict.fromkeys(layout.notes))}
    (folder / "index.json").write_text(json.dumps(index))


def _scaled(spools: dict[str, Spool], layout: Layout) -> dict[str, Any]:
    pixels = {split: spool.mapped() for split, spool in spools.items()}
    scales = {split: settle(own, split) for split, own in pixels.items()}
    train, parts = scales["train"], {}
    for split, own in pixels.items():
        white, _, strays = scales[split]
        if strays:
            layout.notes.append(f"{STRAYS_NOTE.format(split)}: {strays:,}.")
        if split != "train":
            white = shared_white(pixels["train"], train.white, own, white, f"The {split} split")
        parts[split] = {"dtype": own.dtype.name, "shape": own.shape, "scale": white}
    return {"parts": parts, "pixel_range": train.pixel_range}


def _check_rows(images: np.ndarray | Sequence[Any], layout: Layout) -> None:
    if getattr(images[0], "ndim", None) == 1:
        check_flat(np.asarray(images))
        side = pictures.size_of(images[0])[0]
        layout.notes.append(f"Read each row of {side * side:,} numbers as a grey picture of {side}x{side}.")


def _are_arrays(images: np.ndarray | Sequence[Any]) -> bool:
    return isinstance(images[0], np.ndarray)


def _sizes(images: np.ndarray | Sequence[Any]) -> list[Size]:
    return [pictures.size_of(image) for image in (images[:64] if _are_arrays(images) else images)]


def _squeezing(sample: list[Size], size: Size) -> list[str]:
    changes = [height * size[1] / (width * size[0]) for height, width in sample]
    if 2 * sum(max(change, 1 / change) > _MUCH_SQUEEZED for change in changes) < len(sample):
        return []
    return [
        f"Squeezed pictures of a very different shape to {size[1]}x{size[0]}. Nothing was cut off. "
        "To keep their shape, pass --size WIDTHxHEIGHT."
    ]


def _sized(
    sample: list[Size], images: np.ndarray | Sequence[Any], size: Size | None, photo_size: Size | None
) -> tuple[Size, dict[str, Any]]:
    """The size to read at, whether most images are scaled to it by default, and the size that they had."""
    sizes, by_default = set(sample), size is None
    # Whoever made an array has chosen its size already.
    size = size or (checked(sample[0]) if _are_arrays(images) and len(sizes) == 1 else None)
    size = size or (photo_size if are_photos(sample) else None) or default_size(sample)
    before = None if sizes == {size} else "mixed sizes" if len(sizes) > 1 else f"{sample[0][1]}x{sample[0][0]}"
    rescaled = by_default and 2 * sample.count(size) < len(sample)
    return size, {"rescaled": rescaled, "resized_from": before, "large": are_photos(sample)}


class _Numbering:
    """Numbers labels and groups in order of appearance, across all splits."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.labels: dict[int | str, int] = {}
        self.groups: dict[str, int] = {}

    def blocks(self, blocks: Iterable[Block], split: str) -> Iterator[Block]:
        """Images without a label are dropped."""
        dropped = seen = 0
        for images, labels, groups, own_rows in blocks:
            raw = label_vector(labels).tolist() if not isinstance(labels, list) or _nested(labels) else labels
            numbers = {label: self._label(label) for label in dict.fromkeys(raw)}
            numbered = np.array([numbers[label] for label in raw], np.int64)
            grouped = np.full(len(raw), -1) if groups is None else np.array([self._group(each) for each in groups])
            rows = np.arange(seen, seen + len(raw)) if own_rows is None else np.array(own_rows, np.int64)
            seen += len(raw)
            keep = np.flatnonzero(numbered >= 0)
            if len(keep) < len(numbered):
                dropped += len(numbered) - len(keep)
                images = images[keep] if isinstance(images, np.ndarray) else [images[i] for i in keep.tolist()]
            if len(keep):
                yield Block(images, numbered[keep], grouped[keep].astype(np.int64), rows[keep])
        if dropped:
            self.layout.skipped["images without a label"] += dropped
            self.layout.notes.append(f"Left out images of the {split} split that have no label: {dropped:,}.")

    def _label(self, label: Any) -> int:
        value = label_value(label)
        if value is None or (value == -1 and self.layout.names) or (isinstance(value, str) and not value.strip()):
            return -1
        if (number := self.labels.setdefault(value, len(self.labels))) >= MAX_CLASSES:
            raise InputError(
                f"Found more than the limit of {MAX_CLASSES:,} classes. Check that the labels are classes."
            )
        return number

    def _group(self, group: Any) -> int:
        """A table may write one number as 7 or 7.0. Blank, NaN and -1 mean no group."""
        name = "" if group is None else (group.decode(errors="replace") if isinstance(group, bytes) else str(group))
        name = name.strip().removesuffix(".0")
        return -1 if name in ("", "nan", "-1") else self.groups.setdefault(name, len(self.groups))


def _nested(labels: list[Any]) -> bool:
    return any(isinstance(label, list | tuple | np.ndarray) for label in labels)


def _pixels(images: np.ndarray | Sequence[Any], size: Size, crop: bool) -> np.ndarray:
    if isinstance(images, np.ndarray):
        images = channels_first(images)
        if images.shape[2:] == size:
            return images
    return stack([pictures.to_array(image, size, crop) for image in images])


def _drain(blocks: Iterator[Block], size: Size, crop: bool, spool: Spool) -> np.ndarray:
    """Decode blocks a few ahead of the writer, and return [3, n]: the labels, groups and rows."""
    head = list(islice(blocks, 3))
    pending: deque[Future[np.ndarray]] = deque()
    columns = []
    with decoding_pool(many_files=len(head) == 3 and isinstance(head[0].images[0], Encoded)) as pool:
        for block in chain(head, blocks):
            pending.append(pool.submit(_pixels, block.images, size, crop))
            columns.append(np.array(block[1:], np.int64))
            if len(pending) > 2 * core_count():
                spool.append(pending.popleft().result())
                announce("Reading", None, f"{spool.count:,} {spool.path.stem} images")
        for rest in pending:
            spool.append(rest.result())
    return np.concatenate(columns, axis=1)

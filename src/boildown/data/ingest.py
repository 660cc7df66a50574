"""The one streaming path from any layout to pixels on disk."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data import pictures, stability
from boildown.data.arrays import check_flat
from boildown.data.classes import doubts, name_classes, settle_names
from boildown.data.decoding import Rows, drain
from boildown.data.layout import Layout, check_columns
from boildown.data.numbering import Numbering
from boildown.data.options import NO_OPTIONS, ReadOptions
from boildown.data.scale import STRAYS_NOTE, settle, shared_white
from boildown.data.sizes import Census, Size, checked, is_photo
from boildown.data.spool import Spool

_MUCH_SQUEEZED = 1.8  # Just past 16:9 in a square.


def ingest(
    layout: Layout, size: Size | None, folder: Path, photo_size: Size | None = None, options: ReadOptions = NO_OPTIONS
) -> None:
    """Fill `folder` with what `Corpus.open` maps. Without a `size`, photos get `photo_size`, if that is given."""
    check_columns(layout, options)
    splits, files = layout.splits, layout.files
    if "train" not in splits:
        if len(splits) > 1:
            raise InputError(f"Found the splits {sorted(splits)} but none for training. Name one of them train.")
        splits, files = {"train": next(iter(splits.values()), ())}, {"train": next(iter(files.values()), [])}
    settle_names(layout, options.classes)
    numbering, spools, rows = Numbering(layout, options.classes), {}, {}
    with pictures.own_pixel_limit():
        for split in sorted(splits, key=lambda name: name != "train"):
            blocks = numbering.blocks(splits[split], split)
            if (first := next(blocks, None)) is None:
                if split == "train":
                    raise _nothing_to_train_on(numbering.unwanted)
                continue
            if split == "train":
                _check_rows(first.images, layout)
                sample = [file for file, label in layout.sample if numbering.wants(label)]
                sizing = _Sizing.of(sample[:: max(1, len(sample) // 64)] or first.images, size, photo_size)
            spools[split] = Spool(folder / f"{split}.pixels")
            rows[split] = drain(chain([first], blocks), sizing.size, options.crop, spools[split])
    units = {split: stability.unit_numbers(own.named, own.originals) for split, own in rows.items()}
    labels = {split: own.labels for split, own in rows.items()}
    largest_unit = int(np.bincount(units["train"]).max())
    classes, declared = name_classes(list(numbering.labels), labels, layout, options.classes or (), largest_unit)
    for split in spools.keys() - labels.keys():
        spools.pop(split).path.unlink()
    for split, spool in spools.items():
        own = rows[split]
        np.save(folder / f"{split}.npy", np.stack([labels[split], spool.hashes, own.in_source, own.originals]))
        if numbering.groups:
            np.save(folder / f"{split}.groups.npy", own.named)
        if files.get(split):
            (folder / f"{split}.files.json").write_text(json.dumps([files[split][row] for row in own.in_source]))
        layout.notes += _unread_pages(own, files.get(split), split)
    train = rows["train"]
    layout.notes += doubts(classes, labels["train"], np.array(spools["train"].hashes, np.int64))
    if not options.crop:
        layout.notes += _squeezing(train, sizing.size)
    layout.unstable += [
        *stability.of_classes(classes, declared, labels["train"], units["train"]),
        *stability.of_colour(train.channels == 3, units["train"]),
        *stability.of_structure(train.named, units["train"], [units[split] for split in labels if split != "train"]),
        *sizing.unstable(train, units["train"]),
    ]
    index = {"kind": layout.kind, "classes": classes, "declared": declared, "unwanted": numbering.unwanted}
    index |= sizing.described() | _scaled(spools, layout, train, units["train"])
    index |= {"skipped": +layout.skipped, "notes": list(dict.fromkeys(layout.notes)), "unstable": layout.unstable}
    (folder / "index.json").write_text(json.dumps(index))


def _nothing_to_train_on(unwanted: Counter[str]) -> InputError:
    if unwanted:
        return InputError(f"No image is of a class that --classes names. The data has {first_few(sorted(unwanted))}.")
    return InputError("Found no labelled training images. Check the path, and that labels are there.")


def _scaled(spools: dict[str, Spool], layout: Layout, rows: Rows, units: np.ndarray) -> dict[str, Any]:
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
    eight_bit = stability.are_eight_bit(pixels["train"], rows.whole_numbers, units)
    plain = train.pixel_range == (0, 1) and stability.have_own_scale(pixels["train"], train.white, units)
    if train.strays or not (plain or eight_bit):
        layout.unstable.insert(0, stability.FITTED_SCALE)
    return {"parts": parts, "pixel_range": train.pixel_range, "eight_bit": bool(eight_bit)}


def _check_rows(images: np.ndarray | Sequence[Any], layout: Layout) -> None:
    if getattr(images[0], "ndim", None) == 1:
        check_flat(np.asarray(images))
        side = pictures.size_of(images[0])[0]
        layout.notes.append(f"Read each row of {side * side:,} numbers as a grey picture of {side}x{side}.")


def _unread_pages(rows: Rows, files: list[str] | None, split: str) -> list[str]:
    paged = [files[row] if files else f"row {row}" for row in rows.in_source[rows.more_pages > 0]]
    if not paged:
        return []
    return [
        f"Read only the first page or frame of images in the {split} split that have more ({len(paged):,}): "
        f"{first_few(paged)}. To use the others, save each as a file of its own."
    ]


def _squeezing(rows: Rows, size: Size) -> list[str]:
    changes = rows.heights * size[1] / (rows.widths * size[0])
    squeezed = int((np.maximum(changes, 1 / changes) > _MUCH_SQUEEZED).sum())
    if 4 * squeezed < len(changes):
        return []
    return [
        f"Squeezed {squeezed:,} pictures of a very different shape to {size[1]}x{size[0]}. Nothing was cut off. "
        "To keep their shape, pass --size WIDTHxHEIGHT."
    ]


@dataclass(frozen=True)
class _Sizing:
    """The size to read at, which a sample of the training images decides unless it is `given`."""

    sample: Counter[Size]
    arrays: bool
    given: Size | None
    photo_size: Size | None

    @staticmethod
    def of(images: np.ndarray | Sequence[Any], given: Size | None, photo_size: Size | None) -> _Sizing:
        arrays = isinstance(images[0], np.ndarray)
        return _Sizing(Counter(map(pictures.size_of, images[:64] if arrays else images)), arrays, given, photo_size)

    @cached_property
    def size(self) -> Size:
        return self.given or checked(Census.of(self.sample).default_size(self.arrays, self.photo_size))

    def _verdicts(self, census: Census) -> dict[str, bool]:
        kept = census.commonest == self.size and 2 * census.commonest_count > census.images
        return {"rescaled": not (self.given or kept), "large": census.large}

    def described(self) -> dict[str, Any]:
        census = Census.of(self.sample)
        before = "mixed sizes" if len(self.sample) > 1 else "{1}x{0}".format(*census.commonest)
        return self._verdicts(census) | {"resized_from": None if self.sample.keys() == {self.size} else before}

    def unstable(self, rows: Rows, units: np.ndarray) -> list[str]:
        """The size and the verdicts choose the protocol too, unless a small size was given."""
        if self.given and not is_photo(self.given):
            return []
        verdicts = self._verdicts(Census.of(self.sample))
        for census in stability.censuses(np.stack([rows.heights, rows.widths], axis=1), units):
            size = self.given or census.default_size(self.arrays, self.photo_size)
            if size != self.size or self._verdicts(census) != verdicts:
                return [
                    "One picture or group may decide the size at which all are read, or whether they count as photos. "
                    "Pass --size, of at most 128, or give the pictures one size."
                ]
        return []

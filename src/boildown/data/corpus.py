"""A source once it has been read: memory-mapped pixels with their labels. Needs no torch."""

import hashlib
import json
import mmap
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.arrays import with_channels
from boildown.data.classes import positions
from boildown.data.lookalikes import Stack, find_groups, kept_groups
from boildown.data.sizes import is_photo

_MOSTLY_DIFFERENT = 0.75
_LARGE_IMAGE_BYTES = 1 << 16
_HELD_OUT_BY_QUOTA = (
    "`read` held a fifth of this data out, and there one image can move others across. Pass the source itself, or all "
    "that `read` returned without test=, or give `read` the test data."
)


@dataclass(frozen=True, eq=False)
class Shelf:
    """All the rows of one stored split, which every part cut from it shares."""

    pixels: np.ndarray  # [all rows, C, H, W], as stored
    labels: np.ndarray
    hashes: np.ndarray
    named: np.ndarray  # The groups that the user named, numbered across the folder's splits; -1 for none.
    listing: np.ndarray | None  # The mapped bytes of a JSON list that names each row.
    folder: Path
    originals: np.ndarray | None = None  # Equal for the rows that a Subset or the like repeats.

    def take(self, rows: np.ndarray) -> np.ndarray:
        """A copy of some rows. The pages of large images are let go, or each would count as memory in use."""
        taken, mapping = self.pixels[rows], getattr(self.pixels.base, "base", None)
        if (
            self.pixels[:1].nbytes >= _LARGE_IMAGE_BYTES
            and isinstance(mapping, mmap.mmap)
            and hasattr(mmap, "MADV_DONTNEED")
        ):
            mapping.madvise(mmap.MADV_DONTNEED)
        return taken

    @cached_property
    def groups(self) -> np.ndarray:
        """Found when first needed, which for a source with its own test split is not while reading."""
        stack = Stack(self.take, self.pixels.shape[1:], self.labels, self.hashes, self.named)
        return kept_groups(stack, self.folder)


@dataclass(frozen=True)
class Part:
    """One split, or some of its rows."""

    shelf: Shelf
    scale: float  # The stored value that means white.
    rows: np.ndarray  # [n] into `pixels`
    labels: np.ndarray  # [n]
    hashes: np.ndarray  # [n] of each image's pixels
    in_source: np.ndarray | None = None  # For each row of `pixels`, its index in the source, if that differs.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def pixels(self) -> np.ndarray:
        return self.shelf.pixels

    @cached_property
    def groups(self) -> np.ndarray:
        """[n] numbers, equal for images that are the same picture or that the user put in one group.

        They are not consecutive, and mean nothing in another split: `also_in` compares two parts.
        """
        return self.shelf.groups[self.rows]

    def groups_among(self, index: np.ndarray) -> np.ndarray:
        """Like `groups[index]`, but on ordinary data it looks at these images alone, which is far quicker.

        Where many of them are alike, only the whole split shows the chains between them, or a fixed camera.
        """
        rows, shelf = self.rows[index], self.shelf
        columns = shelf.labels[rows], shelf.hashes[rows], shelf.named[rows]
        groups = find_groups(Stack(lambda some: shelf.take(rows[some]), shelf.pixels.shape[1:], *columns))
        return groups if len(np.unique(groups)) >= _MOSTLY_DIFFERENT * len(rows) else self.groups[index]

    def group_counts(self) -> dict[str, int]:
        """How many groups have several images, how many images those hold, and the size of the largest."""
        sizes = np.bincount(self.groups)
        sizes = sizes[sizes > 1]
        return {"count": len(sizes), "images": int(sizes.sum()), "largest": int(sizes.max(initial=0))}

    def also_in(self, other: Part) -> np.ndarray:
        """[n] booleans: which of these images would share a group with one of `other`."""
        if not (len(self) and len(other)):
            return np.zeros(len(self), bool)
        if self.shelf is other.shelf:
            return np.isin(self.groups, other.groups)
        shape = other.pixels.shape[1:]

        def fetch(index: np.ndarray) -> np.ndarray:
            images, own = np.empty((len(index), *shape), np.float32), index < len(self)
            images[own] = self.stored(index[own], shape[0])
            images[~own] = other.stored(index[~own] - len(self), shape[0])
            return images

        # Each source numbers its named groups in its own way.
        named = self.shelf.named[self.rows] if self.shelf.folder == other.shelf.folder else np.full(len(self), -1)
        columns = (self.labels, other.labels), (self.hashes, other.hashes), (named, other.shelf.named[other.rows])
        labels, hashes, named = map(np.concatenate, columns)
        groups = kept_groups(Stack(fetch, shape, labels, hashes, named, len(self)), other.shelf.folder)
        return np.isin(groups[: len(self)], groups[len(self) :])

    @property
    def has_files(self) -> bool:
        return self.shelf.listing is not None

    def files(self) -> list[str]:
        """Each image's name within the source, or its row where it has none."""
        names = None if self.shelf.listing is None else json.loads(self.shelf.listing.tobytes())
        return [names[row] for row in self.rows.tolist()] if names else [f"row {row}" for row in self.source_rows()]

    def source_rows(self) -> np.ndarray:
        """[n]: each image's index in what the caller passed. Rows that were left out count too."""
        return self.rows if self.in_source is None else self.in_source[self.rows]

    def originals(self) -> np.ndarray:
        """[n] numbers, equal where one row of the source is given several times."""
        return self.rows if self.shelf.originals is None else self.shelf.originals[self.rows]

    def as_source(self) -> Part:
        """This part when it is passed as data, so that `source_rows` counts in it."""
        in_source = np.full(len(self.pixels), -1)
        in_source[self.rows] = np.arange(len(self))
        return replace(self, in_source=in_source)

    def subset(self, keep: np.ndarray) -> Part:
        return replace(self, rows=self.rows[keep], labels=self.labels[keep], hashes=self.hashes[keep])

    def stored(self, index: np.ndarray, channels: int) -> np.ndarray:
        return with_channels(self.shelf.take(self.rows[index]), channels)

    def fingerprint(self) -> str:
        total = hashlib.sha256(f"{self.pixels.shape[1:]} {self.scale}".encode())
        total.update(self.hashes.tobytes() + self.labels.tobytes())
        return total.hexdigest()[:32]

    def relabelled(self, own: list[str], wanted: list[str], what: str) -> Part:
        """Number the labels as `wanted` does, matching classes by name."""
        position = positions(own, wanted)
        if unknown := [own[i] for i in np.flatnonzero(np.bincount(self.labels)) if position[i] < 0]:
            raise InputError(
                f"{what} has classes that are not among those trained on ({first_few(wanted)}): {first_few(unknown)}. "
                "Classes match by name: rename them, remove them, or add training images for them."
            )
        return replace(self, labels=np.array(position, np.int64)[self.labels])


@dataclass(frozen=True)
class Corpus:
    kind: str
    classes: list[str]
    parts: dict[str, Part]  # Always has train.
    pixel_range: tuple[float, float]  # (0, 1), unless float input was normalised in some other way.
    skipped: dict[str, int] = field(default_factory=dict)
    thresholds: list[int] | None = None  # How the test split was held out, if it was.
    rescaled: bool = False  # Whether the images were scaled to the default size.
    large: bool = False  # Whether most were photos, before any scaling.
    resized_from: str | None = None  # Such as "500x375" or "mixed sizes".
    notes: list[str] = field(default_factory=list)  # Sentences on what the reader left out or assumed.
    declared: list[str] = field(default_factory=list)  # The classes that the source or the user lists, in order.
    unwanted: dict[str, int] = field(default_factory=dict)  # The images of each class that the user did not list.
    unstable: list[str] = field(default_factory=list)  # Why a private run cannot use this reading. See `stability`.
    eight_bit: bool = False  # Whether a wider type holds the levels 0 to 255.

    @property
    def shape(self) -> tuple[int, int, int]:
        _, channels, height, width = self.parts["train"].pixels.shape
        return channels, height, width

    @property
    def photos(self) -> bool:
        """Whether the images were large, and still are."""
        return self.large and is_photo(self.shape[1:])

    @property
    def test(self) -> Part | None:
        return self.parts.get("test") or self.parts.get("val")

    @property
    def every_class(self) -> list[str]:
        """With the declared classes that were left out for having no images."""
        return list(dict.fromkeys(self.declared + self.classes))

    @property
    def unstable_once_split(self) -> list[str]:
        """`unstable`, for a use of the splits in which a hold-out can no longer be undone."""
        return self.unstable if self.thresholds is None else [_HELD_OUT_BY_QUOTA, *self.unstable]

    def counts(self, split: str) -> list[int]:
        return np.bincount(self.parts[split].labels, minlength=len(self.classes)).tolist()

    @staticmethod
    def open(folder: Path) -> Corpus:
        """Map what `ingest` wrote."""
        index: dict[str, Any] = json.loads((folder / "index.json").read_text())
        parts = {}
        for split, about in index["parts"].items():
            pixels = np.memmap(folder / f"{split}.pixels", about["dtype"], "r", shape=tuple(about["shape"]))
            labels, hashes, in_source, originals = np.load(folder / f"{split}.npy")
            groups, files = folder / f"{split}.groups.npy", folder / f"{split}.files.json"
            named = np.load(groups) if groups.exists() else np.full(len(labels), -1)
            listing = np.memmap(files, np.uint8, "r") if files.exists() else None
            shelf = Shelf(np.asarray(pixels), labels, hashes, named, listing, folder, originals)
            parts[split] = Part(shelf, about["scale"], np.arange(len(labels)), labels, hashes, in_source)
        index.update(parts=parts, pixel_range=tuple(index["pixel_range"]))
        return Corpus(**index)

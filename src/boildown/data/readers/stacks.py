"""Stacks of images as arrays: npz, npy, and IDX, as MNIST and its relatives are published."""

import gzip
import math
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from boildown.core.errors import InputError
from boildown.data.arrays import array_blocks, channels_first, file_blocks, label_vector
from boildown.data.layout import SPLITS, Block, Layout, by_name
from boildown.data.limits import check_expansion
from boildown.data.listing import Listing, name_of
from boildown.data.readers.naming import words
from boildown.data.readers.pairing import Named, Paired, class_names, in_split, pair_up, record

IDX = r".*[-.]idx\d-\w+(\.gz)?"
NUMPY = r".*\.np[yz]"
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class _Header(NamedTuple):
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype


class _Stored(NamedTuple):
    listing: Listing
    file: str
    member: str | None  # Of an npz.

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], _Header]]:
        path, name = self.listing.path(self.file), self.file.lower()
        opener: Any = gzip.open if name.endswith(".gz") else open
        with opener(path, "rb") as whole, zipfile.ZipFile(whole).open(self.member) if self.member else whole as file:
            header = _npy_header(file) if name.endswith((".npy", ".npz")) else _idx_header(file, self.file)
            size = header.dtype.itemsize * math.prod(header.shape)
            check_expansion(Path(self.file), size, self.listing.files[self.file])
            yield file, header

    def load(self) -> np.ndarray:
        with self.open() as (file, (shape, column_major, dtype)):
            if dtype.hasobject:
                raise InputError(
                    f"{self.member or 'The array'} in {self.file} holds pickled objects, which are never loaded. "
                    "Save it as a numeric array, or as text with astype(str)."
                )
            raw = file.read(dtype.itemsize * math.prod(shape) + 1)
            return np.frombuffer(raw, dtype).reshape(shape, order="F" if column_major else "C")


def read_stacks(listing: Listing) -> Layout | None:
    arrays = [array for file in listing.files for array in _arrays_in(listing, file)]
    by_split = pair_up(arrays, listing.options)
    taken = [array for own in by_split.values() for paired in own for array in paired if array]
    lists = {array: array.source.load().reshape(-1) for array in class_names(arrays, taken)}
    names = {array.source.file: own.tolist() for array, own in lists.items() if own.dtype.kind in "US"}
    training = by_split.get("train", next(iter(by_split.values())))[0].labels.source.file
    kind = next((suffix for suffix in ("npz", "npy") if training.lower().endswith(suffix)), "IDX")
    layout = Layout(kind, {}, names.get(training) or next(iter(names.values()), None))
    splits = defaultdict(list)
    for named, own in by_split.items():
        for paired in own:
            for split in SPLITS if paired.splits else (named,):
                blocks = _blocks(paired, names.get(paired.labels.source.file), layout)
                if paired.splits:
                    blocks = in_split(blocks, paired.splits.source.load(), paired.splits, split)
                splits[split].append(blocks)
    layout.splits = {split: chain(*blocks) for split, blocks in splits.items()}
    taken += [array for array in lists if array.source.file in names]
    # torchvision keeps each file both packed and unpacked.
    spelt = {array.source.file.removesuffix(".gz") for array in taken}
    layout.used = {file for file in listing.files if file.removesuffix(".gz") in spelt}
    record([array for array in arrays if array.source.member and array.source.file in spelt], taken, layout)
    layout.columns += [array.name for array in arrays]
    return layout


def upright(blocks: Iterator[Block], file: str, layout: Layout) -> Iterator[Block]:
    """EMNIST stores its pictures column by column, and only the names of its files say so."""
    if "emnist" not in words(name_of(file)) or file.lower().endswith((".npy", ".npz")):
        return blocks
    layout.notes.append("Turned the pictures upright, as EMNIST stores them transposed.")
    return (block._replace(images=channels_first(np.asarray(block.images)).swapaxes(2, 3)) for block in blocks)


def _arrays_in(listing: Listing, file: str) -> Iterator[Named]:
    members: list[str | None] = [None]
    if file.lower().endswith(".npz"):
        with zipfile.ZipFile(listing.path(file)) as archive:
            members = [name for name in archive.namelist() if name.endswith(".npy")]
    for member in members:
        # The only array of a file goes by the file's name.
        keys = [member.removesuffix(".npy")] if member and members != ["arr_0.npy"] else []
        with (stored := _Stored(listing, file, member)).open() as (_, header):
            shape = header.shape
        yield Named((*file.split("/"), *keys), shape, stored, listing.options)


def _npy_header(file: IO[bytes]) -> _Header:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return _Header(*read(file))


def _idx_header(file: IO[bytes], name: str) -> _Header:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
        raise InputError(f"{name} does not start as an IDX file does. Fetch it again.")
    return _Header(tuple(np.frombuffer(file.read(4 * magic[3]), ">u4").tolist()), False, np.dtype(_IDX_TYPES[magic[2]]))


def _blocks(paired: Paired, names: list[str] | None, layout: Layout) -> Iterator[Block]:
    stored, labels = paired.images.source, label_vector(paired.labels.source.load())
    if names and names != layout.names:
        labels = np.array(by_name(labels.tolist(), names, layout.names), object)
    groups = paired.groups and paired.groups.source.load()
    with stored.open() as (file, (shape, column_major, dtype)):
        if column_major or dtype.hasobject:
            yield from array_blocks(stored.load(), labels, groups)
        else:
            yield from upright(file_blocks(file, stored.file, dtype, shape, labels, groups), stored.file, layout)

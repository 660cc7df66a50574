"""IDX files, as MNIST and its relatives are published."""

import gzip
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.arrays import file_blocks
from boildown.data.layout import Block, Layout, split_in
from boildown.data.limits import check_expansion
from boildown.data.listing import Listing

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(listing: Listing) -> Layout | None:
    # torchvision keeps each file both packed and unpacked.
    files = {path.name.lower().removesuffix(".gz"): path for path in listing.matching(r".*[-.]idx\d-\w+(\.gz)?")}
    pairs: dict[str, tuple[Path, Path]] = {}
    for name, images in files.items():
        if "images" not in name:
            continue
        stem = re.split(r"[-._]?images", name)[0]
        labels = [path for other, path in files.items() if re.match(rf"{re.escape(stem)}[-._]?labels", other)]
        if not labels:
            raise InputError(f"{images.name} has no labels file beside it. Pass the folder that holds both.")
        if (split := split_in(stem) or "train") in pairs:
            raise InputError(f"Found several IDX datasets: {first_few(files)}. Keep one in each folder.")
        pairs[split] = images, labels[0]
    return Layout("IDX", {split: _blocks(*pair) for split, pair in pairs.items()}) if pairs else None


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def _header(file: IO[bytes], path: Path) -> tuple[np.dtype, tuple[int, ...]]:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
        raise InputError(f"{path.name} does not start as an IDX file does. Fetch it again.")
    dtype, shape = np.dtype(_TYPES[magic[2]]), tuple(np.frombuffer(file.read(4 * magic[3]), ">u4").tolist())
    check_expansion(path, dtype.itemsize * math.prod(shape))
    return dtype, shape


def _blocks(images: Path, labels: Path) -> Iterator[Block]:
    with _open(labels) as file:
        dtype, shape = _header(file, labels)
        vector = np.frombuffer(file.read(dtype.itemsize * math.prod(shape) + 1), dtype).reshape(shape)
    with _open(images) as file:
        yield from file_blocks(file, images.name, *_header(file, images), vector)

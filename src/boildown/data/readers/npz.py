"""NumPy archives: MedMNIST's keys, Keras's, and those of our own export."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from boildown.core.errors import InputError, first_few
from boildown.data.arrays import array_blocks, file_blocks
from boildown.data.layout import Block, Layout, split_in, words
from boildown.data.limits import check_expansion
from boildown.data.listing import Listing

# In order of preference: our export has both `labels` and `targets`.
_IMAGE_WORDS = ("images", "image", "imgs", "img", "x", "data", "arr 0")
_LABEL_WORDS = ("labels", "label", "y", "target", "targets", "arr 1")
_NAME_KEYS = ("class_names", "classes", "label_names", "target_names")


def read_npz(listing: Listing) -> Layout | None:
    paths = listing.matching(r".*\.npz")
    layout = Layout("npz", {})
    for path in paths:
        with zipfile.ZipFile(path) as archive:
            check_expansion(path, sum(entry.file_size for entry in archive.infolist()))
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
        for split, (images, labels) in _pairs(path, keys).items():
            if split in layout.splits:
                raise InputError(f"Found several npz datasets: {first_few(p.name for p in paths)}. Pass one file.")
            layout.splits[split] = _blocks(path, images, labels)
        if key := next((key for key in _NAME_KEYS if key in keys), None):
            names = _load(path, key)
            layout.names = names.reshape(-1).tolist() if names.dtype.kind in "US" else None
    return layout if paths else None


def _pairs(path: Path, keys: list[str]) -> dict[str, tuple[str, str]]:
    roles: dict[str, dict[str, str]] = {}
    for key in keys:
        role = " ".join(word for word in words(key) if not split_in(word))
        roles.setdefault(split_in(key) or split_in(path.stem) or "train", {})[role] = key
    pairs = {}
    for split, found in roles.items():
        images, labels = ([found[word] for word in wanted if word in found] for wanted in (_IMAGE_WORDS, _LABEL_WORDS))
        if images and labels:
            pairs[split] = images[0], labels[0]
    if not pairs or ("train" not in pairs and any(split_in(key) == "train" for key in keys)):
        raise InputError(
            f"{path.name} has the arrays {first_few(keys, 8)}. Name them images and labels, "
            "x_train and y_train, or train_images and train_labels."
        )
    return pairs


def _load(path: Path, key: str) -> np.ndarray:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return archive[key]
    except ValueError as error:
        raise InputError(
            f"Cannot read {key!r} in {path.name}: it is damaged, or holds pickled objects, which are never "
            "loaded. Save it as a numeric array, or as text with astype(str)."
        ) from error


def _blocks(path: Path, images: str, labels: str) -> Iterator[Block]:
    with zipfile.ZipFile(path) as archive, archive.open(f"{images}.npy") as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, column_major, dtype = read_header(file)
        if column_major or dtype.hasobject:
            yield from array_blocks(_load(path, images), _load(path, labels))
        else:
            yield from file_blocks(file, path.name, dtype, shape, _load(path, labels))

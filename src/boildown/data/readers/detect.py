"""Recognise how a source is stored."""

from pathlib import Path

from boildown.core.errors import InputError, first_few
from boildown.data import archives
from boildown.data.layout import Layout
from boildown.data.listing import Listing, list_source
from boildown.data.readers import annotated, cifar, folders, idx, npz, tables

_LABEL_TABLES = r"metadata\.(csv|jsonl|parquet)|(labels?|train|train_?labels)\.(csv|tsv)"
_KINDS = "class folders, a zip or tar of them, Parquet, CSV, npz, IDX, or a CIFAR, Tiny ImageNet or CUB-200 download"


def detect(listing: Listing, scratch: Path) -> Layout:
    """Return the layout of a listed source. An archive is unpacked into `scratch`."""
    packed = listing.matching(archives.PATTERN)
    layout = _unpacked(listing)
    if layout is None and len(packed) == 1:
        scratch.mkdir()
        links = archives.unpack(packed[0], scratch)
        listing = list_source(scratch)
        listing.skipped["links in the archive"] += links
        layout = _unpacked(listing)
    if layout is None:
        folders.explain(listing)
        found = f"found {first_few(listing.files)}" if listing.files else "the folder is empty"
        raise InputError(f"This is not a dataset that boildown can read: {found}. Give {_KINDS}.")
    layout.skipped.update(listing.skipped)
    return layout


def _unpacked(listing: Listing) -> Layout | None:
    # One pass sets the many image files aside, so that each reader searches only the few others.
    others = Listing(listing.root, [file for file in listing.files if not folders.has_image_suffix(file)])
    for reader in (annotated.read_cub, annotated.read_tiny_imagenet, cifar.read_cifar, idx.read_idx):
        if layout := reader(others):
            return layout
    if others.matching(r".*\.parquet"):
        from boildown.data.readers.parquet import read_parquet

        if layout := read_parquet(others, strict=len(others.files) == len(listing.files)):
            return layout
    sheets = others.matching(r".*\.(csv|tsv)|metadata\.(jsonl|parquet)")
    metadata = others.matching(r"metadata\.(csv|jsonl|parquet)")
    by_folder = folders.read_class_folders(listing)
    # A table that gives labels outranks folder names, which may only be batches of files.
    if by_folder and not any(tables.has_labels(sheet) for sheet in others.matching(_LABEL_TABLES)):
        return by_folder
    if sheets:
        return tables.read_tables(metadata or sheets, listing)
    return npz.read_npz(others) or folders.read_one_class(listing)

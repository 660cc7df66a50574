"""Tiny ImageNet and CUB-200, whose labels and splits are in text files."""

import os
from pathlib import Path

from boildown.data.layout import Encoded, Example, Layout, of_files
from boildown.data.listing import Listing, list_source
from boildown.data.readers.folders import has_image_suffix


def _columns(path: Path) -> dict[str, str]:
    rows = (line.split() for line in path.read_text("utf-8-sig").splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1}


def _file(root: Path, relative: str) -> Encoded:
    return Encoded(os.fspath(root / relative), relative)


def read_cub(listing: Listing) -> Layout | None:
    markers = listing.matching(r"train_test_split\.txt")
    if not markers or not (markers[0].parent / "image_class_labels.txt").exists():
        return None
    root = markers[0].parent
    names, labels = _columns(root / "classes.txt"), _columns(root / "image_class_labels.txt")
    in_training = _columns(markers[0])
    splits: dict[str, list[Example]] = {"train": [], "test": []}
    for key, file in _columns(root / "images.txt").items():
        splits["train" if in_training[key] == "1" else "test"].append(
            Example(_file(root, f"images/{file}"), names[labels[key]])
        )
    return of_files("CUB-200", splits, names=list(names.values()))


def read_tiny_imagenet(listing: Listing) -> Layout | None:
    """The labelled `val` split is the test split, as in every paper: `test` has no labels."""
    markers = listing.matching(r"val_annotations\.txt")
    if not markers or not (markers[0].parent.parent / "train").is_dir():
        return None
    root, annotations = markers[0].parent.parent, _columns(markers[0])
    found = list_source(root).files
    images = [(file, file.split("/")) for file in found if has_image_suffix(file)]
    splits = {
        "train": [Example(_file(root, file), parts[1]) for file, parts in images if parts[0] == "train"],
        "test": [
            Example(_file(root, file), annotations.get(parts[-1]))
            for file, parts in images
            if parts[0] == "val" and parts[-1] in annotations
        ],
    }
    layout = of_files("Tiny ImageNet", splits)
    layout.skipped["images without a label"] = sum(parts[0] == "test" for _, parts in images)
    return layout

"""Tiny ImageNet and CUB-200, whose labels and splits are in text files of their own design."""

from boildown.data.layout import Encoded, Example, Layout, of_files
from boildown.data.listing import Listing, name_of
from boildown.data.readers.images import has_image_suffix


def read_annotated(listing: Listing) -> Layout | None:
    for marker, reader in (("train_test_split.txt", _cub), ("val/val_annotations.txt", _tiny_imagenet)):
        for file in listing.files:
            if file.endswith(marker) and (layout := reader(listing, root := file.removesuffix(marker))):
                # Boxes, parts and attributes come with every copy, and say nothing about classes.
                layout.used.update(own for own in listing.files if own.startswith(root) and own.endswith(".txt"))
                return layout
    return None


def _columns(listing: Listing, file: str) -> dict[str, str]:
    return {row[0]: row[1] for row in map(str.split, listing.lines(file)) if len(row) > 1}


def _example(listing: Listing, file: str, label: str) -> Example:
    return Example(Encoded(listing.path(file), file), label)


def _cub(listing: Listing, root: str) -> Layout | None:
    if f"{root}image_class_labels.txt" not in listing.files:
        return None
    names, labels, in_training, files = (
        _columns(listing, f"{root}{name}.txt")
        for name in ("classes", "image_class_labels", "train_test_split", "images")
    )
    splits: dict[str, list[Example]] = {"train": [], "test": []}
    for key, file in files.items():
        example = _example(listing, f"{root}images/{file}", names[labels[key]])
        splits["train" if in_training[key] == "1" else "test"].append(example)
    return of_files("CUB-200", splits, names=list(names.values()))


def _tiny_imagenet(listing: Listing, root: str) -> Layout | None:
    """The labelled `val` split is the test split, as in every paper: `test` has no labels."""
    labels = _columns(listing, f"{root}val/val_annotations.txt")
    splits: dict[str, list[Example]] = {"train": [], "test": []}
    for file in filter(has_image_suffix, listing.files):
        if file.startswith(f"{root}train/"):
            splits["train"].append(_example(listing, file, file.removeprefix(root).split("/")[1]))
        elif file.startswith(f"{root}val/") and name_of(file) in labels:
            splits["test"].append(_example(listing, file, labels[name_of(file)]))
    return of_files("Tiny ImageNet", splits) if splits["train"] else None

"""Data that is already in Python: arrays, tensors, torch datasets and Hugging Face datasets."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from boildown.core.errors import InputError, first_few
from boildown.data.arrays import array_blocks, check_counts, label_vector
from boildown.data.layout import Block, Encoded, Example, Layout, in_blocks, split_in
from boildown.data.readers.columns import label_column, plain

_BLOCK = 16  # Few, as these pictures arrive decoded and may be huge.


def read_digits() -> Layout:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Layout("digits", {"train": array_blocks(digits.images / 16, digits.target)})


def read_memory(source: Any) -> Layout:
    if not isinstance(source, Mapping):
        return Layout("Python objects", {"train": _blocks(source)}, _names(source))
    splits = {split: value for key, value in source.items() if (split := split_in(str(key)))}
    if "train" not in splits:
        raise InputError(f"A dict of splits needs the key 'train', but this one has {first_few(source)}.")
    names = _names(splits["train"])
    return Layout("Python objects", {split: _blocks(value, names) for split, value in splits.items()}, names)


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
    return value


def _is_pair(source: Any) -> bool:
    """Tell (images, labels) from a list of two (image, label) examples."""
    return (
        isinstance(source, tuple | list)
        and len(source) == 2
        and not (
            isinstance(source[0], tuple | Mapping) and isinstance(source[1], tuple | Mapping) and len(source[0]) == 2
        )
    )


def _blocks(source: Any, training_names: list[str] | None = None) -> Iterable[Block]:
    if _is_pair(source):
        images, labels = map(_plain, source)
        if isinstance(images, np.ndarray):
            return array_blocks(images, labels)
        labels = label_vector([_plain(label) for label in labels])
        check_counts(len(images), len(labels))
        return in_blocks(map(Example, map(_picture, images), labels.tolist()), _BLOCK)
    if isinstance(source, np.ndarray | torch.Tensor) or not any(
        hasattr(source, a) for a in ("__getitem__", "__iter__")
    ):
        raise InputError(
            f"Cannot use a {type(source).__name__} as data. Pass a path, a name, an (images, labels) pair or a Dataset."
        )
    names = _names(source)
    own = dict(enumerate(names)) if names and training_names and names != training_names else {}
    pairs = (Example(image, own.get(label, label) if own else label) for image, label in _examples(source))
    return in_blocks(pairs, _BLOCK)


def _declared_labels(source: Any) -> dict[str, list[str]]:
    features = getattr(source, "features", None)
    if not isinstance(features, Mapping):
        return {}
    return {name: feature.names for name, feature in features.items() if hasattr(feature, "names")}


def _names(source: Any) -> list[str] | None:
    if declared := _declared_labels(source):
        return declared[label_column(list(declared), "the dataset")]
    if isinstance(source, torch.utils.data.Subset):
        return _names(source.dataset)
    # With a target transform, the labels need no longer index the class names.
    classes = None if getattr(source, "target_transform", None) else getattr(source, "classes", None)
    listed = isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    return list(classes) if listed and classes else None


def _examples(source: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(source, torch.utils.data.DataLoader):
        source = source.dataset
    indexed = hasattr(source, "__len__") and not hasattr(source, "__iter__")
    columns = None
    for item in map(source.__getitem__, range(len(source))) if indexed else source:
        if isinstance(item, Mapping):
            columns = columns or _columns(item, list(_declared_labels(source)))
            item = item[columns[0]], item[columns[1]]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise InputError(f"Each example must be an (image, label) pair or a dict, not a {type(item).__name__}.")
        label = _plain(item[1])
        yield _picture(item[0]), label.tolist() if isinstance(label, np.ndarray | np.generic) else label


def _columns(row: Mapping[str, Any], declared: list[str]) -> tuple[str, str]:
    images = [name for name in row if plain(name) in ("image", "img", "x", "pixel_values")] or [
        name for name, value in row.items() if isinstance(value, Image.Image | Mapping) or getattr(value, "ndim", 0) > 1
    ]
    if not images:
        raise InputError(f"None of the keys {first_few(row)} holds an image. Name that one image.")
    return images[0], label_column(declared or [name for name in row if name not in images], "the dataset")


def _picture(image: Any) -> Any:
    if isinstance(image, Mapping):  # A Hugging Face image that has not been decoded.
        return Encoded(image.get("bytes") or image["path"], image.get("path") or "in the dataset")
    return image if isinstance(image, Image.Image) else np.array(_plain(image))

"""Data that is already in Python: arrays, tensors, torch datasets and Hugging Face datasets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from PIL import Image

from boildown.core.errors import InputError, first_few
from boildown.data.arrays import array_blocks, check_counts, group_vector, label_vector
from boildown.data.layout import Block, Encoded, Example, Layout, by_name, in_blocks
from boildown.data.readers.columns import Roles, plain
from boildown.data.readers.loaders import Piece, pieces
from boildown.data.readers.naming import assign_splits, split_in, words
from boildown.data.readers.pairing import Named, class_names, note_unused, pair_up

_BLOCK = 16  # Few, as these pictures arrive decoded and may be huge.


def read_digits() -> Layout:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Layout("digits", {"train": array_blocks(digits.images / 16, digits.target)})


def read_memory(source: Any) -> Layout:
    layout = Layout("Python objects", {})
    label: list[str] = []  # The keys of the training rows that hold the class, once they are known.
    for split, sources in sorted(_splits(source, layout).items(), key=lambda pair: pair[0] != "train"):
        layout.splits[split] = chain(*[_blocks(each, layout, split, label) for each in sources])
    return layout


def _splits(source: Any, layout: Layout) -> Mapping[str, list[Any]]:
    if not isinstance(source, Mapping):
        return {"train": [source]}
    if not any(
        {"label", "labels", "y", "target", "targets"} & {*own} and "names" not in own
        for own in map(words, map(str, source))
    ):
        return _named_splits({str(key): value for key, value in source.items()}, layout)
    arrays = [Named((str(key),), _shape(value), value) for key, value in source.items()]
    trios = pair_up(arrays)
    taken = [array for own in trios.values() for trio in own for array in trio if array]
    for listed in class_names(arrays, taken)[:1]:
        if all(isinstance(name, str) for name in listed.source):
            layout.names, taken = list(listed.source), [*taken, listed]
    note_unused(arrays, taken, layout)
    return {split: [[array.source for array in trio if array] for trio in own] for split, own in trios.items()}


def _named_splits(source: dict[str, Any], layout: Layout) -> Mapping[str, list[Any]]:
    if "train" not in map(split_in, source):
        raise InputError(f"A dict of splits needs the key 'train', but this one has {first_few(source)}.")
    assigned = assign_splits(source)
    splits: dict[str, list[Any]] = defaultdict(list)
    for key, split in assigned.items():
        splits[split] += chain(*_splits(source[key], layout).values())
    if unused := [key for key in source if key not in assigned]:
        layout.notes.append(f"Left out the splits {first_few(unused)}. To train on one, join it to the training data.")
    return splits


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, list | tuple) and value:
        return len(value), *(value[0].size if isinstance(value[0], Image.Image) else _shape(value[0]))
    return tuple(getattr(value, "shape", ()))


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
    return value


def _value(value: Any) -> Any:
    return own.tolist() if isinstance(own := _plain(value), np.ndarray | np.generic) else own


def _are_arrays(source: Any) -> bool:
    """Tell (images, labels) and (images, labels, groups) from a list of two or three examples."""
    return isinstance(source, tuple | list) and len(source) in (2, 3) and not all(map(_is_example, source))


def _is_example(item: Any) -> bool:
    pair = isinstance(item, tuple | list) and len(item) > 1 and _is_picture(item[0]) and not _is_picture(item[1])
    return pair or isinstance(item, Mapping)


def _blocks(source: Any, layout: Layout, split: str, label: list[str]) -> Iterable[Block]:
    if _are_arrays(source):
        images, labels, groups = map(_plain, [*source, None][:3])
        if isinstance(images, np.ndarray):
            return array_blocks(images, labels, groups)
        labels = label_vector(list(map(_plain, labels))).tolist()
        check_counts(len(images), len(labels))
        groups = group_vector(groups, len(labels)) or [None] * len(labels)
        return in_blocks(map(Example, map(_picture, images), labels, groups), _BLOCK)
    if isinstance(source, np.ndarray | torch.Tensor) or not any(
        hasattr(source, a) for a in ("__getitem__", "__iter__")
    ):
        raise InputError(
            f"Cannot use a {type(source).__name__} as data. Pass a path, a name, an (images, labels) pair or a Dataset."
        )
    return chain(*[_dataset_blocks(piece, layout, split, label) for piece in pieces(source)])


def _dataset_blocks(piece: Piece, layout: Layout, split: str, label: list[str]) -> Iterable[Block]:
    items = piece.items()
    head = list(islice(items, 1))
    features = getattr(piece.dataset, "features", None)
    declared = (
        {name: own.names for name, own in features.items() if hasattr(own, "names")}
        if isinstance(features, Mapping)
        else {}
    )
    names, in_doubt = piece.class_names()
    if head and isinstance(head[0], Mapping):
        image = _image_key(head[0])
        head += islice(items, _BLOCK)
        columns = {
            key: [_value(row[key]) for row in head] for key in head[0] if key != image and not _is_picture(head[0][key])
        }
        roles = Roles.of(columns, declared)
        if split != "train" and not roles.label and not set(label) <= columns.keys():
            layout.notes.append(f"Left out the {split} split, whose rows lack {first_few(label)}.")
            return ()
        roles = roles.require_label(f"the {split} split")
        label[:] = label or roles.label
        if roles.split:
            roles.others[roles.split] = columns[roles.split]  # A dict gives splits in memory.
        layout.notes += roles.notes()
        names, in_doubt = (declared[roles.label[0]], False) if roles.label[0] in declared else (names, in_doubt)
        examples: Iterable[Example] = (_from_row(row, image, roles) for row in chain(head, items))
    else:
        examples = (_from_pair(item) for item in chain(head, items))
    examples = piece.placed(examples)
    if split == "train" and names and not layout.names:
        layout.names, layout.names_in_doubt = names, in_doubt
    if type(piece.dataset).__name__ == "EMNIST":
        layout.notes.append("torchvision's EMNIST gives its pictures transposed. Pass its files to read them upright.")
    return (
        block._replace(labels=by_name(list(block.labels), layout.names and names, layout.names))
        for block in in_blocks(examples, _BLOCK)
    )


def _from_pair(item: Any) -> Example:
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(f"Each example must be an (image, label) pair or a dict, not a {type(item).__name__}.")
    return Example(_picture(item[0]), _value(item[1]))


def _from_row(row: Mapping[str, Any], image: str, roles: Roles) -> Example:
    values = {key: _value(row[key]) for key in (*roles.label, roles.group) if key}
    return Example(_picture(row[image]), roles.label_in(values, "A row of the dataset"), values.get(roles.group or ""))


def _is_picture(value: Any) -> bool:
    return isinstance(value, Image.Image) or (isinstance(value, Mapping) and "bytes" in value) or len(_shape(value)) > 1


def _image_key(row: Mapping[str, Any]) -> str:
    images = [key for key in row if plain(key) in ("image", "img", "x", "pixel_values")]
    if not (images := images or [key for key, value in row.items() if _is_picture(value)]):
        raise InputError(f"None of the keys {first_few(row)} holds an image. Name that one image.")
    return images[0]


def _picture(image: Any) -> Any:
    if isinstance(image, Mapping):  # A Hugging Face image that has not been decoded.
        return Encoded(image.get("bytes") or image["path"], image.get("path") or "in the dataset")
    return image if isinstance(image, Image.Image) else np.array(_plain(image))

"""Data that is already in Python: arrays, tensors, torch datasets and Hugging Face datasets."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
lazy from sklearn.datasets import load_digits

from boildown.core.errors import InputError, first_few
from boildown.data.arrays import array_blocks, check_counts, group_vector, label_vector
from boildown.data.layout import SPLITS, Block, Encoded, Example, Layout, by_name, in_blocks
from boildown.data.options import NO_OPTIONS, ReadOptions
from boildown.data.readers.columns import Roles, plain
from boildown.data.readers.loaders import Piece, pieces
from boildown.data.readers.naming import assign_splits, split_in
from boildown.data.readers.pairing import Named, class_names, in_split, pair_up, record

_BLOCK = 16  # Few, as these pictures arrive decoded and may be huge.


def read_digits() -> Layout:
    digits = load_digits()
    return Layout("digits", {"train": array_blocks(digits.images / 16, digits.target)})


def read_memory(source: Any, options: ReadOptions = NO_OPTIONS) -> Layout:
    reader = _Reader(Layout("Python objects", {}), options)
    reader.add(source, "train")
    reader.layout.splits = {split: chain(*blocks) for split, blocks in reader.blocks.items()}
    return reader.layout


@dataclass
class _Reader:
    layout: Layout
    options: ReadOptions
    blocks: dict[str, list[Iterable[Block]]] = field(default_factory=lambda: defaultdict(list))
    label: list[str] = field(default_factory=list)  # The keys of the training rows that hold the class.

    def add(self, source: Any, split: str) -> None:
        if isinstance(source, Mapping):
            keyed = {str(key): value for key, value in source.items()}
            arrays = [Named((key,), _shape(value), value, self.options) for key, value in keyed.items()]
            if any(_are_labels(array) for array in arrays) or not any(map(split_in, keyed)):
                self._add_arrays(arrays, split)
            else:
                self._add_splits(keyed, split)
        elif _are_arrays(source):
            self.blocks[split].append(_array_blocks(*source))
        elif isinstance(source, np.ndarray | torch.Tensor) or not any(
            hasattr(source, method) for method in ("__getitem__", "__iter__")
        ):
            raise InputError(
                f"Cannot use a {type(source).__name__} as data. "
                "Pass a path, a name, an (images, labels) pair or a Dataset."
            )
        else:
            # A column of splits takes a pass for each.
            once = isinstance(source, Iterator) and self.options.split_column
            for piece in pieces(list(source) if once else source):
                self._add_piece(piece, split)

    def _add_splits(self, source: dict[str, Any], split: str) -> None:
        if "train" not in map(split_in, source):
            raise InputError(f"A dict of splits needs the key 'train', but this one has {first_few(source)}.")
        assigned = assign_splits(source)
        for key in sorted(assigned, key=lambda key: assigned[key] != "train"):
            self.add(source[key], assigned[key] if split == "train" else split)
        if unused := [key for key in source if key not in assigned]:
            self.layout.notes.append(
                f"Left out the splits {first_few(unused)}. To train on one, join it to the training data."
            )

    def _add_arrays(self, arrays: list[Named], split: str) -> None:
        by_split = pair_up(arrays, self.options)
        taken = [array for own in by_split.values() for paired in own for array in paired if array]
        for listed in class_names(arrays, taken)[:1]:
            if all(isinstance(name, str) for name in listed.source):
                self.layout.names, taken = list(listed.source), [*taken, listed]
        record(arrays, taken, self.layout)
        for named, own in by_split.items():
            for images, labels, groups, splits in own:
                for each in SPLITS if splits else (named if split == "train" else split,):
                    blocks = _array_blocks(images.source, labels.source, groups and groups.source)
                    self.blocks[each].append(in_split(blocks, splits.source, splits, each) if splits else blocks)

    def _add_piece(self, piece: Piece, split: str) -> None:
        layout, items = self.layout, piece.items()
        head = list(islice(items, 1))
        names, in_doubt = piece.class_names()
        examples: dict[str, Iterable[Example | None]]
        if head and isinstance(head[0], Mapping):
            head += islice(items, _BLOCK)
            image, declared = _image_key(head[0]), _declared(piece.dataset)
            if (roles := self._roles(head, image, declared, split)) is None:
                return
            if roles.label[0] in declared:
                names, in_doubt = declared[roles.label[0]], False
            passes: dict[str, Iterable[Any]] = {split: chain(head, items)}
            if roles.split:
                passes = {each: piece.items() for each in SPLITS}
            examples = {each: _from_rows(rows, image, roles, each, declared) for each, rows in passes.items()}
        else:
            examples = {split: map(_from_pair, chain(head, items))}
        if split == "train" and names and not layout.names:
            layout.names, layout.names_in_doubt, layout.some_rows_only = names, in_doubt, piece.rows is not None
        if type(piece.dataset).__name__ == "EMNIST":
            layout.notes.append(
                "torchvision's EMNIST gives its pictures transposed. Pass its files to read them upright."
            )
        for each, own in examples.items():
            self.blocks[each].append(
                block._replace(labels=by_name(list(block.labels), layout.names and names, layout.names))
                for block in in_blocks(piece.placed(own), _BLOCK)
            )

    def _roles(self, head: list[Any], image: str, declared: Collection[str], split: str) -> Roles | None:
        """None for the rows of a test split that have no labels."""
        keys = [key for key, value in head[0].items() if key != image and not _is_picture(value)]
        roles = Roles.of({key: [_value(row.get(key)) for row in head] for key in keys}, self.options, declared)
        if split != "train" and not roles.label and not set(self.label) <= set(keys):
            self.layout.notes.append(f"Left out the {split} split, whose rows lack {first_few(self.label)}.")
            return None
        roles = roles.require_label(f"the {split} split")
        self.label = self.label or roles.label
        if roles.split and not self.options.split_column:  # In Python, a dict gives the splits.
            roles = replace(roles, split=None, others={**roles.others, roles.split: ()})
        roles.record(self.layout)
        return roles


def _are_labels(array: Named) -> bool:
    return array.asked_as == "label" or Named(array.path, array.shape, None, NO_OPTIONS).role[0] == "label"


def _declared(dataset: Any) -> dict[str, list[str]]:
    """The names of each `ClassLabel` of a Hugging Face dataset."""
    features = getattr(dataset, "features", None)
    own = features.items() if isinstance(features, Mapping) else ()
    return {name: feature.names for name, feature in own if hasattr(feature, "names")}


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


def _array_blocks(images: Any, labels: Any, groups: Any = None) -> Iterable[Block]:
    if all(isinstance(each, Dataset | DataLoader) for each in (images, labels)):
        raise InputError(
            "This is a list of datasets, as random_split returns. Say which is which with a dict of splits: "
            "{'train': first, 'test': second}."
        )
    images, labels, groups = map(_plain, (images, labels, groups))
    if isinstance(images, np.ndarray):
        return array_blocks(images, labels, groups)
    labels = label_vector(list(map(_plain, labels))).tolist()
    check_counts(len(images), len(labels))
    groups = group_vector(groups, len(labels)) or [None] * len(labels)
    return in_blocks(map(Example, map(_picture, images), labels, groups, strict=False), _BLOCK)


def _from_pair(item: Any) -> Example:
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(f"Each example must be an (image, label) pair or a dict, not a {type(item).__name__}.")
    return Example(_picture(item[0]), _value(item[1]))


def _from_rows(
    rows: Iterable[Mapping[str, Any]], image: str, roles: Roles, split: str, declared: dict[str, list[str]]
) -> Iterator[Example | None]:
    """None stands for a row that its column puts in another split."""
    for turn, row in enumerate(rows):
        values = {key: _value(row.get(key)) for key in (*roles.label, roles.split) if key}
        where = f"Row {turn} of the dataset"
        if roles.split_of(values, where, declared.get(roles.split or "")) in (split, None):
            yield Example(_picture(row[image]), roles.label_in(values, where), _value(roles.group_in(row)))
        else:
            yield None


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

"""Which of some named arrays are images, and which are their labels and groups."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.arrays import check_counts, label_vector
from boildown.data.layout import Block, Layout, Unfit
from boildown.data.options import ReadOptions
from boildown.data.readers.columns import split_in_cell
from boildown.data.readers.naming import assign_splits, split_in, words

# Each in order of preference: our export has both `labels` and `targets`.
_ROLES = {
    "names": ("names",),
    "group": ("group", "groups"),
    "label": ("labels", "label", "y", "target", "targets", "classes", "class"),
    "images": ("images", "image", "imgs", "img", "x", "data", "pixels"),
}
_NAME_LISTS = ("class_names", "classes", "label_names", "target_names")
_POSITIONS = {"arr_0": "images", "arr_1": "labels"}
_NO_SUBJECT = {word for own in _ROLES.values() for word in own} | {"arr", "idx", "ubyte", "gz", "npy", "npz"}


@dataclass(frozen=True, eq=False)
class Named:
    path: tuple[str, ...]  # Its folders, file and key, as far as it has them.
    shape: tuple[int, ...]
    source: Any
    options: ReadOptions

    def __repr__(self) -> str:
        return repr("/".join(self.path))

    @property
    def name(self) -> str:
        return re.sub(r"\.np[yz]$", "", self.path[-1])

    @cached_property
    def asked_as(self) -> str | None:
        """The role of the option that names this array, or names it but for its split, as in `site_train`."""
        bare = [word for word in words(self.name) if not split_in(word)]
        return next(
            (role for role, name in self.options.columns.items() if words(name) in (words(self.name), bare)), None
        )

    @cached_property
    def role(self) -> tuple[str, int]:
        """What its own name calls it, and how plainly. A file may also go by its folder, as in labels/train.npy."""
        if self.asked_as:
            return self.asked_as, 0
        own = words(_POSITIONS.get(self.path[-1], self.path[-1]))
        folder = words(self.path[-2]) if len(self.path) > 1 and "." in self.path[-1] else []
        for said in (own, folder):
            for role, names in _ROLES.items():
                rank = next((rank for rank, name in enumerate(names) if name in said), None)
                if rank is not None and (role != "images" or len(self.shape) > 1):
                    return "" if role in self.options.columns else role, rank
        return "images" if len(self.shape) > 2 else "", len(_NO_SUBJECT)

    @cached_property
    def title(self) -> str:
        """The path without what it says of the role, which an array shares with its partners."""
        parts = []
        for part in self.path[:-1] if self.asked_as else self.path:
            own = words(part)
            kept = zip(["", *own], own, strict=False)
            parts.append(
                " ".join(word for last, word in kept if word not in _NO_SUBJECT and last not in ("idx", "arr"))
            )
        if self.asked_as and self.asked_as != "split":
            parts.append(" ".join(filter(split_in, words(self.name))))
        return "/".join(dict.fromkeys(filter(None, parts)))

    @cached_property
    def topic(self) -> frozenset[str]:
        return frozenset(word for word in words(self.title) if not split_in(word))


class Paired(NamedTuple):
    images: Named
    labels: Named
    groups: Named | None
    splits: Named | None


def pair_up(arrays: list[Named], options: ReadOptions) -> dict[str, list[Paired]]:
    """The images that have labels, by the split that their names give."""
    by_role: dict[tuple[str, str | None], list[Named]] = defaultdict(list)
    for array in sorted(arrays, key=lambda array: array.role[1]):
        if array.shape:
            by_role[array.role[0], split_in(array.title)].append(array)
    paired: dict[str, Paired] = {}
    lonely = set()
    for (role, split), own in list(by_role.items()):
        for images in own if role == "images" else ():
            labels, groups, splits = (_partner(images, by_role[each, split]) for each in ("label", "group", "split"))
            if splits:
                check_counts(images.shape[0], math.prod(splits.shape), "split")
            if labels:
                paired.setdefault(images.title, Paired(images, labels, groups, splits))
            else:
                lonely.add(split)
    if not paired or "train" in lonely - set(map(split_in, paired)):
        advice = "Name them images and labels, or x_train and y_train, or name the labels with --label-column."
        if options.label_column:
            advice = f"--label-column names {options.label_column!r}, which must be one of them."
        raise Unfit(f"Found no images with labels among the arrays {first_few(arrays, 8)}. {advice}")
    by_split = defaultdict(list)
    for title, split in assign_splits(paired).items():
        by_split[split].append(paired[title])
    return by_split


def _partner(images: Named, arrays: list[Named]) -> Named | None:
    """The array with the same title, or else the one as long whose title says more or less."""
    same = next((array for array in arrays if array.topic == images.topic), None)
    if same and (same.shape[0] == images.shape[0] or "classes" not in words(same.path[-1])):
        return same
    near = [
        array
        for array in arrays
        if array.shape[0] == images.shape[0] and (array.topic < images.topic or array.topic > images.topic)
    ]
    if len(near) > 1:
        raise InputError(f"Any of {first_few(near)} could go with {images}. Name one with --{near[0].role[0]}-column.")
    return near[0] if near else None


def class_names(arrays: list[Named], taken: list[Named]) -> list[Named]:
    """The arrays that may list the classes. They do not describe labels that are called something else."""
    asked = {word for array in taken if array.asked_as == "label" for word in words(array.name) if not split_in(word)}
    if asked.difference(_ROLES["label"]):
        return []
    return [array for array in arrays if array.name in _NAME_LISTS and array not in taken]


def record(arrays: list[Named], taken: list[Named], layout: Layout) -> None:
    """Tell `layout` which arrays are used, and name the rest."""
    layout.roles.update(array.role[0] for array in taken)
    layout.columns += [array.name for array in arrays]
    if unused := [array.path[-1] for array in arrays if array not in taken]:
        layout.notes.append(f"Did not use the arrays {first_few(dict.fromkeys(unused), 8)}.")


def in_split(blocks: Iterable[Block], splits: Any, array: Named, split: str) -> Iterator[Block]:
    """The rows of `blocks` that the vector `splits` puts in `split`."""
    values = np.asarray(splits).reshape(-1).astype(str).tolist()
    wanted = np.array([split_in_cell(value, array.name, f"Row {i}") == split for i, value in enumerate(values)])
    start = 0
    for images, labels, groups, *_ in blocks if wanted.any() else ():
        keep = np.flatnonzero(wanted[start : start + len(images)]).tolist()
        chosen = images[keep] if isinstance(images, np.ndarray) else [images[i] for i in keep]
        own_groups = None if groups is None else [groups[i] for i in keep]
        yield Block(chosen, label_vector(labels)[keep], own_groups, [start + i for i in keep])
        start += len(images)

"""Which of some named arrays are images, and which are their labels and groups."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from boildown.core.errors import InputError, first_few
from boildown.data.layout import Layout, Unfit
from boildown.data.readers.naming import assign_splits, split_in, words

# Each in order of preference: our export has both `labels` and `targets`.
_ROLES = {
    "names": ("names",),
    "groups": ("group", "groups"),
    "labels": ("labels", "label", "y", "target", "targets", "classes", "class"),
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

    def __repr__(self) -> str:
        return repr("/".join(self.path))

    @cached_property
    def role(self) -> tuple[str, int]:
        """What its own name calls it, and how plainly. A file may also go by its folder, as in labels/train.npy."""
        own = words(_POSITIONS.get(self.path[-1], self.path[-1]))
        folder = words(self.path[-2]) if len(self.path) > 1 and "." in self.path[-1] else []
        for said in (own, folder):
            for role, names in _ROLES.items():
                rank = next((rank for rank, name in enumerate(names) if name in said), None)
                if rank is not None and (role != "images" or len(self.shape) > 1):
                    return role, rank
        return "images" if len(self.shape) > 2 else "", len(_NO_SUBJECT)

    @cached_property
    def title(self) -> str:
        """The path without what it says of the role, which an array shares with its partners."""
        parts = []
        for part in self.path:
            own = words(part)
            kept = zip(["", *own], own, strict=False)
            parts.append(
                " ".join(word for last, word in kept if word not in _NO_SUBJECT and last not in ("idx", "arr"))
            )
        return "/".join(dict.fromkeys(filter(None, parts)))

    @cached_property
    def topic(self) -> frozenset[str]:
        return frozenset(word for word in words(self.title) if not split_in(word))


class Trio(NamedTuple):
    images: Named
    labels: Named
    groups: Named | None


def pair_up(arrays: list[Named]) -> dict[str, list[Trio]]:
    by_role: dict[tuple[str, str | None], list[Named]] = defaultdict(list)
    for array in sorted(arrays, key=lambda array: array.role[1]):
        if array.shape:
            by_role[array.role[0], split_in(array.title)].append(array)
    trios: dict[str, Trio] = {}
    lonely = set()
    for (role, split), own in list(by_role.items()):
        labels, groups = _Partners(by_role["labels", split]), _Partners(by_role["groups", split])
        for images in own if role == "images" else ():
            if found := labels.of(images):
                trios.setdefault(images.title, Trio(images, found, groups.of(images)))
            else:
                lonely.add(split)
    if not trios or "train" in lonely - set(map(split_in, trios)):
        raise Unfit(
            f"Found no images with labels among the arrays {first_few(arrays, 8)}. Give them together, named images "
            "and labels, x_train and y_train, or train_images and train_labels."
        )
    splits = defaultdict(list)
    for title, split in assign_splits(trios).items():
        splits[split].append(trios[title])
    return splits


class _Partners:
    def __init__(self, arrays: list[Named]) -> None:
        self.arrays, self.by_topic = arrays, {array.topic: array for array in reversed(arrays)}

    def of(self, images: Named) -> Named | None:
        """The array with the same title, or else the one as long whose title says more or less."""
        same = self.by_topic.get(images.topic)
        if same and (same.shape[0] == images.shape[0] or "classes" not in words(same.path[-1])):
            return same
        near = [
            array
            for array in self.arrays
            if array.shape[0] == images.shape[0] and (array.topic < images.topic or array.topic > images.topic)
        ]
        near = [array for array in near if "fine" in array.topic] or near
        if len(near) > 1:
            raise InputError(f"Any of {first_few(near)} could go with {images}. Name the right one {near[0].role[0]}.")
        return near[0] if near else None


def class_names(arrays: list[Named], taken: list[Named]) -> list[Named]:
    """The arrays that may list the classes."""
    return [array for array in arrays if array.path[-1].removesuffix(".npy") in _NAME_LISTS and array not in taken]


def note_unused(arrays: list[Named], taken: list[Named], layout: Layout) -> None:
    if unused := [array.path[-1] for array in arrays if array not in taken]:
        layout.notes.append(f"Did not use the arrays {first_few(dict.fromkeys(unused), 8)}.")

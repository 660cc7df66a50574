"""Turn the labels and groups of a layout's blocks into numbers, and drop the images that are not to be read."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from boildown.core.errors import InputError
from boildown.data.arrays import label_value, label_vector
from boildown.data.classes import spelling_key
from boildown.data.layout import Block, Layout
from boildown.data.limits import MAX_CLASSES

_UNLABELLED, _UNWANTED = -1, -2


class Numbered(NamedTuple):
    images: np.ndarray | Sequence[Any]
    columns: np.ndarray  # [4, n]: the label, the group or -1, the index in the source, and the first of equal rows.


class Numbering:
    """Numbers go by order of appearance, across all splits. Only the `wanted` classes are kept, if any are given."""

    def __init__(self, layout: Layout, wanted: Sequence[str] | None) -> None:
        self.layout, self.wanted = layout, wanted and set(map(spelling_key, wanted))
        self.labels: dict[int | str, int] = {}
        self.groups: dict[str, int] = {}
        self.unwanted: Counter[str] = Counter()  # The images of each class that was left out.

    def blocks(self, blocks: Iterable[Block], split: str) -> Iterator[Numbered]:
        unlabelled = seen = 0
        firsts: dict[Hashable, int] = {}
        for images, labels, groups, rows, identities in blocks:
            raw = label_vector(labels).tolist() if not isinstance(labels, list) or _nested(labels) else labels
            numbers = {label: self._label(label, count) for label, count in Counter(raw).items()}
            turns = range(seen, seen + len(raw))
            seen += len(raw)
            columns = np.array(
                [
                    [numbers[label] for label in raw],
                    [-1] * len(raw) if groups is None else list(map(self._group, groups)),
                    turns if rows is None else rows,
                    turns if identities is None else list(map(firsts.setdefault, identities, turns, strict=False)),
                ],
                np.int64,
            )
            unlabelled += int((columns[0] == _UNLABELLED).sum())
            keep = np.flatnonzero(columns[0] >= 0)
            if len(keep) < len(raw):
                images = images[keep] if isinstance(images, np.ndarray) else [images[i] for i in keep.tolist()]
            if len(keep):
                yield Numbered(images, columns[:, keep])
        if unlabelled:
            self.layout.skipped["images without a label"] += unlabelled
            self.layout.notes.append(f"Left out images of the {split} split that have no label: {unlabelled:,}.")

    def wants(self, name: str) -> bool:
        return not self.wanted or spelling_key(name) in self.wanted

    def _label(self, label: Any, count: int) -> int:
        value, names = label_value(label), self.layout.names or ()
        if value is None or (value == -1 and names) or (isinstance(value, str) and not value.strip()):
            return _UNLABELLED
        name = str(label_value(names[value]) if isinstance(value, int) and 0 <= value < len(names) else value)
        if not self.wants(name):
            self.unwanted[name] += count
            return _UNWANTED
        if (number := self.labels.setdefault(value, len(self.labels))) >= MAX_CLASSES:
            raise InputError(
                f"Found more than the limit of {MAX_CLASSES:,} classes. Check that the labels are classes."
            )
        return number

    def _group(self, group: Any) -> int:
        """A table may write one number as 7 or 7.0. Blank, NaN and -1 mean no group."""
        name = "" if group is None else (group.decode(errors="replace") if isinstance(group, bytes) else str(group))
        name = name.strip().removesuffix(".0")
        return -1 if name in ("", "nan", "-1") else self.groups.setdefault(name, len(self.groups))


def _nested(labels: list[Any]) -> bool:
    return any(isinstance(label, list | tuple | np.ndarray) for label in labels)

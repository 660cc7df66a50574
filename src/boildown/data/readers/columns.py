"""Which columns of a table hold the class, the group and the split, whatever the table's format."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from boildown.core.errors import InputError, first_few
from boildown.data.readers.naming import split_in, split_named, words

Columns = Mapping[str, Sequence[Any]]  # Each column's values, in all rows or the first of them.

_LABELS = ("label", "labels", "fine_label", "class", "class_name", "category", "target", "y", "emotion")
_LIKELY = re.compile(r"(class|label|category)_?(id|idx|index|name|number)|classes|diagnosis|dx|species|breed|cls")
_SPLITS = ("split", "usage")
_ROW_NUMBER = re.compile(r"|id|idx|index|unnamed_\d+|index_level_\d+")
_PERSON = re.compile(r"(patient|subject|lesion|person|video|clip|study)(_?id)?")
_MARKS = {"": 0.0, "none": 0.0, "false": 0.0, "true": 1.0}
_ADD_LABEL = "Add a column named label that holds each image's one class."


def plain(name: str) -> str:
    return "_".join(words(name))


def is_row_number(column: str) -> bool:
    return bool(_ROW_NUMBER.fullmatch(plain(column)))


def sounds_like_label(column: str) -> bool:
    return plain(column) in _LABELS or bool(_LIKELY.fullmatch(plain(column)))


def agree(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two columns sort the rows into the same classes."""
    left, right = list(map(str, first)), list(map(str, second))
    return len(set(left)) == len(set(right)) == len(set(zip(left, right, strict=True)))


def repeats(values: Sequence[Any]) -> bool:
    """Whether values recur as classes do."""
    return 1 < len(set(map(str, values))) <= len(values) / 2


@dataclass
class Roles:
    label: list[str]  # One column, or one for each class. None, in a table without labels.
    group: str | None
    split: str | None
    others: dict[str, Sequence[Any]]  # Every column but those of images, groups and splits.

    @staticmethod
    def of(columns: Columns, declared: Collection[str] = ()) -> "Roles":
        """`columns` leaves out the images. `declared` are those that the format itself types as classes."""
        split = next((name for name, values in columns.items() if _holds_splits(name, values)), None)
        others = {name: values for name, values in columns.items() if name != split and not is_row_number(name)}
        group = next((name for name in others if plain(name) in ("group", "groups")), None)
        others.pop(group or "", None)
        return Roles(_evident_label(others, [name for name in declared if name in others]), group, split, others)

    def require_label(self, where: str) -> "Roles":
        """With no evident label, take the only column that could be one. Never guess between several."""
        if self.label:
            return self
        if len(self.others) == 1:
            [(name, values)] = self.others.items()
            if len(values) < 20 or len(set(map(str, values))) < len(values):
                return Roles([name], self.group, self.split, self.others)
            raise InputError(f"The column {name!r} of {where} differs in every row, so it is no class. {_ADD_LABEL}")
        if not self.others:
            raise InputError(f"{where} has no column of classes. {_ADD_LABEL}")
        # Renaming one of several columns of marks or scores would make a two-class problem of the table.
        advice = _ADD_LABEL if len(_mostly(self.others, _is_share)) > 1 else "Name that column label in the header."
        raise InputError(
            f"Cannot tell which column of {where} holds the class: it could be {first_few(self.others, 8)}. {advice}"
        )

    def label_in(self, row: Mapping[str, Any], where: str) -> Any:
        if len(self.label) == 1:
            return row[self.label[0]]
        marked = [name for name in self.label if _number(row[name]) != 0]
        if odd := [row[name] for name in marked if _number(row[name]) != 1]:
            raise InputError(f"{where} has {odd[0]!r} in place of 0 or 1. Correct or remove it.")
        if len(marked) != 1:
            raise InputError(f"{where} marks {first_few(marked) or 'no class'}, but each image needs one. {_ADD_LABEL}")
        return self.class_of(marked[0])

    def class_of(self, column: str) -> str:
        """pandas puts `label_` before each class that it makes a column of."""
        prefix, _, rest = column.partition("_")
        shared = sounds_like_label(prefix) and all(name.startswith(f"{prefix}_") for name in self.label)
        return rest if shared else column

    def split_of(self, row: Mapping[str, Any], where: str) -> str | None:
        if self.split is None:
            return None
        if split := split_in(str(row[self.split])):
            return split
        raise InputError(f"{where} has no split named train, val or test. Name one in its column {self.split!r}.")

    def notes(self) -> list[str]:
        if not (unused := [name for name in self.others if name not in self.label]):
            return []
        source = f"Read the class from {first_few(self.label, 3)}, and did" if self.label else "Did"
        return [f"{source} not use the column{'s' * (len(unused) > 1)} {first_few(unused, 8)}.", *self.hints()]

    def hints(self) -> list[str]:
        people = [name for name in self.others if name not in self.label and _PERSON.fullmatch(plain(name))]
        hint = "To keep the images of each {!r} on one side of the hold-out, name that column group."
        return [] if self.group else list(map(hint.format, people[:1]))


def _holds_splits(name: str, values: Sequence[Any]) -> bool:
    if plain(name) in _SPLITS:
        return True
    distinct = set(map(str, values))
    if sounds_like_label(name) or len(distinct) > 8 or not all(map(split_named, distinct)):
        return False
    return plain(name) in ("set", "subset", "data_set") or {"train"} < set(map(split_named, distinct))


def _number(value: Any) -> float | None:
    return _parsed(str(value))


@lru_cache(256)
def _parsed(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return _MARKS.get(text.lower())


def _is_share(value: Any) -> bool:
    return (number := _number(value)) is not None and 0 <= number <= 1


def _mostly(columns: Columns, test: Callable[[Any], bool]) -> list[str]:
    """The columns that pass but for a few cells, which are then errors in their rows."""
    return [
        name
        for name, values in columns.items()
        if sum(count for value, count in Counter(map(str, values)).items() if test(value)) >= 0.9 * len(values)
    ]


def _evident_label(columns: Columns, declared: list[str]) -> list[str]:
    by_name = {plain(name): name for name in columns}
    if "x" in by_name:  # Then y is a coordinate.
        by_name.pop("y", None)
    named = [by_name[name] for name in _LABELS if name in by_name]
    likely = [name for name in columns if _LIKELY.fullmatch(plain(name))]
    flags = _mostly(columns, lambda value: _number(value) in (0, 1))
    marks = [row.count(1) for row in zip(*(map(_number, columns[name]) for name in flags), strict=True)]
    one_hot = len(flags) > 1 and 2 * marks.count(1) > len(marks)
    if named and not (len(flags) > 2 and named[0] in flags and set(marks) == {1}):  # A class may be called y.
        if named[0] in declared:
            return named[:1]
        # A declared column has the names and their order, if it says the same.
        same = [name for name in declared if len(set(columns[name])) > 1 and agree(columns[name], columns[named[0]])]
        if same or not declared or plain(named[0]) in ("label", "labels"):
            return (same or named)[:1]
        return [name for name in named if name in declared][:1]
    if declared:
        return declared if len(declared) == 1 else [name for name in likely if name in declared][:1]
    if likely and not set(likely) <= set(flags if one_hot else ()):
        return likely[:1] if all(agree(columns[likely[0]], columns[name]) for name in likely) else []
    rivals = [name for name in columns if name not in flags and repeats(columns[name])]
    return flags if one_hot and not rivals else []

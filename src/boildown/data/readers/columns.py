"""Which columns of a table hold the class, the group and the split, whatever the table's format."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from boildown.core.errors import InputError, first_few
from boildown.data.layout import Layout, by_name
from boildown.data.options import ReadOptions
from boildown.data.readers.naming import split_in, split_named, words

Columns = Mapping[str, Sequence[Any]]  # Each column's values, in all rows or the first of them.

_LABELS = ("label", "labels", "fine_label")
_LIKELY = re.compile(
    r"(class|label|category)(_?(id|idx|index|name|number))?|classes|cls|target|y|emotion|diagnosis|dx|species|breed"
)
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


def asked_for(columns: Iterable[str], options: ReadOptions) -> dict[str, str]:
    """The column that each option names, by role: the one of that name, or else the only one with its words."""
    names, found = list(columns), {}
    for role, wanted in options.columns.items():
        alike = [wanted] if wanted in names else [name for name in names if plain(name) == plain(wanted)]
        if len(alike) == 1:
            found[role] = alike[0]
    return found


@dataclass(frozen=True)
class Roles:
    label: list[str]  # One column, or one for each class. None, in a table without labels.
    group: str | None
    split: str | None
    others: dict[str, Sequence[Any]]  # Every column but those of images, groups and splits.
    options: ReadOptions

    @staticmethod
    def of(columns: Columns, options: ReadOptions, declared: Collection[str] = ()) -> Roles:
        """`columns` leaves out the images. `declared` are those that the format itself types as classes.

        Where an option names a column, no other can stand in for it.
        """
        found = asked_for(columns, options)
        free = {name: own for name, own in columns.items() if name not in found.values() and not is_row_number(name)}
        split, group = found.get("split"), found.get("group")
        if options.split_column is None:
            split = next((name for name, values in free.items() if _holds_splits(name, values)), None)
        if options.group_column is None:
            group = next((name for name in free if plain(name) in ("group", "groups")), None)
        others = {name: values for name, values in free.items() if name not in (split, group)}
        if "label" in found:
            return Roles([found["label"]], group, split, {found["label"]: columns[found["label"]]} | others, options)
        return Roles([] if options.label_column else _evident_label(others, declared), group, split, others, options)

    def require_label(self, where: str) -> Roles:
        """With no evident label, take the only column that could be one. Never guess between several."""
        if self.label:
            return self
        if not self.others:
            raise InputError(f"There is no column of classes in {where}. {_ADD_LABEL}")
        if wanted := self.options.label_column:
            raise InputError(
                f"--label-column names {wanted!r}, but {where} has no such column. "
                f"Name one of {first_few(self.others, 12)}."
            )
        if len(self.others) > 1:
            # Naming one of several columns of marks would make a two-class problem of the table.
            advice = _ADD_LABEL if len(_flags(self.others)) == len(self.others) else "Name it with --label-column."
            choices = first_few(self.others, 12)
            raise InputError(f"Cannot tell which column of {where} holds the class: it could be {choices}. {advice}")
        [(name, values)] = self.others.items()
        if len(values) >= 20 and len(set(map(str, values))) == len(values):
            raise InputError(f"The column {name!r} of {where} differs in every row, so it is no class. {_ADD_LABEL}")
        return replace(self, label=[name])

    def label_in(self, row: Mapping[str, Any], where: str) -> Any:
        if len(self.label) == 1:
            return row[self.label[0]]
        marked = [name for name in self.label if _number(str(row[name])) != 0]
        if odd := [row[name] for name in marked if _number(str(row[name])) != 1]:
            raise InputError(f"{where} has {odd[0]!r} in place of 0 or 1. Correct or remove it.")
        if len(marked) != 1:
            raise InputError(f"{where} marks {first_few(marked) or 'no class'}, but each image needs one. {_ADD_LABEL}")
        return self._class_of(marked[0])

    def group_in(self, row: Mapping[str, Any]) -> Any:
        """Rows that are dicts may have the key even if the first ones lack it."""
        column = self.group or self.options.group_column or "group"
        return None if column in (*self.label, self.split) else row.get(column)

    def one_hot_classes(self) -> list[str] | None:
        return list(map(self._class_of, self.label)) if len(self.label) > 1 else None

    def _class_of(self, column: str) -> str:
        """pandas puts `label_` before each class that it makes a column of."""
        prefix, _, rest = column.partition("_")
        shared = sounds_like_label(prefix) and all(name.startswith(f"{prefix}_") for name in self.label)
        return rest if shared else column

    def split_of(self, row: Mapping[str, Any], where: str, names: Sequence[str] | None = None) -> str | None:
        """`names` says what numbers mean, in a column that the format types as classes."""
        if self.split is None:
            return None
        return split_in_cell(by_name([row.get(self.split)], names, None)[0], self.split, where)

    def record(self, layout: Layout) -> None:
        """Tell `layout` which columns are used, and name the rest."""
        given = {"label": self.label, "group": self.group, "split": self.split}
        layout.roles.update(role for role, column in given.items() if column)
        layout.columns += [*self.others, *filter(None, (self.group, self.split))]
        if unused := [name for name in self.others if name not in self.label]:
            source = f"Read the class from {first_few(self.label, 3)}, and did" if self.label else "Did"
            layout.notes.append(f"{source} not use the column{'s' if unused[1:] else ''} {first_few(unused, 8)}.")
        layout.notes += self.hints()

    def hints(self) -> list[str]:
        people = [name for name in self.others if name not in self.label and _PERSON.fullmatch(plain(name))]
        hint = "To keep the images of each {!r} on one side of the hold-out, name it with --group-column."
        return [] if self.group or self.options.for_test else list(map(hint.format, people[:1]))


def split_in_cell(value: Any, column: str, where: str) -> str:
    if split := split_in(str(value)):
        return split
    raise InputError(f"{where} has {value!r} in its column {column!r}, which gives splits. Write train, val or test.")


def _holds_splits(name: str, values: Sequence[Any]) -> bool:
    """A stray value among splits' names is an error in its row, or else test images would be trained on."""
    if plain(name) in ("split", "usage"):
        return True
    splits = set(map(split_named, set(map(str, values))))
    return not sounds_like_label(name) and "train" in splits and (None not in splits or len(splits) > 2)


@lru_cache(256)
def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return _MARKS.get(text.lower())


def _flags(columns: Columns) -> list[str]:
    """The columns of 0 and 1, but for a few cells, which are then errors in their rows."""
    return [
        name
        for name, values in columns.items()
        if sum(n for text, n in Counter(map(str, values)).items() if _number(text) in (0, 1)) >= 0.9 * len(values)
    ]


def _evident_label(columns: Columns, declared: Collection[str]) -> list[str]:
    flags = _flags(columns)
    marks = [row.count(1) for row in zip(*(map(_number, map(str, columns[name])) for name in flags), strict=True)]
    coordinate = "y" if "x" in map(plain, columns) else None
    likely = [name for name in columns if name in declared or (sounds_like_label(name) and plain(name) != coordinate)]
    if len(flags) > 2 and set(marks) == {1} and set(likely) <= set(flags):  # A class may be called target.
        likely = []
    if named := [name for name in likely if plain(name) in _LABELS]:
        return named[:1]
    if likely:
        return likely if len(likely) == 1 else []
    one_hot = len(flags) > 1 and 2 * marks.count(1) > len(marks)
    return flags if one_hot and not any(repeats(columns[name]) for name in columns if name not in flags) else []

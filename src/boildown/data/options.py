"""What the user says about a source, beyond where it is. Needs no torch."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from boildown.core.errors import InputError

ClassesOption = str | Sequence[str | int] | None


@dataclass(frozen=True)
class ReadOptions:
    label_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    classes: tuple[str, ...] | None = None  # The classes to read, in this order.
    crop: bool = False  # Cut another aspect ratio from the centre, as the sets of formats 1 and 2 were read.
    for_test: bool = False  # Test data need not have the columns.

    @property
    def columns(self) -> dict[str, str]:
        """The columns that were named, by role."""
        named = {"label": self.label_column, "group": self.group_column, "split": self.split_column}
        return {role: name for role, name in named.items() if name is not None}


NO_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class Described:
    """A source with its options. It can go wherever a source can."""

    source: Any
    options: ReadOptions


def parse_classes(classes: ClassesOption) -> tuple[str, ...] | None:
    """Read a list of names, or one text with commas between them."""
    if classes is None:
        return None
    names = [str(name) for name in ([classes] if isinstance(classes, str) else classes)]
    if len(names) == 1:
        names = [name.strip() for name in names[0].split(",")]
    if not names or not all(name.strip() for name in names):
        raise InputError("--classes has a blank in place of a name. List the classes, as in --classes cat,dog.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"--classes names {twice[0]!r} twice. Name each class once.")
    return tuple(unicodedata.normalize("NFC", name) for name in names)


def described(
    data: Any,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    classes: ClassesOption = None,
) -> Any:
    """`data` with these options, or as it is if there are none."""
    options = ReadOptions(label_column, group_column, split_column, parse_classes(classes))
    for role, name in options.columns.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"--{role}-column must be the name of a column, not {name!r}.")
    if len(set(options.columns.values())) < len(options.columns):
        raise InputError("--label-column, --group-column and --split-column must name different columns.")
    return data if options == NO_OPTIONS else Described(data, options)


def undescribed(data: Any) -> tuple[Any, ReadOptions]:
    return (data.source, data.options) if isinstance(data, Described) else (data, NO_OPTIONS)


def cropped(data: Any) -> Described:
    source, options = undescribed(data)
    return Described(source, replace(options, crop=True))

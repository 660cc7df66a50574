"""Which column of a table holds the labels."""

from collections.abc import Sequence

from boildown.core.errors import InputError, first_few
from boildown.data.layout import LABEL_NAMES, words


def plain(name: str) -> str:
    return "_".join(words(name))


def named_label(columns: Sequence[str]) -> str | None:
    """The column whose name says that it holds labels."""
    by_name = {plain(column): column for column in columns}
    return next((by_name[name] for name in LABEL_NAMES if name in by_name), None)


def label_column(candidates: Sequence[str], where: str) -> str:
    """Choose by name, or take the only candidate. Never guess between several."""
    if found := named_label(candidates):
        return found
    if len(candidates) == 1:
        return candidates[0]
    options = f"it could be {first_few(candidates, 8)}" if candidates else "it has no column that could"
    raise InputError(f"Cannot tell which column of {where} holds the class: {options}. Name that column label.")

"""Tables that name image files, and give them classes, splits or groups."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from boildown.core.errors import InputError, first_few
from boildown.data.listing import name_of, without_suffix
from boildown.data.readers.columns import Roles, agree, asked_for, plain, repeats, sounds_like_label
from boildown.data.readers.finder import Finder
from boildown.data.readers.images import has_image_suffix
from boildown.data.readers.naming import split_in, words
from boildown.data.readers.sheets import FEWEST_PIXELS, NUMBER, Row, Sheet, class_in, is_packed, named_columns

_FILE_WORDS = {"id", "file", "filename", "filepath", "fname", "path", "image", "img", "name", "photo"}
_LABEL_WORDS = {"label", "labels", "classes", "metadata", "annotations"}
_PEEK = 20  # Rows


def is_guesswork(file: str) -> bool:
    return bool({"submission", "prediction", "predictions", "preds"} & set(words(name_of(file))))


def claims_labels(file: str) -> bool:
    """Whether a table's own name says that it is the dataset's."""
    return bool(split_in(name_of(file)) or _LABEL_WORDS & set(words(name_of(file))))


@dataclass(eq=False)
class Table:
    name: str
    finder: Finder
    lines: list[int]
    images: list[str]  # As the table writes them.
    columns: dict[str, list[str]]  # The others.
    roles: Roles

    @staticmethod
    def of(file: str, finder: Finder) -> Table | None:
        """Read a table, if one of its columns names images."""
        sheet = Sheet(Path(finder.listing.path(file)), file)
        head = [cells for _, cells in islice(sheet.rows(), _PEEK + 1)]
        options = finder.listing.options
        if (at := _file_column(head, file, finder)) is None:
            return None
        has_header = not (has_image_suffix(head[0][at]) or finder.find(head[0][at], file))
        header = named_columns(head[0], has_header)
        # Joined files repeat their header.
        rows: list[Row] = [row for row in sheet.rows() if not (has_header and row[1] == head[0])]
        columns = {name: [cells[i] for _, cells in rows] for i, name in enumerate(header)}
        images, asked = columns.pop(header[at]), asked_for(columns, options)
        # Only a test table may leave its labels blank.
        needed = [name for name in columns if sounds_like_label(name) or name == asked.get("label")]
        columns = {
            name: cells
            for name, cells in columns.items()
            if (any(cells) or (name in needed and split_in(file) != "test"))
            and (name in asked.values() or not _names_images(cells))
        }
        return Table(file, finder, [line for line, _ in rows], images, columns, Roles.of(columns, options))

    @cached_property
    def split(self) -> str | None:
        return split_in(without_suffix(name_of(self.name)))

    @property
    def for_testing(self) -> bool:
        return self.split in ("val", "test")

    @property
    def outranks_folders(self) -> bool:
        return bool(self.roles.label and (self.roles.options.label_column or claims_labels(self.name)))

    @cached_property
    def found(self) -> list[list[str]]:
        """The files that each row could mean."""
        return [self.finder.find(name, self.name) for name in self.images]

    def files(self) -> set[str]:
        return {files[0] for files in self.found if len(files) == 1}

    def give_way(self, places: Mapping[str, tuple[str, str]]) -> bool:
        """If most rows lie in class folders, leave the classes to those, and refuse a column that says otherwise."""
        classes = {i: places[own[0]][1] for i, own in enumerate(self.found) if len(own) == 1 and own[0] in places}
        if 2 * len(classes) <= len(self.images):
            return False
        roles, theirs = self.roles, list(classes.values())
        others = {name: own for name, own in roles.others.items() if not agree([own[i] for i in classes], theirs)}
        only_purpose = not (roles.group or roles.split) and [*map(repeats, others.values())] == [True]
        rivals = roles.label or only_purpose or any(map(sounds_like_label, others))
        if rivals and len(others) == len(roles.others) and not roles.options.label_column:
            raise InputError(
                f"The folders give the classes {first_few(sorted(set(theirs)))}, but {self.name} sorts the same images "
                f"by {first_few(roles.label or others)}. To use the table, name its column of classes with "
                "--label-column. To use the folders, move the table away."
            )
        self.roles = replace(roles, label=[], others=others)
        return True

    def rows(self) -> Iterator[tuple[str, str, str | None, str | None, str | None]]:
        """Yield each row's place and image, and its split, label and group where the table gives them."""
        roles = self.roles
        wanted = {name: self.columns[name] for name in (*roles.label, roles.split, roles.group) if name}
        for i, (line, name, found) in enumerate(zip(self.lines, self.images, self.found, strict=True)):
            row, where = {column: cells[i] for column, cells in wanted.items()}, f"Line {line} of {self.name}"
            label = class_in(roles.label_in(row, where), where) if roles.label else None
            if len(found) > 1:
                raise InputError(f"{where} names {name!r}, which could be {first_few(found)}. Write the full name.")
            if not found:
                raise InputError(f"{where} names {name!r}, which is not an image here. Correct or remove the line.")
            yield where, found[0], roles.split_of(row, where), label, roles.group_in(row)


def _names_images(cells: list[str]) -> bool:
    return 2 * sum(map(has_image_suffix, sample := cells[:_PEEK])) > len(sample)


def _file_column(head: list[list[str]], file: str, finder: Finder) -> int | None:
    """The column that finds most images. One of bare ids must sound like it, or come first."""
    scores, numbers = {}, [cell for cell in head[-1] if NUMBER.fullmatch(cell)]
    pixels = (len(numbers) >= FEWEST_PIXELS and len(set(numbers)) > 3) or any(map(is_packed, head[-1]))
    asked = asked_for(head[0], finder.listing.options).values()
    for i, title in enumerate(head[0]):
        if title in asked:
            continue
        cells = [row[i] for row in head[1:] or head]
        ids = (i == 0 or _FILE_WORDS & set(words(title))) and len(set(cells)) > len(cells) / 2
        measures = any(re.search(r"[.,]", cell) and NUMBER.fullmatch(cell) for cell in cells)
        if (suffixed := _names_images(cells)) or (ids and not (measures or pixels) and not sounds_like_label(title)):
            found = [files for cell in cells if cell and (files := finder.find(cell, file))]
            # Bare numbers match files in every class folder by chance.
            hits = sum(files[0] not in finder.unlikely for files in found if suffixed or len(files) == 1)
            if 2 * hits > len(cells) or (suffixed and (hits or finder.listing.alone)):
                scores[i] = (hits, suffixed, plain(title) in ("file_name", "image"))
    return max(scores, key=lambda i: scores[i], default=None)

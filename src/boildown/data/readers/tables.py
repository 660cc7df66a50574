"""Tables that name image files, and give them classes, splits or groups."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from boildown.core.errors import InputError, first_few
from boildown.data.classes import spelling_key
from boildown.data.listing import name_of, without_suffix
from boildown.data.readers.columns import Roles, agree, plain, repeats, sounds_like_label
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
    def of(file: str, finder: Finder) -> "Table | None":
        """Read a table, if one of its columns names images."""
        sheet = Sheet(Path(finder.listing.path(file)), file)
        head = [cells for _, cells in islice(sheet.rows(), _PEEK + 1)]
        if (at := _file_column(head, file, finder)) is None:
            return None
        has_header = not (has_image_suffix(head[0][at]) or finder.find(head[0][at], file))
        header = named_columns(head[0] if has_header else [f"column {i + 1}" for i in range(len(head[0]))])
        # Joined files repeat their header.
        rows: list[Row] = [row for row in sheet.rows() if not (has_header and row[1] == head[0])]
        columns = {name: [cells[i] for _, cells in rows] for i, name in enumerate(header)}
        images = columns.pop(header[at])
        # Only a test table may leave its labels blank.
        needed = sounds_like_label if split_in(file) != "test" else lambda _: False
        columns = {
            name: cells for name, cells in columns.items() if (any(cells) or needed(name)) and not _names_images(cells)
        }
        return Table(file, finder, [line for line, _ in rows], images, columns, Roles.of(columns))

    @cached_property
    def split(self) -> str | None:
        return split_in(without_suffix(name_of(self.name)))

    def folder_classes(self, places: Mapping[str, tuple[str, str]]) -> list[str] | None:
        """The class that folders give to each row, if they give one to nearly all."""
        found = (self.finder.find(name, self.name) for name in self.images) if places else ()
        classes = [places[files[0]][1] if len(files) == 1 and files[0] in places else "" for files in found]
        return classes if 10 * classes.count("") < len(classes) else None

    def agreeing(self, classes: list[str]) -> dict[str, dict[str, str]]:
        """The columns that say what the folders do, and the folder that each of their values stands for."""
        known = [i for i, name in enumerate(classes) if name]
        theirs = [classes[i] for i in known]
        own = {name: [cells[i] for i in known] for name, cells in self.roles.others.items()}
        return {name: dict(zip(cells, theirs, strict=True)) for name, cells in own.items() if agree(cells, theirs)}

    def column_of(self, classes: set[str]) -> list[str]:
        """The one column whose values are all among `classes`, if there is one."""
        keys = set(map(spelling_key, classes))
        found = [name for name, cells in self.roles.others.items() if set(map(spelling_key, set(cells))) <= keys]
        return found if len(found) == 1 else []

    def rivals_folders(self) -> bool:
        """Whether a column looks so much like classes that it cannot be passed over."""
        roles = self.roles
        only_purpose = not (roles.group or roles.split) and [*map(repeats, roles.others.values())] == [True]
        return bool(roles.label) or any(map(sounds_like_label, roles.others)) or only_purpose

    def overlaps(self, other: "Table") -> bool:
        """Whether `other` names most of this table's images too."""
        own = {file for name in self.images for file in self.finder.find(name, self.name)}
        return 2 * len(own.intersection(file for file, *_ in other.rows())) > len(own)

    def rows(self) -> Iterator[tuple[str, str | None, str | None, str | None]]:
        """Yield each row's image, and its split, label and group where the table gives them."""
        roles = self.roles
        wanted = {name: self.columns[name] for name in (*roles.label, roles.split, roles.group) if name}
        for i, (line, name) in enumerate(zip(self.lines, self.images, strict=True)):
            row, where = {column: cells[i] for column, cells in wanted.items()}, f"Line {line} of {self.name}"
            label = class_in(roles.label_in(row, where), where) if roles.label else None
            found = self.finder.find(name, self.name, label)
            if len(found) > 1:
                raise InputError(f"{where} names {name!r}, which could be {first_few(found)}. Write the full name.")
            if not found:
                raise InputError(f"{where} names {name!r}, which is not an image here. Correct or remove the line.")
            yield found[0], roles.split_of(row, where), label, row.get(roles.group or "")


def _names_images(cells: list[str]) -> bool:
    return 2 * sum(map(has_image_suffix, sample := cells[:_PEEK])) > len(sample)


def _file_column(head: list[list[str]], file: str, finder: Finder) -> int | None:
    """The column that finds most images. One of bare ids must sound like it, or come first."""
    scores, numbers = {}, [cell for cell in head[-1] if NUMBER.fullmatch(cell)]
    pixels = (len(numbers) >= FEWEST_PIXELS and len(set(numbers)) > 3) or any(map(is_packed, head[-1]))
    for i, title in enumerate(head[0]):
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

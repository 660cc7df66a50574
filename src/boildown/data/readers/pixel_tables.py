"""Tables of a label and the pixels of a square grey picture."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from boildown.core.errors import InputError
from boildown.data.arrays import not_pictures
from boildown.data.layout import SPLITS, Block, Layout, Unfit
from boildown.data.listing import Listing, without_suffix
from boildown.data.options import ReadOptions
from boildown.data.readers.columns import Roles, asked_for, is_row_number, sounds_like_label
from boildown.data.readers.naming import assign_splits, split_in
from boildown.data.readers.sheets import FEWEST_PIXELS, NUMBER, Row, Sheet, class_in, is_packed, named_columns
from boildown.data.readers.stacks import upright
from boildown.data.readers.tables import is_guesswork

PATTERN = r".*\.(csv|tsv)"
_FEATURE = re.compile(r"(feat(ure)?s?|f|v|var|attr(ibute)?|dim|emb(edding)?|pca?)\W*_*#")
_ROWS = 512


def read_pixel_tables(listing: Listing) -> Layout | None:
    tables, refusals = {}, []
    for file in listing.files:
        try:
            if listing.alone or not is_guesswork(file):
                tables[without_suffix(file)] = _Table.of(Sheet(Path(listing.path(file)), file), listing.options)
        except Unfit as refusal:
            refusals.append(refusal)
    # A competition's test table has no labels.
    labelled = [name for name, table in tables.items() if table.roles.label or split_in(name) in ("train", None)]
    if not (assigned := assign_splits(labelled or tables)):
        if refusals:
            raise refusals[0]
        return None
    layout, splits = Layout("table of pixels", {}), defaultdict(list)
    for name, own in assigned.items():
        table = replace(tables[name], roles=tables[name].roles.require_label(tables[name].sheet.name))
        for split in SPLITS if table.roles.split else (own,):
            splits[split].append(upright(table.blocks(split), table.sheet.name, layout))
        layout.used.add(table.sheet.name)
        table.roles.record(layout)
    layout.splits = {split: chain(*blocks) for split, blocks in splits.items()}
    return layout


@dataclass
class _Table:
    sheet: Sheet
    header: list[str] | None  # As it is written.
    columns: dict[str, int]  # Those that are not pixels.
    pixels: list[int]  # Columns of pixels, or one column that holds them all.
    roles: Roles

    @staticmethod
    def of(sheet: Sheet, options: ReadOptions) -> _Table:
        head = [cells for _, cells in islice(sheet.rows(), _ROWS)]
        header = head[0] if _is_header(head[0], options) else None
        names = named_columns(head[0], header is not None)
        if not (body := [cells for cells in head if cells != header]):
            raise Unfit(f"{sheet.name} has only a header. Give it a row for each image.")
        asked = asked_for(names, options).values()
        packed = [i for i, cell in enumerate(body[0]) if is_packed(cell)]
        pixels = packed[:1] or _pixel_columns(names, asked, body[0], sheet.name)
        first = []
        if len(pixels) > 1 and not _is_square(len(pixels)) and _is_square(len(pixels) - 1):
            if options.label_column or not _starts_with_label(body, pixels):
                raise InputError(
                    f"Cannot tell whether the first or the last column of {sheet.name} holds the class. "
                    f"Name {names[pixels[0]]!r} or {names[pixels[-1]]!r} with --label-column."
                )
            first = [names[pixels.pop(0)]]
        columns = {names[i]: i for i in sorted(set(range(len(names))).difference(pixels))}
        roles = Roles.of({name: [cells[i] for cells in body] for name, i in columns.items()}, options)
        if not roles.label and first:
            roles = replace(roles, label=first)
        elif len(roles.others) == 1 and split_in(sheet.name) in ("val", "test") and not options.label_column:
            roles = roles.require_label(sheet.name)
        return _Table(sheet, header, columns, pixels, roles)

    def blocks(self, split: str) -> Iterator[Block]:
        rows = self._rows(split)
        while chunk := list(islice(rows, _ROWS)):
            lines, labels, groups, turns = zip(*chunk, strict=True)
            yield Block(self._values(lines), list(labels), groups, turns if self.roles.split else None)

    def _rows(self, split: str) -> Iterator[tuple[Row, str, str | None, int]]:
        body = (row for row in self.sheet.rows() if row[1] != self.header)  # Joined files repeat their header.
        for turn, (line, cells) in enumerate(body):
            row, where = {name: cells[i] for name, i in self.columns.items()}, f"Line {line} of {self.sheet.name}"
            if self.roles.split_of(row, where) in (split, None):
                yield (line, cells), class_in(self.roles.label_in(row, where), where), self.roles.group_in(row), turn

    def _values(self, rows: tuple[Row, ...]) -> np.ndarray:
        texts = [" ".join([cells[i] or "blank" for i in self.pixels]).replace(",", ".") for _, cells in rows]
        try:
            return np.loadtxt(texts, np.float32, comments=None, ndmin=2)
        except ValueError as error:
            usual = len(texts[0].split())
            for (line, _), text in zip(rows, texts, strict=True):
                odd = [cell for cell in text.split() if not NUMBER.fullmatch(cell)]
                if odd or len(text.split()) != usual:
                    found = f"{odd[0]!r} in place of a pixel" if odd else "a different number of pixels"
                    raise InputError(f"Line {line} of {self.sheet.name} has {found}. Correct or remove it.") from error
            raise


def _is_square(count: int) -> bool:
    return math.isqrt(count) ** 2 == count


def _is_header(cells: list[str], options: ReadOptions) -> bool:
    """Numbers are pixels, unless they count the columns, as pandas does."""
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    if len(numbers) < FEWEST_PIXELS:
        return not any(map(is_packed, cells))
    counting = any(numbers == [str(i + first) for i in range(len(numbers))] for first in (0, 1))
    text = [cell for cell in cells if not NUMBER.fullmatch(cell)]
    return counting or bool(asked_for(text, options)) or any(sounds_like_label(cell) and len(cell) > 1 for cell in text)


def _pixel_columns(names: list[str], asked: Collection[str], sample: list[str], table: str) -> list[int]:
    """Pixels have no names of their own: they are numbered, as pixel0 and 1x28 are, or lettered."""
    families = defaultdict(list)
    for i, name in enumerate(names):
        if not is_row_number(name) and name not in asked:
            families[re.sub(r"\d+|^[a-z]{1,2}$", "#", name.lower())].append(i)
    family, columns = max(families.items(), key=lambda pair: len(pair[1]), default=("", []))
    if len(columns) >= FEWEST_PIXELS and not _FEATURE.fullmatch(family):
        if not _is_square(len(columns)):
            columns = [i for i in columns if not sounds_like_label(names[i])]
        return sorted(columns, key=lambda i: [int(number) for number in re.findall(r"\d+", names[i])])
    if sum(bool(NUMBER.fullmatch(cell)) for cell in sample) > max(2, len(sample) / 2):
        evidence = f"{table} names no image file, and its columns ({', '.join(names[:3])}, ...) are no pixels"
        raise Unfit(str(not_pictures(evidence)))
    raise Unfit(f"{table} holds no pixels, and names no image that lies beside it. Check its file names.")


def _starts_with_label(body: list[list[str]], columns: list[int]) -> bool:
    """Whether the first of one column too many is unlike the pixel beside it, and far more so than the last is."""
    first, second, before_last, last = ([cells[columns[i]] for cells in body] for i in (0, 1, -2, -1))
    return len(set(first)) > 1 and _unlikeness(first, second) > max(0.3, 1.5 * _unlikeness(last, before_last))


def _unlikeness(cells: list[str], beside: list[str]) -> float:
    """The greatest gap between two columns' distributions. Text counts as below every number."""
    own, other = (
        np.sort([float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else -np.inf for cell in each])
        for each in (cells, beside)
    )
    points = np.concatenate([own, other])
    return float(np.abs(own.searchsorted(points) - other.searchsorted(points)).max() / len(own))

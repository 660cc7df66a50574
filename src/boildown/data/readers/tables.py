"""Tables of file name and label, or of label and pixels."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.layout import Block, Encoded, Example, Layout, of_files, split_in, split_named
from boildown.data.listing import Listing
from boildown.data.readers.columns import label_column, named_label, plain
from boildown.data.readers.finder import Finder
from boildown.data.readers.folders import has_image_suffix
from boildown.data.readers.sheets import Row, Sheet

_FILE_NAMES = ("file_name", "filename", "file", "path", "filepath", "file_path", "image", "img", "image_id", "id")
_SPLIT_NAMES = ("split", "usage", "set", "subset", "data_set")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_NO_VALUE = re.compile(r"#N/A|#[A-Z/0]+[!?]|[Nn]/[Aa]|NaN|nan|NULL")
_FEWEST_PIXELS = 16


@dataclass
class Table:
    """A sheet, with the role of each column worked out."""

    sheet: Sheet
    header: list[str]
    has_header: bool
    pixels: list[int]  # Columns of pixels, or one column that holds them all; empty for a table of files.
    file: int | None
    split: int | None

    @staticmethod
    def of(path: Path) -> "Table":
        sheet = Sheet(path)
        head = [cells for _, cells in islice(sheet.rows(), 2)]
        first, sample = head[0], head[-1]
        numeric = sum(bool(_NUMBER.fullmatch(cell)) for cell in first)
        has_header = bool(named_label(first)) or not (any(map(has_image_suffix, first)) or numeric >= _FEWEST_PIXELS)
        header = first if has_header else [f"column {i + 1}" for i in range(len(first))]
        names = [plain(name) for name in header]
        split = next((names.index(name) for name in _SPLIT_NAMES if name in names), None)
        file = next((i for i, cell in enumerate(sample) if has_image_suffix(cell)), None)
        packed = [i for i, cell in enumerate(sample) if cell.count(" ") >= _FEWEST_PIXELS - 1 and cell[0].isdigit()]
        if file is None and (packed or len(header) >= _FEWEST_PIXELS):
            return Table(sheet, header, has_header, packed[:1] or _pixel_columns(header, split), None, split)
        if file is None:
            file = next((names.index(name) for name in _FILE_NAMES if name in names), 0)
        return Table(sheet, header, has_header, [], file, split)

    @property
    def name(self) -> str:
        return self.sheet.path.name

    def label(self) -> int:
        taken = {*self.pixels, self.file, self.split}
        candidates = [name for i, name in enumerate(self.header) if i not in taken and name]
        return self.header.index(label_column(candidates, self.name))

    def has_labels(self) -> bool:
        return any(name and i not in {*self.pixels, self.file, self.split} for i, name in enumerate(self.header))

    def rows(self) -> Iterator[tuple[str, str, Row]]:
        """Yield each row's split and label, and the row."""
        label, own_split = self.label(), self.own_split()
        for line, cells in islice(self.sheet.rows(), int(self.has_header), None):
            if self.has_header and cells == self.header:  # Joined files repeat their header.
                continue
            split = own_split if self.split is None else split_in(cells[self.split])
            if split is None or not cells[label]:
                missing = "label" if split else "split named train, val or test"
                raise InputError(f"Line {line} of {self.name} has no {missing}. Fill it in, or remove the line.")
            yield split, _class_name(cells[label], line, self.name), (line, cells)

    def own_split(self) -> str:
        path = self.sheet.path
        return split_in(path.stem) or (path.stem == "metadata" and split_named(path.parent.name)) or "train"


def _pixel_columns(header: list[str], split: int | None) -> list[int]:
    label = named_label(header)
    numbered = [(found, i) for i, name in enumerate(header) if (found := re.fullmatch(r"(\D*)(\d+)", plain(name)))]
    if label and len(numbered) >= _FEWEST_PIXELS and len({found[1] for found, _ in numbered}) == 1:
        return [i for _, i in sorted(numbered, key=lambda pair: int(pair[0][2]))]  # As in pixel0, pixel1, ...
    columns = [i for i, name in enumerate(header) if i != split and name != label and plain(name) not in ("", "id")]
    # Without a column called label, the first is taken for it unless the pixels make a square as they are.
    return columns if label or float(len(columns) ** 0.5).is_integer() else columns[1:]


def _class_name(cell: str, line: int, table: str) -> str:
    if re.fullmatch(r"\[.*,.*\]", cell):
        raise InputError(f"Line {line} of {table} has several labels, {cell}. boildown needs one class for each image.")
    if _NO_VALUE.fullmatch(cell):
        raise InputError(f"Line {line} of {table} has {cell} in place of a label. Fill it in, or remove the line.")
    # A spreadsheet may write the class 3 as 3.0 or 3.00E+00, and an input method in full-width digits.
    if re.fullmatch(r"-?\d+([.,]0+|[.,]?\d*[eE]\+\d+)", cell) or (cell.isdecimal() and not cell.isascii()):
        return f"{float(cell.replace(',', '.')):.15g}"
    return cell


def has_labels(path: Path) -> bool:
    return named_label(Table.of(path).header) is not None


def read_tables(paths: Sequence[Path], listing: Listing) -> Layout:
    tables = [Table.of(path) for path in _chosen(paths)]
    # A competition's test table has no labels.
    labelled = [table for table in tables if table.own_split() == "train" or table.has_labels()] or tables
    layout = _pixel_layout(labelled) if labelled[0].pixels else _file_layout(labelled, listing)
    layout.skipped["tables that were not used"] += len(paths) - len(labelled)
    return layout


def _chosen(paths: Sequence[Path]) -> Sequence[Path]:
    if len(paths) == 1 or all(path.stem == "metadata" for path in paths):
        return paths
    named = [path for path in paths if split_in(path.stem)]
    splits = [split_in(path.stem) for path in named]
    if "train" in splits and len(set(splits)) == len(splits):
        return named
    if len(labels := [path for path in paths if plain(path.stem) in ("label", "labels")]) == 1:
        return labels
    raise InputError(f"Found several tables, {first_few(path.name for path in paths)}. Pass the one with the labels.")


def _file_layout(tables: list[Table], listing: Listing) -> Layout:
    splits = defaultdict(list)
    labels: dict[str, str] = {}
    for table in tables:
        finder = Finder(table.sheet.path)
        for split, label, (line, cells) in table.rows():
            name = cells[table.file or 0]
            path = finder.find(name, split, line)
            if table.split is None and "/" in name:  # As in train/cat/1.jpg beside test/cat/2.jpg.
                split = split_named(name.partition("/")[0]) or split
            if labels.setdefault(path, label) != label:
                raise InputError(
                    f"Line {line} of {table.name} gives {name} a second label, {label!r}. "
                    "boildown needs one class for each image."
                )
            splits[split].append(Example(Encoded(path, name), label))
    listed = {os.path.join(listing.root, file) for file in listing.files if has_image_suffix(file)}
    layout = of_files("table of files", splits, watched=[path for path in labels if path not in listed])
    layout.skipped["images that no table names"] = len(listed - labels.keys())
    return layout


def _pixel_layout(tables: list[Table]) -> Layout:
    splits = defaultdict(list)
    for table in tables:
        for split in ("train", "val", "test") if table.split is not None else (table.own_split(),):
            splits[split].append(_pixel_blocks(table, split))
    return Layout("table of pixels", {split: chain(*blocks) for split, blocks in splits.items()})


def _pixel_blocks(table: Table, split: str) -> Iterator[Block]:
    rows = ((label, row) for own, label, row in table.rows() if own == split)
    while chunk := list(islice(rows, 512)):
        texts = [" ".join([cells[i] or "blank" for i in table.pixels]).replace(",", ".") for _, (_, cells) in chunk]
        try:
            values = np.loadtxt(texts, np.float32, comments=None, ndmin=2)
        except ValueError as error:
            usual = len(texts[0].split())
            for (_, (line, _)), text in zip(chunk, texts, strict=True):
                odd = [cell for cell in text.split() if not _NUMBER.fullmatch(cell)]
                if odd or len(text.split()) != usual:
                    found = f"{odd[0]!r} in place of a pixel" if odd else "a different number of pixels"
                    raise InputError(f"Line {line} of {table.name} has {found}. Correct or remove it.") from error
            raise
        yield Block(values, [label for label, _ in chunk])

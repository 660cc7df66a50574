"""Rows of a CSV file as spreadsheets save it, and of lists in plain text, JSON lines or Parquet."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

lazy import pyarrow.parquet as pq

from boildown.core.errors import InputError

Row = tuple[int, list[str]]  # Its line number, and its cells.
_DELIMITERS = ",;\t|"
_LOOKAHEAD = 50
FEWEST_PIXELS = 16
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_NO_VALUE = re.compile(r"#N/A|#[A-Z/0]+[!?]|[Nn]/[Aa]|NaN|nan|-?inf|NULL")
_WHOLE = re.compile(r"-?\d+([.,]0+|[.,]?\d*[eE]\+\d+)")


@dataclass(frozen=True)
class Sheet:
    """A table without its blank rows, empty margin, stray spaces and title. The header, if any, comes first."""

    path: Path
    name: str

    def rows(self) -> Iterator[Row]:
        suffix = self._suffix()
        return self._records() if suffix in (".jsonl", ".parquet") else self._csv()

    def _suffix(self) -> str:
        return Path(self.name).suffix.lower()

    def _records(self) -> Iterator[Row]:
        if self._suffix() == ".parquet":
            records = pq.read_table(self.path).to_pylist()
        else:
            records = [self._record(i, line) for i, line in enumerate(self._lines(), start=1) if line.strip()]
        columns = list(dict.fromkeys(key for record in records for key in record))
        yield 0, columns
        for line, record in enumerate(records, start=1):
            values = [record.get(column) for column in columns]
            yield line, ["" if value is None else str(value) for value in values]

    def _record(self, number: int, line: str) -> dict[str, object]:
        with suppress(ValueError):
            if isinstance(record := json.loads(line), dict):
                return record
        raise InputError(f"Line {number} of {self.name} is not one JSON object. Correct or remove it.")

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                yield from file
        except UnicodeDecodeError as error:
            raise InputError(f"{self.name} is not UTF-8 text. Save it again as CSV UTF-8.") from error

    def _split(self, delimiter: str) -> Iterator[Row]:
        reader = csv.reader(self._lines(), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if any(cells := list(map(str.strip, cells))):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(
                f"Cannot read line {reader.line_num} of {self.name}: {error}. Check its quotes."
            ) from error

    def _csv(self) -> Iterator[Row]:
        previews = {}
        for delimiter in f" {_DELIMITERS}" if self._suffix() == ".txt" else _DELIMITERS:
            try:
                previews[delimiter] = [cells for _, cells in islice(self._split(delimiter), _LOOKAHEAD)]
            except InputError:
                if delimiter == _DELIMITERS[-1] and not previews:
                    raise
        # The true delimiter gives the most rows of one width. Decimal commas can tie with it; they lose.
        delimiter = max(reversed(previews), key=lambda mark: _regularity(previews[mark]))
        preview = previews[delimiter]
        if not preview:
            raise InputError(f"{self.name} is empty. Give it a row for each image.")
        usual = Counter(map(_filled, preview[len(preview) // 2 :])).most_common(1)[0][0]
        # Above the table there may be a title or a note, which fills fewer cells than a row does.
        title = next(i for i, cells in enumerate(preview) if _filled(cells) >= min(usual, max(2, usual - 1)))
        used = [i for cells in preview[title:] for i, cell in enumerate(cells) if cell]
        first, end = min(used), max(used) + 1
        for line, cells in islice(self._split(delimiter), title, None):
            if any(cells[end:]):
                raise InputError(f"Line {line} of {self.name} has more cells than the others. Check its quotes.")
            yield line, cells[first:end] + [""] * (end - len(cells))


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _regularity(rows: list[list[str]]) -> int:
    return max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)


def named_columns(first: list[str], is_header: bool) -> list[str]:
    """Tell apart columns that share a name or have none."""
    if not is_header:
        return [f"column {i + 1}" for i in range(len(first))]
    seen: Counter[str] = Counter()
    names = []
    for i, name in enumerate(first):
        seen[name] += 1
        names.append(f"Unnamed: {i}" if not name else name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def is_packed(cell: str) -> bool:
    """Whether one cell holds all of a picture's pixels."""
    return cell.count(" ") >= FEWEST_PIXELS - 1 and cell[0].isdigit()


def class_in(cell: str, where: str) -> str:
    if not cell:
        raise InputError(f"{where} has no label. Fill it in, or remove the line.")
    if cell[0] == "[" and re.fullmatch(r"\[.*,.*\]", cell):
        raise InputError(f"{where} has several labels, {cell}. boildown needs one class for each image.")
    if _NO_VALUE.fullmatch(cell):
        raise InputError(f"{where} has {cell} in place of a label. Fill it in, or remove the line.")
    # A spreadsheet may write the class 3 as 3.0 or 3.00E+00, and an input method in full-width digits.
    if _WHOLE.fullmatch(cell) or (cell.isdecimal() and not cell.isascii()):
        return f"{float(cell.replace(',', '.')):.15g}"
    return cell

"""CSV files that people open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from boildown.core.files import write_text


def write_csv(path: Path, rows: Iterable[Iterable[str | float | None]]) -> None:
    """Text that starts like a formula gets an apostrophe before it. Pass numbers as numbers."""
    csv.writer(table := io.StringIO()).writerows([_inert(cell) for cell in row] for row in rows)
    write_text(path, table.getvalue(), "utf-8-sig")  # Excel needs the mark.


def is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))


def _inert(cell: str | float | None) -> str | float | None:
    return f"'{cell}" if isinstance(cell, str) and is_formula(cell) else cell

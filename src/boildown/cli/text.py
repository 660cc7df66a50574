"""Lines and tables on stdout."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from boildown.core.display import plain_console, printable


def say(text: str) -> None:
    plain_console().print(printable(text), soft_wrap=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers_from: int = 1) -> None:
    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for i, title in enumerate(header):
        drawn.add_column(title, justify="right" if i >= numbers_from else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    plain_console().print(drawn)

"""Progress reports. The library emits them; whoever watches decides how to show them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Progress(NamedTuple):
    stage: str
    fraction: float | None
    note: str = ""
    seconds_left: float | None = None


_watcher: ContextVar[Callable[[Progress], None] | None] = ContextVar("watcher", default=None)


@contextmanager
def watch(callback: Callable[[Progress], None]) -> Iterator[None]:
    """Call `callback` with every progress report made inside the block."""
    token = _watcher.set(callback)
    try:
        yield
    finally:
        _watcher.reset(token)


def announce(stage: str, fraction: float | None, note: str = "", seconds_left: float | None = None) -> None:
    if callback := _watcher.get():
        callback(Progress(stage, fraction, note, seconds_left))

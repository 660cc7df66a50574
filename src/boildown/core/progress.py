"""Progress reports. The library emits them; whoever watches decides how to show them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Progress(NamedTuple):
    stage: str
    fraction: float | None
    note: str = ""
    seconds_left: float | None = None
    point: tuple[int, float] | None = None  # A step of the distillation, and its loss.


_watchers: ContextVar[tuple[Callable[[Progress], None], ...]] = ContextVar("watchers", default=())


@contextmanager
def watch(callback: Callable[[Progress], None]) -> Iterator[None]:
    """Call `callback` with every progress report made inside the block."""
    token = _watchers.set((*_watchers.get(), callback))
    try:
        yield
    finally:
        _watchers.reset(token)


def announce(stage: str, fraction: float | None, note: str = "", **details: Any) -> None:
    for callback in _watchers.get():
        callback(Progress(stage, fraction, note, **details))


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
    )

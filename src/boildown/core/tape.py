"""What a piece of work takes from the host's random numbers, noted so that a replay can draw the same afresh."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Generator, Tensor


class Entry(NamedTuple):
    draw: Callable[[Generator], Tensor | int]
    stream: int  # Which of the work's generators it takes.
    value: Tensor | int  # A tensor on the device, or a choice that the rest of the work depends on.


@dataclass
class Tape:
    streams: list[Generator]
    entries: list[Entry] = field(default_factory=list)
    whole: bool = True  # Whether it holds all that the work took from the host.
    playing: Iterator[Entry] | None = None  # While set, draws give the values that were noted.

    @contextmanager
    def listening(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def note(self, draw: Callable[[Generator], Tensor | int], rng: Generator, value: Tensor | int) -> None:
        if rng in self.streams:
            self.entries.append(Entry(draw, self.streams.index(rng), value))
        else:
            self.whole = False


_current: ContextVar[Tape | None] = ContextVar("tape", default=None)
current_tape = _current.get

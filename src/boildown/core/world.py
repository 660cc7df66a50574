"""The processes that share a run. Alone, which is the default, every operation here does nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

lazy import torch
lazy from torch import Tensor, distributed

from boildown.core.errors import InputError

_PATIENCE = timedelta(days=1)  # One rank may read data or train a network for hours while the others wait.


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local_rank: int | None = None  # Picks this process's GPU, unless its script has a group and so has picked one.

    @staticmethod
    def current() -> World:
        return _current.get()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def rows(self, count: int) -> slice:
        """This rank's part of `count` rows."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def for_rows(self, count: int) -> World:
        """The world that should divide `count` rows: with too few for all, each rank takes every row."""
        return self if count >= self.size else ALONE

    def add_up(self, *tensors: Tensor) -> None:
        """Replace each tensor by its sum over the ranks, in one exchange."""
        if self.size > 1:
            joined = torch.cat([tensor.flatten() for tensor in tensors])
            torch.distributed.all_reduce(joined, group=_group(joined.is_cuda))
            for tensor, total in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view(tensor.shape))

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, in rank order. Tensors in it must be on the CPU."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, group=_group())
        return values

    def lead[T](self, work: Callable[[], T], rank: int = 0) -> T:
        """Let one rank do `work`. All get its result, or its error if that is one that users can act on."""
        if self.size == 1:
            return work()

        box: list[Any] = [_attempt(work) if self.rank == rank else None]
        distributed.broadcast_object_list(box, rank, group=_group())
        return _unwrap(box[0])

    def each[T](self, work: Callable[[], T]) -> list[T]:
        """Let every rank do `work`. All get all the results, or the first error."""
        return [work()] if self.size == 1 else [_unwrap(outcome) for outcome in self.gather(_attempt(work))]

    def share[T](self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Deal out independent jobs, and return all their results in order."""
        done = self.each(lambda: [job() for job in jobs[self.rank :: self.size]])
        return [done[i % self.size][i // self.size] for i in range(len(jobs))]


ALONE = World()
_current: ContextVar[World] = ContextVar("world", default=ALONE)
_groups: dict[str, Any] = {}  # By backend. Not a context variable, as a GPU's backward pass runs in another thread.


def _group(on_gpu: bool = False) -> Any:
    """A process group of our own, since a script's may have no backend for the CPU.

    All ranks reach their first exchange of GPU tensors together, so NCCL starts only for a run that needs it.
    """

    backend = "nccl" if on_gpu and distributed.is_nccl_available() else "gloo"
    if backend not in _groups:
        _groups[backend] = distributed.new_group(backend=backend, timeout=_PATIENCE)
    return _groups[backend]


def _attempt[T](work: Callable[[], T]) -> tuple[T | None, Exception | None]:
    try:
        return work(), None
    except (InputError, OSError) as error:
        return None, error


def _unwrap(outcome: tuple[Any, Exception | None]) -> Any:
    result, error = outcome
    if error:
        raise error
    return result


def launched() -> World:
    """This process's place among those that torchrun started."""
    if "MASTER_ADDR" not in os.environ or "RANK" not in os.environ:
        return ALONE
    return World(int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1)))


@contextmanager
def together() -> Iterator[None]:
    """Share `distill`, `evaluate` and `compare` among torchrun's processes. Each must make the same calls.

    It starts the default process group if need be. Outside torchrun it does nothing.
    """
    if (world := launched()).size == 1 or World.current().size > 1:
        yield
        return

    if starting := not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=_PATIENCE)
        world = replace(world, local_rank=int(os.environ.get("LOCAL_RANK", 0)))
    token = _current.set(world)
    try:
        yield
    finally:
        _current.reset(token)
        while _groups:
            distributed.destroy_process_group(_groups.popitem()[1])
        if starting:
            distributed.destroy_process_group()

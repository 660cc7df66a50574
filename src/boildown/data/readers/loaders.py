"""Which rows of which datasets a loader, a subset or a concatenation stands for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import data

from boildown.core.errors import InputError
from boildown.data.dataset import Split


class Piece(NamedTuple):
    dataset: Any
    rows: Sequence[int] | None  # None for all of them.

    def items(self) -> Iterator[Any]:
        if self.rows is None and (hasattr(self.dataset, "__iter__") or not hasattr(self.dataset, "__len__")):
            return iter(self.dataset)
        return map(self.dataset.__getitem__, range(len(self.dataset)) if self.rows is None else self.rows)

    def class_names(self) -> tuple[list[str] | None, bool]:
        """The name of each label, and whether the labels must bear them out: users renumber `targets` in place."""
        if getattr(self.dataset, "target_transform", None):
            return None, False
        numbers, names = getattr(self.dataset, "class_to_idx", None), getattr(self.dataset, "classes", None)
        if isinstance(numbers, Mapping):
            # ImageNet gives each number several names, and a subset of classes may leave gaps.
            by_number = {number: name for name, number in reversed(list(numbers.items()))}
            names = [by_number.get(number) for number in range(len(by_number))]
        if not (isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)):
            return None, False
        return list(names), self.rows is None and not isinstance(self.dataset, Split)


def pieces(source: Any, rows: Sequence[int] | None = None) -> list[Piece]:
    """Subclasses that change what an item is are datasets like any other."""
    if isinstance(source, data.DataLoader):
        return pieces(source.dataset, _sampled(source))
    getter = getattr(type(source), "__getitem__", None)
    if getter is data.Subset.__getitem__:
        return pieces(source.dataset, [int(source.indices[i]) for i in (range(len(source)) if rows is None else rows)])
    if getter is data.ConcatDataset.__getitem__:
        starts = [0, *source.cumulative_sizes]
        return [
            piece
            for part, start, end in zip(source.datasets, starts, starts[1:], strict=False)
            for piece in pieces(part, None if rows is None else [row - start for row in rows if start <= row < end])
        ]
    return [Piece(source, rows)]


def _sampled(loader: data.DataLoader[Any]) -> list[int] | None:
    """The rows that a loader draws from, each once and in order."""
    batched = loader.batch_sampler is not None and type(loader.batch_sampler) is not data.BatchSampler
    sampler: Any = loader.batch_sampler if batched else getattr(loader.batch_sampler, "sampler", loader.sampler)
    if isinstance(loader.dataset, data.IterableDataset):
        return None
    if type(sampler) in (data.SequentialSampler, data.RandomSampler, data.DistributedSampler):
        whole: Any = loader.dataset
        count = len(getattr(sampler, "data_source", whole))
        return None if count == len(whole) else list(range(count))
    if isinstance(sampler, data.WeightedRandomSampler):
        return sampler.weights.nonzero().flatten().tolist()
    if hasattr(sampler, "__len__"):
        with torch.random.fork_rng(devices=[]):
            first, second = ({int(row) for each in sampler for row in torch.as_tensor(each).view(-1)} for _ in range(2))
        if first == second:
            return sorted(first)
    raise InputError(
        f"Cannot tell which rows the loader's sampler, a {type(sampler).__name__}, draws from. "
        "Pass loader.dataset, or a Subset of it."
    )

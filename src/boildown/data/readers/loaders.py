"""Which rows of which datasets a loader, a subset or a concatenation stands for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch.utils import data

from boildown.core.errors import InputError
from boildown.data.dataset import Split
from boildown.data.layout import Example


class Piece(NamedTuple):
    dataset: Any
    rows: Sequence[int] | None  # None for all of them.
    in_source: Sequence[int] | None  # Each row's index in what the user passed, unless that is its turn.

    def items(self) -> Iterator[Any]:
        if self.rows is None and (hasattr(self.dataset, "__iter__") or not hasattr(self.dataset, "__len__")):
            return iter(self.dataset)
        return map(self.dataset.__getitem__, range(len(self.dataset)) if self.rows is None else self.rows)

    def placed(self, examples: Iterable[Example | None]) -> Iterator[Example]:
        """Add what a piece knows of its examples: where each lies, which are repeats, and the groups of a split."""
        part = self.dataset.part if isinstance(self.dataset, Split) else None
        originals = None if part is None else part.originals()
        for turn, example in enumerate(examples):
            if example is None:
                continue
            row = turn if self.rows is None else self.rows[turn]
            if self.in_source is None:
                example = example._replace(row=turn)
            else:
                example = example._replace(row=self.in_source[turn], identity=(id(self.dataset), row))
            if part is not None and originals is not None:
                group = part.shelf.named[part.rows[row]]
                name = f"{part.shelf.folder} {group}" if group >= 0 else None
                example = example._replace(group=name, identity=(id(part.shelf), originals[row]))
            yield example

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
        return list(names), not isinstance(self.dataset, Split)


def pieces(source: Any, rows: Sequence[int] | None = None, in_source: Sequence[int] | None = None) -> list[Piece]:
    """Subclasses that change what an item is are datasets like any other."""
    if isinstance(source, data.DataLoader):
        drawn = _sampled(source)
        return pieces(source.dataset, drawn, drawn)
    getter = getattr(type(source), "__getitem__", None)
    if getter not in (data.Subset.__getitem__, data.ConcatDataset.__getitem__):
        return [Piece(source, rows, in_source)]
    own = range(len(source)) if rows is None else rows
    in_source = own if in_source is None else in_source
    if getter is data.Subset.__getitem__:
        indices = [int(source.indices[i]) for i in own]
        return pieces(source.dataset, [i + len(source.dataset) if i < 0 else i for i in indices], in_source)
    if max(own, default=-1) >= len(source):
        raise InputError(f"There is no row {max(own):,} in joined datasets of {len(source):,} rows. Check the indices.")
    found = []
    for part, (start, end) in zip(source.datasets, pairwise([0, *source.cumulative_sizes]), strict=True):
        inside = [i for i, row in enumerate(own) if start <= row < end]
        part_rows = None if rows is None else [own[i] - start for i in inside]
        found += pieces(part, part_rows, [in_source[i] for i in inside])
    return found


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

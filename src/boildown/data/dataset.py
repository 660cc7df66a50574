"""A corpus as torch datasets."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from boildown.data.corpus import Corpus, Part

_CHUNK_VALUES = 1 << 20
_MOST_NAMED = 20
_USED: ContextVar[set[Split] | None] = ContextVar("used", default=None)


@contextmanager
def splits_used() -> Iterator[set[Split]]:
    """Collect the splits whose images are asked for, however a user's dataset wraps them."""
    used: set[Split] = set()
    token = _USED.set(used)
    try:
        yield used
    finally:
        _USED.reset(token)


class Split(Dataset[tuple[Tensor, int]]):
    """Pairs of a float32 [C, H, W] image in [0, 1] and its class number."""

    def __init__(self, part: Part, corpus: Corpus) -> None:
        self.part, self.classes, self.shape, self.pixel_range = part, corpus.classes, corpus.shape, corpus.pixel_range
        self.labels, self._corpus = torch.from_numpy(part.labels), corpus

    def __len__(self) -> int:
        return len(self.part)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.images(torch.tensor([int(index)]))[0], int(self.labels[index])

    def __repr__(self) -> str:
        return f"Split({len(self):,} images of shape {list(self.shape)}, {len(self.classes):,} classes)"

    def images(self, index: Tensor, device: torch.device | None = None) -> Tensor:
        """Return [n, C, H, W] for a vector of indices."""
        if (used := _USED.get()) is not None:
            used.add(self)
        stored = torch.from_numpy(self.part.stored(index.numpy(), self.shape[0]))
        return stored.to(device).float().div_(self.part.scale)

    def chunks(self, index: Tensor | None = None, values: int = _CHUNK_VALUES) -> Iterator[Tensor]:
        """Yield the images at `index`, or all of them, about `values` numbers at a time."""
        index = torch.arange(len(self)) if index is None else index
        for piece in index.split(max(1, values // int(np.prod(self.shape)))):
            yield self.images(piece)

    def subset(self, index: Tensor) -> Split:
        return Split(self.part.subset(index.numpy()), self._corpus)

    def as_corpus(self) -> Corpus:
        """This split when it is passed as data."""
        whole = self._corpus
        return Corpus(
            "a split",
            self.classes,
            {"train": self.part.as_source()},
            self.pixel_range,
            declared=whole.every_class,
            unstable=self._unstable(),
            eight_bit=whole.eight_bit,
        )

    def _unstable(self) -> list[str]:
        train, reasons = self._corpus.parts["train"], self._corpus.unstable_once_split
        if self.part.shelf is train.shelf or self.part.pixels.dtype == train.pixels.dtype == np.uint8:
            return reasons
        return [*reasons, "`read` fitted the scale of this test split to the training images. Pass its source."]

    def unstable_as_dataset(self) -> list[str]:
        """Why a private run cannot use these images one by one, which tells nothing of classes that have none."""
        reasons = self._unstable()
        if self._corpus.every_class != self.classes:
            return [*reasons, "`read` left out a class that has no images. Pass the source that it was given."]
        return reasons

    def spread(self, most: int) -> Tensor:
        """The indices of up to `most` images, the same on every call."""
        if len(self) <= most:
            return torch.arange(len(self))
        return torch.randperm(len(self), generator=torch.Generator().manual_seed(0))[:most].sort().values

    def in_turns(self, rng: torch.Generator) -> Tensor:
        """All indices, shuffled, with the classes taking turns. So any first part has nearly equal classes."""
        turns = torch.empty(len(self), dtype=torch.float64)
        for rows in self.members:
            turns[rows] = torch.randperm(len(rows), generator=rng) + torch.rand((), generator=rng).double()
        return turns.argsort()

    @cached_property
    def members(self) -> tuple[Tensor, ...]:
        """The indices of each class's images."""
        counts = self.labels.bincount(minlength=len(self.classes))
        return self.labels.argsort(stable=True).split(counts.tolist())

    @cached_property
    def groups(self) -> Tensor:
        """[n] numbers, equal for images that are the same picture. See `Part.groups`."""
        return torch.from_numpy(self.part.groups)

    def groups_among(self, index: Tensor) -> Tensor:
        """The groups of a few different rows, mostly without grouping the rest. Numbers mean nothing between calls."""
        return torch.from_numpy(self.part.groups_among(index.numpy()))

    def classes_with_fewer(self, pictures: int) -> list[int]:
        """The classes that have fewer different pictures than this. A sample clears most classes."""
        samples = [rows[:: max(1, len(rows) // (2 * pictures))][: 2 * pictures] for rows in self.members]
        groups = self.groups_among(torch.cat(samples)).split(list(map(len, samples)))
        doubtful = [c for c, own in enumerate(groups) if len(own.unique()) < pictures]
        return [c for c in doubtful if len(self.groups[self.members[c]].unique()) < pictures]

    def also_in(self, other: Split) -> Tensor:
        """[n] booleans: which of these images are the same picture as one of `other`."""
        return torch.from_numpy(self.part.also_in(other.part))

    @cached_property
    def fingerprint(self) -> str:
        return self.part.fingerprint()


class Data:
    """A dataset that has been read: `.train`, `.test` and `.classes`."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus, self.classes, self.shape = corpus, corpus.classes, corpus.shape
        train = corpus.parts["train"]
        self.train = Split(train, corpus)
        self.test = Split(corpus.test or train.subset(np.arange(0)), corpus)

    def describe(self) -> str:
        """The sizes, any resizing, and each class with its training images. The caller ends the sentence."""
        counts = self.corpus.counts("train")
        classes = [f"{name} ({count:,})" for name, count in zip(self.classes[:_MOST_NAMED], counts, strict=False)]
        if rest := counts[_MOST_NAMED:]:
            classes.append(f"and {len(rest):,} more with {min(rest):,} to {max(rest):,} images")
        return f"{self._summary()}: {', '.join(classes)}"

    def _summary(self) -> str:
        test = "test" if self.corpus.thresholds is None else "held-out"
        skipped, resized = sum(self.corpus.skipped.values()), self.corpus.resized_from
        return (
            f"{len(self.train):,} training and {len(self.test):,} {test} images of shape {list(self.shape)}"
            + (f", resized from {resized}," if resized else "")
            + f" in {len(self.classes):,} classes"
            + (f" (skipped: {skipped:,})" if skipped else "")
        )

    def __repr__(self) -> str:
        return f"Data({self._summary()})"

"""Train fresh networks on a set or on real images, and score them on the test split."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from boildown.core.files import atomic, cache_folder, digest
from boildown.core.hardware import Hardware
from boildown.core.protocol import Protocol
from boildown.core.randomness import stream
from boildown.core.task import Batch, NetworkFactory, centred_targets
from boildown.data.dataset import Data, Split
from boildown.evaluation.compressed import affordable_images, compressed
from boildown.evaluation.scores import Tally, confusion, summarise, tally
from boildown.forms import FORMS
from boildown.sets.distilled import DistilledSet
from boildown.training.model import Model, train_model
from boildown.training.preparation import Preparation, prepare
from boildown.training.real import Examples
from boildown.training.statistics import fit_whitening

_CACHE_VERSION = 2  # Raise it when training would give other numbers.
_KEPT_VALUES = 1 << 26  # Up to this size, images are prepared once and kept.


@dataclass
class Scorer:
    """Scores sets on one dataset, behind one protocol's preparation. Each score is of a protocol's first network."""

    data: Data
    preparation: Preparation
    hardware: Hardware
    seed: int
    factories: Mapping[str, NetworkFactory]
    _test: list[Tensor] | None = None

    @staticmethod
    def of(
        data: Data, protocol: Protocol, hardware: Hardware, seed: int, factories: Mapping[str, NetworkFactory]
    ) -> "Scorer":
        whitening = fit_whitening(data.train, protocol.whitening)
        preparation = prepare(protocol, whitening, data.corpus.pixel_range, hardware, factories)
        return Scorer(data, preparation, hardware, seed, factories)

    def on(self, data: Data) -> "Scorer":
        """The same preparation, for other data."""
        return replace(self, data=data, _test=None)

    def score_set(self, small: DistilledSet, protocol: Protocol, runs: int) -> dict[str, Any]:
        take = small.batch(self.preparation, protocol).__getitem__
        jobs = [partial(self._run, take, len(small), protocol, i, "the set") for i in range(runs)]
        tallies = self.hardware.world.share(jobs)
        return summarise(tallies, self.data.test) | {"confusion": confusion(tallies, len(small.classes))}

    def score_random(self, small: DistilledSet, protocol: Protocol, runs: int) -> dict[str, Any]:
        """A new random subset of the same storage for each run and each training."""
        draws, sizes = [], list(zip(self.data.train.members, real_sizes(small), strict=True))
        for number in range(runs):
            rng = stream(self.seed, "baseline", protocol.recipe.network, number)
            draws.append(torch.cat([rows[torch.randperm(len(rows), generator=rng)[:size]] for rows, size in sizes]))
        return self.score_real(draws, protocol, "a random subset", small)

    def score_full(self, protocol: Protocol, epochs: int) -> dict[str, Any]:
        """The ceiling: one network trained on all the data, with its own head."""
        whole = replace(protocol.changed(epochs=epochs), ridge_head=False)
        return self.score_real([torch.arange(len(self.data.train))], whole, "all the data") | {"epochs": epochs}

    def score_real(
        self, subsets: Sequence[Tensor], protocol: Protocol, note: str, beside: DistilledSet | None = None
    ) -> dict[str, Any]:
        """One run on each subset of the training split. Results are cached.

        `beside` a set whose budget was bytes, each subset is compressed to the size of its file.
        """
        size = beside.file_size() if beside and beside.by_bytes else None
        jobs = [partial(self._cached, index, size, protocol, number, note) for number, index in enumerate(subsets)]
        return summarise(self.hardware.world.share(jobs), self.data.test)

    def train(self, take: Callable[[Tensor], Batch], count: int, protocol: Protocol, number: int, note: str) -> Model:
        """Train one fresh network on `count` prepared examples."""
        rng, classes = stream(self.seed, "evaluate", number), len(self.data.classes)
        note = f"{protocol.recipe.networks[0]} on {note}, run {number + 1}"
        return train_model(protocol, take, count, classes, self.hardware, rng, self.factories, note)

    def train_on_set(self, small: DistilledSet, protocol: Protocol, note: str) -> Model:
        return self.train(small.batch(self.preparation, protocol).__getitem__, len(small), protocol, 0, note)

    def real(self, split: Split, index: Tensor, size: int | None = None) -> Callable[[Tensor], Batch]:
        """Batches from some of a split's images, by position in `index`. With a `size`, they share that many bytes."""
        device = self.hardware.device
        if size is None and len(index) * math.prod(split.shape) > _KEPT_VALUES:
            examples = Examples(split, self.preparation)
            return lambda rows: examples.take(index[rows])
        labels, images = split.labels[index].to(device), split.images(index)
        x = self.preparation((images if size is None else compressed(images, split.pixel_range, size)[0]).to(device))
        return Batch.of(x, labels, centred_targets(labels, len(split.classes))).__getitem__

    def inputs(self, split: Split) -> Iterator[Tensor]:
        """A whole split as networks see it, in chunks."""
        rows = torch.arange(len(split)).split(max(1, (1 << 22) // math.prod(split.shape)))
        return map(self.preparation.inputs_of(split), rows)

    def _run(self, take: Callable[[Tensor], Batch], count: int, protocol: Protocol, number: int, note: str) -> Tally:
        test = self.data.test
        if self._test is None and len(test) * math.prod(test.shape) <= _KEPT_VALUES:
            self._test = list(self.inputs(test))
        return tally(self.train(take, count, protocol, number, note), self._test or self.inputs(test), test)

    def _cached(self, index: Tensor, size: int | None, protocol: Protocol, number: int, note: str) -> Tally:
        data, machine = self.data, (self.hardware.device.type, self.hardware.bf16, self.preparation.fingerprint)
        key = (data.train.fingerprint, data.test.fingerprint, len(data.classes), index.tolist(), asdict(protocol))
        path = cache_folder("baselines") / f"{digest(_CACHE_VERSION, key, size, self.seed, number, machine)}.json"
        with suppress(OSError, ValueError):
            return json.loads(path.read_text())
        found = self._run(self.real(data.train, index, size), len(index), protocol, number, note)
        if protocol.recipe.network not in self.factories:  # A name does not say what a user's network is.
            with atomic(path) as temporary:
                temporary.write_text(json.dumps(found))
        return found


def real_sizes(small: DistilledSet) -> list[int]:
    """How many real images of each class take the storage that the set does."""
    counts = small.labels.bincount(minlength=len(small.classes)).tolist()
    if small.by_bytes:
        each = max(1, affordable_images(small.file_size(), small.shape) // sum(map(bool, counts)))
        return [each if count else 0 for count in counts]
    return [small.sizes.ipc] * len(counts) if FORMS[small.form].compact else counts

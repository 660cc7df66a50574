"""Train fresh networks on a set, and score them on the test split."""

import json
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from boildown.core.files import atomic, cache_folder, digest
from boildown.core.hardware import Hardware
from boildown.core.randomness import stream
from boildown.core.task import Batch, NetworkFactory, centred_targets
from boildown.data.dataset import Data, Split
from boildown.evaluation.protocols import KRR_RIDGE, Protocol
from boildown.networks.pretrained import is_backbone
from boildown.ops.ridge import ridge_weights
from boildown.sets.distilled import DistilledSet
from boildown.training.backbone import Backbone
from boildown.training.preprocessing import fit_whitening
from boildown.training.stream import Examples, Front
from boildown.training.trainer import Trainer

_CACHE_VERSION = 1  # Raise it when training would give other numbers.
_KEPT_VALUES = 1 << 26  # Up to this size, images are whitened once and kept.


@torch.no_grad()
def correct_by_class(predict: Callable[[Tensor], Tensor], chunks: Iterable[Tensor], test: Split) -> list[int]:
    """Count the right answers in each class. A network that gives NaN is wrong."""
    scores = (predict(chunk) for chunk in chunks)
    answers = torch.cat([part.argmax(1).masked_fill(part.isnan().any(1), -1).cpu() for part in scores])
    return test.labels[answers == test.labels].bincount(minlength=len(test.classes)).tolist()


def summarise(runs: list[list[int]], test: Split) -> dict[str, Any]:
    """Mean and spread of accuracy. Balanced accuracy averages the classes that the test split has."""
    counts = test.labels.bincount(minlength=len(test.classes)).tolist()
    accuracies = [sum(correct) / len(test) for correct in runs]
    per_class = {
        name: statistics.fmean(correct[c] for correct in runs) / counts[c]
        for c, name in enumerate(test.classes)
        if counts[c]
    }
    return {
        "mean": statistics.fmean(accuracies),
        "std": statistics.stdev(accuracies) if len(runs) > 1 else 0.0,
        "runs": len(runs),
        "accuracies": accuracies,
        "balanced": statistics.fmean(per_class.values()),
        "per_class": per_class,
    }


@dataclass
class Scorer:
    """Scores sets on one dataset, behind one protocol's whitening or backbone."""

    data: Data
    front: Front
    hardware: Hardware
    seed: int
    factories: Mapping[str, NetworkFactory]
    _test: list[Tensor] | None = None

    @staticmethod
    def of(
        data: Data, protocol: Protocol, hardware: Hardware, seed: int, factories: Mapping[str, NetworkFactory]
    ) -> "Scorer":
        if is_backbone(name := protocol.recipe.network):
            return Scorer(data, Backbone(name, factories, data.corpus.pixel_range, hardware), hardware, seed, factories)
        return Scorer(
            data, fit_whitening(data.train, protocol.whitening).to(hardware.device), hardware, seed, factories
        )

    def on(self, data: Data) -> "Scorer":
        """The same whitening or backbone, for other data."""
        return replace(self, data=data, _test=None)

    def result(
        self, small: DistilledSet, protocol: Protocol, runs: int, baseline: bool, full_epochs: int
    ) -> dict[str, Any]:
        """One entry of `evaluate`'s results. The last two measures are DD-Ranking's."""
        score = self.score_set(small, protocol, runs)
        random = self.score_random(small, protocol, runs) if baseline else None
        full = self.score_full(protocol, full_epochs) if full_epochs else None
        hard = (
            self.score_set(replace(small, learned=None), protocol, runs)
            if full and small.learned is not None
            else score
        )
        return {
            "network": protocol.recipe.network,
            "protocol": protocol.name,
            **score,
            "random": random,
            "full": full,
            "improvement_over_random": random and score["mean"] - random["mean"],
            "hard_label_recovery": full and full["mean"] - hard["mean"],
        }

    def score_set(self, small: DistilledSet, protocol: Protocol, runs: int) -> dict[str, Any]:
        take = small.batch(self.front).__getitem__
        return self._summary([partial(self._run, take, len(small), protocol, i, "the set") for i in range(runs)])

    def score_random(self, small: DistilledSet, protocol: Protocol, runs: int) -> dict[str, Any]:
        """A new random subset of the same storage in each run. Results are cached."""
        jobs = []
        for number in range(runs):
            rng = stream(self.seed, "baseline", number)
            picks = [rows[torch.randperm(len(rows), generator=rng)[:size]] for rows, size in self._sizes(small)]
            jobs.append(partial(self._cached, torch.cat(picks), protocol, number, "a random subset"))
        return self._summary(jobs)

    def score_full(self, protocol: Protocol, epochs: int) -> dict[str, Any]:
        """The ceiling: one network trained on all the data, with its own head. Results are cached."""
        whole = replace(protocol, recipe=replace(protocol.recipe, epochs=epochs), ridge_head=False)
        return self._summary([partial(self._cached, torch.arange(len(self.data.train)), whole, 0, "all the data")])

    def train(
        self, take: Callable[[Tensor], Batch], count: int, protocol: Protocol, number: int, note: str
    ) -> Callable[[Tensor], Tensor]:
        """Train one fresh network on `count` examples. The result scores what comes out of `front`."""
        rng, shape = stream(self.seed, "evaluate", number), take(torch.arange(1)).shape
        trainer = Trainer.fresh(protocol.recipe, shape, len(self.data.classes), self.hardware, rng, self.factories)
        network = trainer.fit(take, count, rng, f"on {note}, run {number + 1}").network
        head: Callable[[Tensor], Tensor] = network.head
        if protocol.ridge_head:
            examples = take(torch.arange(count))
            head = ridge_weights(network.embed(examples.x), examples.target, KRR_RIDGE).__rmatmul__
        return lambda x: head(network.embed(x))

    def real(self, split: Split, index: Tensor) -> Callable[[Tensor], Batch]:
        """Batches from some of a split's images, by position in `index`."""
        if len(index) * math.prod(split.shape) > _KEPT_VALUES:
            examples = Examples(split, self.front)
            return lambda rows: examples.take(index[rows])
        labels = split.labels[index].to(self.hardware.device)
        x = self.front(split.images(index, self.hardware.device))
        return Batch.of(x, labels, centred_targets(labels, len(split.classes))).__getitem__

    def inputs(self, split: Split) -> Iterator[Tensor]:
        """A whole split as networks see it, in chunks."""
        rows = torch.arange(len(split)).split(max(1, (1 << 22) // math.prod(split.shape)))
        return map(Examples(split, self.front).inputs, rows)

    def _summary(self, jobs: Sequence[Callable[[], list[int]]]) -> dict[str, Any]:
        return summarise(self.hardware.world.share(jobs), self.data.test)

    def _run(
        self, take: Callable[[Tensor], Batch], count: int, protocol: Protocol, number: int, note: str
    ) -> list[int]:
        test = self.data.test
        if self._test is None and len(test) * math.prod(test.shape) <= _KEPT_VALUES:
            self._test = list(self.inputs(test))
        return correct_by_class(self.train(take, count, protocol, number, note), self._test or self.inputs(test), test)

    def _sizes(self, small: DistilledSet) -> list[tuple[Tensor, int]]:
        counts = small.labels.bincount(minlength=len(small.classes)).tolist()
        sizes = counts if small.form == "pixels" else [small.made_with["ipc"]] * len(counts)
        return list(zip(self.data.train.members, sizes, strict=True))

    def _cached(self, index: Tensor, protocol: Protocol, number: int, note: str) -> list[int]:
        data, machine = self.data, (self.hardware.device.type, self.hardware.bf16)
        key = (data.train.fingerprint, data.test.fingerprint, len(data.classes), index.tolist(), asdict(protocol))
        path = cache_folder("baselines") / f"{digest(_CACHE_VERSION, key, self.seed, number, machine)}.json"
        # A name does not say what a user's network is, and a probe is quicker to train again.
        cacheable = protocol.name != "probe" and protocol.recipe.network not in self.factories
        with suppress(OSError, ValueError):
            return json.loads(path.read_text())
        correct = self._run(self.real(data.train, index), len(index), protocol, number, note)
        if cacheable:
            with atomic(path) as temporary:
                temporary.write_text(json.dumps(correct))
        return correct

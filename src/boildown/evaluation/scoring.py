"""Train fresh networks on a set, and score them on the test split."""

import json
import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from boildown.core.files import atomic, cache_folder, digest
from boildown.core.hardware import Hardware
from boildown.core.randomness import stream
from boildown.core.task import Batch, NetworkFactory
from boildown.data.dataset import Data, Split
from boildown.evaluation.protocols import KRR_RIDGE, Protocol
from boildown.ops.ridge import ridge_weights
from boildown.ops.whitening import Whitening
from boildown.sets.distilled import DistilledSet
from boildown.training.preprocessing import fit_whitening
from boildown.training.stream import real_batch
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
    """Scores sets of one size on one dataset, under one protocol's whitening."""

    data: Data
    whitening: Whitening
    hardware: Hardware
    seed: int
    factories: Mapping[str, NetworkFactory]
    _test: list[Tensor] | None = None

    @staticmethod
    def of(
        data: Data, protocol: Protocol, hardware: Hardware, seed: int, factories: Mapping[str, NetworkFactory]
    ) -> "Scorer":
        return Scorer(
            data, fit_whitening(data.train, protocol.whitening).to(hardware.device), hardware, seed, factories
        )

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
        take = small.batch(self.whitening).__getitem__
        return summarise([self._run(take, len(small), protocol, i, "the set") for i in range(runs)], self.data.test)

    def score_random(self, small: DistilledSet, protocol: Protocol, runs: int) -> dict[str, Any]:
        """A new random subset of the same storage in each run. Results are cached."""
        results = []
        for number in range(runs):
            rng = stream(self.seed, "baseline", number)
            picks = [rows[torch.randperm(len(rows), generator=rng)[:size]] for rows, size in self._sizes(small)]
            results.append(self._cached(torch.cat(picks), protocol, number, "a random subset"))
        return summarise(results, self.data.test)

    def score_full(self, protocol: Protocol, epochs: int) -> dict[str, Any]:
        """The ceiling: one network trained on all the data, with its own head. Results are cached."""
        whole = replace(protocol, recipe=replace(protocol.recipe, epochs=epochs), ridge_head=False)
        return summarise([self._cached(torch.arange(len(self.data.train)), whole, 0, "all the data")], self.data.test)

    def _run(
        self, take: Callable[[Tensor], Batch], count: int, protocol: Protocol, number: int, note: str
    ) -> list[int]:
        rng, data = stream(self.seed, "evaluate", number), self.data
        trainer = Trainer.fresh(protocol.recipe, data.shape, len(data.classes), self.hardware, rng, self.factories)
        network = trainer.fit(take, count, rng, f"on {note}, run {number + 1}").network
        head: Callable[[Tensor], Tensor] = network.head
        if protocol.ridge_head:
            examples = take(torch.arange(count))
            head = ridge_weights(network.embed(examples.x), examples.target, KRR_RIDGE).__rmatmul__
        return correct_by_class(lambda x: head(network.embed(x)), self._test_chunks(), data.test)

    def _sizes(self, small: DistilledSet) -> list[tuple[Tensor, int]]:
        counts = small.labels.bincount(minlength=len(small.classes)).tolist()
        sizes = counts if small.form == "pixels" else [small.made_with["ipc"]] * len(counts)
        return list(zip(self.data.train.members, sizes, strict=True))

    def _cached(self, index: Tensor, protocol: Protocol, number: int, note: str) -> list[int]:
        data, machine = self.data, (self.hardware.device.type, self.hardware.bf16)
        key = (data.train.fingerprint, data.test.fingerprint, len(data.classes), index.tolist(), asdict(protocol))
        path = cache_folder("baselines") / f"{digest(_CACHE_VERSION, key, self.seed, number, machine)}.json"
        cacheable = protocol.recipe.network not in self.factories  # A name does not say what a user's network is.
        with suppress(OSError, ValueError):
            return json.loads(path.read_text())
        take: Callable[[Tensor], Batch] = lambda rows: real_batch(data.train, index[rows], self.whitening)  # noqa: E731
        if len(index) * math.prod(data.shape) <= _KEPT_VALUES:
            take = take(torch.arange(len(index))).__getitem__
        correct = self._run(take, len(index), protocol, number, note)
        if cacheable:
            with atomic(path) as temporary:
                temporary.write_text(json.dumps(correct))
        return correct

    def _test_chunks(self) -> Iterable[Tensor]:
        test = self.data.test
        chunks = (self.whitening(images.to(self.hardware.device)) for images in test.chunks(values=1 << 22))
        if self._test is None and len(test) * math.prod(test.shape) <= _KEPT_VALUES:
            self._test = list(chunks)
        return self._test or chunks

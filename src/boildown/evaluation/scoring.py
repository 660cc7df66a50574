"""Train fresh networks on a set or on real images, and score them on the test split."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boildown.core.files import digest
from boildown.core.hardware import Hardware
from boildown.core.protocol import Protocol
from boildown.core.randomness import stream
from boildown.core.task import Batch, NetworkFactory, centred_targets
from boildown.data.dataset import Data, Split
from boildown.evaluation import answer_cache
from boildown.evaluation.compressed import affordable_images, compressed
from boildown.evaluation.scores import answers_of, confusion, summarise
from boildown.forms import FORMS
from boildown.ops.whitening import Whitening
from boildown.sets.distilled import DistilledSet
from boildown.training.model import Model, train_model
from boildown.training.parallel import side_by_side
from boildown.training.preparation import Preparation, prepare
from boildown.training.real import Examples
from boildown.training.statistics import fit_whitening, zca_applies

_CACHE_VERSION = 3  # Raise it when training would give other numbers.
_KEPT_VALUES = 1 << 26  # Up to this size, images are prepared once and kept.
_MOST_SHARED_PIXELS = 64 * 64  # Networks for larger images keep every core busy, and each takes much memory.
_CEILING_IMAGES, _CEILING_EPOCHS = 150_000, 30  # A ceiling whose length is ours to choose sees the fewer of these.

Take = Callable[[Tensor], Batch]


class SoftLabels(NamedTuple):
    """A teacher's probabilities for real images."""

    fingerprint: str
    of: Callable[[Tensor], Tensor]


class Run(NamedTuple):
    """One fresh network to train and test."""

    key: str  # It stands for all that the answers depend on.
    examples: Callable[[], Take]
    size: int
    protocol: Protocol
    seed: int
    number: int
    note: str


@dataclass
class Scorer:
    """Scores sets on one dataset, behind one protocol's preparation. Each score is of a protocol's first network."""

    data: Data
    preparation: Preparation
    hardware: Hardware
    seed: int
    factories: Mapping[str, NetworkFactory]
    prepared_for: str  # The fingerprint of the split that the preparation was fitted on.
    _test: list[Tensor] | None = None
    _answers: dict[str, Tensor] = field(default_factory=dict)
    _preparing: Lock = field(default_factory=Lock)

    @staticmethod
    def of(
        data: Data, protocol: Protocol, hardware: Hardware, seed: int, factories: Mapping[str, NetworkFactory]
    ) -> Scorer:
        whitening = fit_whitening(data.train, protocol.whitening)
        preparation = prepare(protocol, whitening, data.corpus.pixel_range, hardware, factories)
        return Scorer(data, preparation, hardware, seed, factories, data.train.fingerprint)

    @staticmethod
    def as_fitted(
        small: DistilledSet,
        data: Data,
        protocol: Protocol,
        hardware: Hardware,
        seed: int,
        factories: Mapping[str, NetworkFactory],
    ) -> Scorer:
        """Behind the whitening that `fit()` has. A file has no room for ZCA's matrix, and holds a spectral one."""
        if protocol.whitening != small.protocol.whitening or not zca_applies(protocol.whitening, small.shape):
            return Scorer.of(data, protocol, hardware, seed, factories)
        preparation = prepare(protocol, Whitening(small.whitening), small.pixel_range, hardware, factories)
        stored = digest({name: part.tolist() for name, part in small.whitening.items()})
        return Scorer(data, preparation, hardware, seed, factories, stored)

    def on(self, data: Data) -> Scorer:
        """The same preparation, for other data."""
        return replace(self, data=data, _test=None, _answers={})

    def score(self, runs: Sequence[Run]) -> dict[str, Any]:
        return summarise(self.answers(runs), self.data.test)

    def score_set(self, small: DistilledSet, protocol: Protocol, runs: int) -> dict[str, Any]:
        answers, test = self.answers(self.runs_on_set(small, protocol, runs)), self.data.test
        return summarise(answers, test) | {"confusion": confusion(answers, test)}

    def score_random(self, small: DistilledSet, protocol: Protocol, runs: int) -> dict[str, Any]:
        return self.score(self.runs_on_random(small, protocol, runs))

    def score_real(self, subsets: Sequence[Tensor], protocol: Protocol, note: str) -> dict[str, Any]:
        return self.score(self.runs_on_real(subsets, protocol, note))

    def score_full(self, protocol: Protocol, epochs: int | None = None) -> dict[str, Any]:
        """The ceiling: one network trained on all the data, with its own head."""
        recipe = (run := self.run_on_all(protocol, epochs)).protocol.recipe
        passes = recipe.epochs or round(recipe.updates(run.size) * min(1, recipe.batch / run.size))
        return self.score([run]) | {"epochs": passes}

    def known_full(self, protocol: Protocol) -> dict[str, Any] | None:
        """The default ceiling, if it has been trained before."""
        run = self.run_on_all(protocol)
        return self.score_full(protocol) if self.hardware.world.lead(lambda: self._known(run) is not None) else None

    def runs_on_set(self, small: DistilledSet, protocol: Protocol, count: int) -> list[Run]:
        def examples() -> Take:
            return small.batch(self.preparation, protocol).__getitem__

        content = digest(small.digest(), small.labels.tolist(), small.pixel_range)
        return [self._run(content, examples, len(small), protocol, self.seed, i, "the set") for i in range(count)]

    def runs_on_random(
        self, small: DistilledSet, protocol: Protocol, count: int, soft: SoftLabels | None = None
    ) -> list[Run]:
        """A new random subset of the same storage for each run and each network."""
        draws, sizes = [], list(zip(self.data.train.members, real_sizes(small), strict=True))
        for number in range(count):
            rng = stream(self.seed, "baseline", protocol.recipe.network, number)
            draws.append(torch.cat([rows[torch.randperm(len(rows), generator=rng)[:size]] for rows, size in sizes]))
        return self.runs_on_real(draws, protocol, "a random subset", small, soft)

    def runs_on_real(
        self,
        subsets: Sequence[Tensor],
        protocol: Protocol,
        note: str,
        beside: DistilledSet | None = None,
        soft: SoftLabels | None = None,
    ) -> list[Run]:
        """One on each subset of the training split.

        `beside` a set whose budget was bytes, each subset is compressed to the size of its file.
        """
        size, runs = beside.file_size() if beside and beside.by_bytes else None, []
        protocol = protocol if soft else protocol.with_hard_labels()
        for number, index in enumerate(subsets):
            content = digest(index.tolist(), size, soft and soft.fingerprint)
            examples = partial(self.real, self.data.train, index, size, soft)
            runs.append(self._run(content, examples, len(index), protocol, self.seed, number, note))
        return runs

    def answers(self, runs: Sequence[Run]) -> list[Tensor]:
        """Each run's answers on the test split. None is trained twice."""
        world, jobs = self.hardware.world, [partial(self._answered, run) for run in runs]
        found = world.share(jobs) if world.size > 1 else self.at_once(jobs)
        self._answers |= {run.key: answers for run, answers in zip(runs, found, strict=True)}
        return found

    def at_once[T](self, jobs: Sequence[Callable[[], T]], stage: str = "Training") -> list[T]:
        """Side by side, unless images are large or their preparation keeps every core busy."""
        if math.prod(self.data.train.shape[1:]) > _MOST_SHARED_PIXELS or self.preparation.is_costly:
            return [job() for job in jobs]
        return side_by_side(jobs, self.hardware, stage)

    def train(self, take: Take, count: int, protocol: Protocol, number: int, note: str) -> Model:
        """Train one fresh network on `count` prepared examples."""
        return self._trained(take, count, protocol, self.seed, number, note)

    def train_on_set(self, small: DistilledSet, protocol: Protocol, note: str) -> Model:
        return self.train(small.batch(self.preparation, protocol).__getitem__, len(small), protocol, 0, note)

    def real(self, split: Split, index: Tensor, size: int | None = None, soft: SoftLabels | None = None) -> Take:
        """Batches from some of a split's images, by position in `index`. With a `size`, they share that many bytes."""
        device, classes = self.hardware.device, len(split.classes)
        if size is None and soft is None and len(index) * math.prod(split.shape) > _KEPT_VALUES:
            examples = Examples(split, self.preparation)
            return lambda rows: examples.take(index[rows])
        labels, images = split.labels[index].to(device), split.images(index)
        images = images if size is None else compressed(images, split.pixel_range, size)[0]
        targets = soft.of(images).to(device) - 1 / classes if soft else centred_targets(labels, classes)
        return Batch.of(self.preparation(images.to(device)), labels, targets).__getitem__

    def inputs(self, split: Split) -> Iterator[Tensor]:
        """A whole split as networks see it, in chunks."""
        rows = torch.arange(len(split)).split(self.preparation.rows_at_once(split))
        return map(self.preparation.inputs_of(split), rows)

    def run_on_all(self, protocol: Protocol, epochs: int | None = None) -> Run:
        """By default, the protocol's own training, unless its length was set with small sets alone in mind.

        Its seed is fixed, so that every set from this data shares it.
        """
        train, recipe = self.data.train, protocol.recipe
        if epochs is None and not recipe.steps_grow:
            least = recipe.steps / math.ceil(len(train) / recipe.batch)
            epochs = math.ceil(max(least, min(_CEILING_EPOCHS, _CEILING_IMAGES / len(train))))
        whole = replace(protocol.with_hard_labels(), ridge_head=False)
        whole = whole.changed(epochs=epochs) if epochs and not protocol.is_solved else whole
        examples = partial(self.real, train, torch.arange(len(train)))
        return self._run("all", examples, len(train), whole, 0, 0, "all the data")

    def _run(
        self,
        content: str,
        examples: Callable[[], Take],
        size: int,
        protocol: Protocol,
        seed: int,
        number: int,
        note: str,
    ) -> Run:
        data = self.data.train.fingerprint, self.data.test.fingerprint, self.prepared_for, len(self.data.classes)
        machine = self.hardware.device.type, self.hardware.bf16, self.preparation.fingerprint
        key = digest(_CACHE_VERSION, data, machine, content, asdict(protocol), seed, number)
        return Run(key, examples, size, protocol, seed, number, note)

    def _is_cached(self, run: Run) -> bool:
        """A name does not say what a user's network is. A pretrained model is known by its fingerprint."""
        return bool(run.protocol.pretrained_model) or run.protocol.recipe.networks[0] not in self.factories

    def _known(self, run: Run) -> Tensor | None:
        if run.key in self._answers:
            return self._answers[run.key]
        return answer_cache.read(run.key) if self._is_cached(run) else None

    def _answered(self, run: Run) -> Tensor:
        if (answers := self._known(run)) is not None:
            return answers
        test = self.data.test
        with self._preparing:
            take = run.examples()
            if self._test is None and len(test) * math.prod(test.shape) <= _KEPT_VALUES:
                self._test = list(self.inputs(test))
        model = self._trained(take, run.size, run.protocol, run.seed, run.number, run.note)
        answers = answers_of(model, self._test or self.inputs(test))
        if self._is_cached(run):
            answer_cache.write(run.key, answers)
        return answers

    def _trained(self, take: Take, count: int, protocol: Protocol, seed: int, number: int, note: str) -> Model:
        rng, classes = stream(seed, "evaluate", number), len(self.data.classes)
        note = f"{protocol.recipe.networks[0]} on {note}, run {number + 1}"
        return train_model(protocol, take, count, classes, self.hardware, rng, self.factories, note)


def real_sizes(small: DistilledSet) -> list[int]:
    """How many real images of each class take the storage that the set does."""
    counts = small.labels.bincount(minlength=len(small.classes)).tolist()
    if small.by_bytes:
        each = max(1, affordable_images(small.file_size(), small.shape) // sum(map(bool, counts)))
        return [each if count else 0 for count in counts]
    return [small.sizes.ipc] * len(counts) if FORMS[small.form].compact else counts

"""The learners that judge real images: a small network on pixels, or a linear head on each pretrained model."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from boildown.core.hardware import Hardware, onto
from boildown.core.progress import announce
from boildown.core.protocol import Protocol, Sizes, named
from boildown.core.randomness import stream
from boildown.core.task import Batch, NetworkFactory, centred_targets
from boildown.data.dataset import Split
from boildown.ops.clustering import spread_of
from boildown.training.model import Model, train_model
from boildown.training.preparation import Lookup, prepare
from boildown.training.statistics import fit_whitening

MOST_PHOTOS, _PHOTOS_AT_ONCE = 20_000, 16


@dataclass(frozen=True)
class Inputs:
    """A split as each learner sees it."""

    split: Split
    lookups: Sequence[Lookup]
    rows_at_once: int

    def chunks(self, rows: Tensor) -> Iterator[list[Tensor]]:
        for some in rows.split(self.rows_at_once):
            yield [lookup(some) for lookup in self.lookups]


@dataclass(frozen=True)
class Ensemble:
    """One trained model for each learner."""

    models: Sequence[Model]

    @torch.no_grad()
    def logits(self, inputs: Sequence[Tensor]) -> Tensor:
        """[models, n, classes]"""
        return torch.stack([model(x).cpu() for model, x in zip(self.models, inputs, strict=True)]).nan_to_num()

    def correct(self, inputs: Inputs) -> Tensor:
        """[n]: the share of the models that gets each image of a split right."""
        answers = [self.logits(x).argmax(2) for x in inputs.chunks(torch.arange(len(inputs.split)))]
        return (torch.cat(answers, 1) == inputs.split.labels).float().mean(0)

    def confidence(self, inputs: Inputs, rows: Tensor) -> tuple[Tensor, Tensor]:
        """[n] each: the mean probability of an image's own class, and that of the likeliest class."""
        own, highest, done = [torch.empty(0)], [torch.empty(0)], 0
        for x in inputs.chunks(rows) if len(rows) else ():
            probabilities = self.logits(x).softmax(2).mean(0)
            labels = inputs.split.labels[rows[done : (done := done + len(probabilities))]]
            own.append(probabilities.gather(1, labels[:, None])[:, 0])
            highest.append(probabilities.amax(1))
        return torch.cat(own), torch.cat(highest)

    @torch.no_grad()
    def features(self, inputs: Inputs, rows: Tensor) -> Tensor:
        """All the models' features side by side. Each model's are centred, and have a total variance of 1."""

        def embedded(each: Sequence[Tensor]) -> list[Tensor]:
            pairs = zip(self.models, each, strict=True)
            return [model.network.embed(model.standardise(x)).cpu() for model, x in pairs]

        parts = [torch.cat(own) for own in zip(*map(embedded, inputs.chunks(rows)), strict=True)]
        return torch.cat([(own - own.mean(0)) / spread_of(own) for own in parts], 1)


class Learners:
    """Trains on parts of one split. Only `plain` and `pretrained` suit real images, so other protocols get `plain`."""

    def __init__(
        self, train: Split, protocol: Protocol, hardware: Hardware, seed: int, factories: Mapping[str, NetworkFactory]
    ) -> None:
        self.hardware, self.seed, self.factories = hardware, seed, factories
        self.are_heads = protocol.is_solved
        if protocol.name not in ("plain", "pretrained"):
            protocol = named("plain", Sizes(train.shape[0], len(train.classes), 1)).changed(flip=protocol.recipe.flip)
        self.networks = protocol.recipe.networks  # That the picks are for.
        self.protocols = replace(protocol.changed(loss="ce"), hard_labels=True).for_picking()
        whitening = fit_whitening(train, "none")
        self.preparations = [prepare(one, whitening, train.pixel_range, hardware, factories) for one in self.protocols]
        self.train = self.inputs(train)

    def inputs(self, split: Split) -> Inputs:
        lookups = [preparation.inputs_of(split) for preparation in self.preparations]
        lookups = [_Remembered(lookup) for lookup in lookups] if self.are_heads else lookups
        return Inputs(split, lookups, self.preparations[0].rows_at_once(split))

    def affordable(self, inputs: Inputs, seconds: float | None, least: int) -> tuple[Tensor, bool]:
        """The rows to work with, and whether `seconds` made them fewer. Only photos cost so much to look at."""
        if not self.are_heads:
            return torch.arange(len(inputs.split)), False
        rows, started = inputs.split.in_turns(stream(self.seed, "photos"))[: max(MOST_PHOTOS, least)], time.monotonic()
        for done in range(0, len(rows), _PHOTOS_AT_ONCE):
            if done >= least and seconds is not None and time.monotonic() > started + seconds:
                return rows[:done].sort().values, True
            announce("Backbone features", done / len(rows))
            next(inputs.chunks(rows[done : done + _PHOTOS_AT_ONCE]))
        return rows.sort().values, False

    def prepared(self, images: Tensor) -> list[Tensor]:
        return [preparation(images.to(preparation.device)) for preparation in self.preparations]

    def updates(self, examples: int) -> int:
        """The protocol's own, for so many images. A head takes none."""
        return self.protocols[0].recipe.updates(examples)

    def fit(
        self,
        rows: Tensor,
        purpose: str,
        updates: int | None = None,
        soft: Tensor | None = None,
        network: str | None = None,
    ) -> Ensemble:
        """Train on some rows, for `updates` or as long as the protocol does. `soft` has their probabilities."""
        labels, models = self.train.split.labels[rows], []
        for protocol, lookup in zip(self.protocols, self.train.lookups, strict=True):
            protocol = protocol.changed(network=network) if network else protocol
            models.append(self._fitted(protocol, partial(_among, lookup, rows), labels, purpose, updates, soft))
        return Ensemble(models)

    def fit_images(self, images: Lookup, labels: Tensor, updates: int) -> Model:
        """Train the first learner on other images than the split's, which `images` gives by index."""
        purpose = f"a student of {len(labels):,} images"
        return self._fitted(self.protocols[0], lambda at: self.prepared(images(at))[0], labels, purpose, updates, None)

    def _fitted(
        self, protocol: Protocol, inputs: Lookup, labels: Tensor, purpose: str, updates: int | None, soft: Tensor | None
    ) -> Model:
        classes, device = len(self.train.split.classes), self.hardware.device
        protocol = protocol if soft is None else protocol.with_soft_labels()
        protocol = protocol if updates is None else protocol.changed(steps=updates, steps_grow=False)

        def take(at: Tensor) -> Batch:
            own = onto(labels[at], device)
            targets = centred_targets(own, classes) if soft is None else onto(soft[at], device) - 1 / classes
            return Batch.of(inputs(at), own, targets)

        rng = stream(self.seed, "learner", purpose)
        return train_model(protocol, take, len(labels), classes, self.hardware, rng, self.factories, purpose)


def _among(lookup: Lookup, rows: Tensor, at: Tensor) -> Tensor:
    return lookup(rows[at])


class _Remembered:
    """Keeps the features that have been asked for. Finding them in the cache on disk means hashing each photo."""

    def __init__(self, lookup: Lookup) -> None:
        self.lookup, self.known = lookup, dict[int, Tensor]()

    def __call__(self, rows: Tensor) -> Tensor:
        if missing := [row for row in rows.tolist() if row not in self.known]:
            self.known.update(zip(missing, self.lookup(torch.tensor(missing)), strict=True))
        return torch.stack([self.known[row] for row in rows.tolist()])

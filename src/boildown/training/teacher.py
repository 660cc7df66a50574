"""A model of all the training images. It says which are learnable, and gives soft labels."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Generator, Tensor

from boildown.core import tensorfile
from boildown.core.errors import InputError
from boildown.core.files import cache_folder, digest
from boildown.core.hardware import Hardware
from boildown.core.protocol import Protocol
from boildown.core.task import NetworkFactory, Task
from boildown.data.dataset import Split
from boildown.training.ensemble import MOST_PHOTOS, Ensemble, Learners
from boildown.training.parallel import side_by_side
from boildown.training.untrained import untrained_model

_CACHE_VERSION = 1  # Raise it when training would give other weights.
_LEAD = 2  # Its updates over its student's. A teacher that knows far more picks images that the student cannot learn.
_MEMORISING_EPOCHS = 12  # After more, a network has begun to learn wrong labels by heart.
_TEMPERATURE = 2.0
_TRIAL_UPDATES, _LEAST_UPDATES = 10, 20
_CHUNK_VALUES = 1 << 21


class Teacher:
    def __init__(self, learners: Learners, examples: int | None = None, seconds: float | None = None) -> None:
        """It suits a set of `examples` images, or else is the protocol's own training. `seconds` may cut it short."""
        self.learners, train = learners, learners.train.split
        least = max(examples or 0, 2 * len(train.classes))
        self.rows, hurried = learners.hardware.world.lead(lambda: learners.affordable(learners.train, seconds, least))
        self.updates = wanted = updates_for(learners, examples)
        self._path = self._cached_as()
        if seconds is not None and wanted and not (self._path and self._path.exists()):
            trainings = 2 if self._memorises else 1
            affordable = int(seconds / trainings / seconds_per_update(learners))
            self.updates = learners.hardware.world.lead(lambda: min(wanted, max(_LEAST_UPDATES, affordable)))
            self._path = self._cached_as()
        self.cut_short = hurried or self.updates < wanted
        self.ensemble = self._kept() or self._trained()
        self._confidence = torch.full((2, len(train)), torch.nan)

    @staticmethod
    def of(
        train: Split,
        protocol: Protocol,
        hardware: Hardware,
        seed: int,
        factories: Mapping[str, NetworkFactory],
        examples: int | None = None,
    ) -> Teacher:
        return Teacher(Learners(train, protocol, hardware, seed, factories), examples)

    @staticmethod
    def for_task(train: Split, task: Task, seconds: float | None = None) -> Teacher:
        return Teacher(learners_for(train, task), task.examples, seconds)

    @staticmethod
    def seconds_needed(train: Split, task: Task) -> float:
        """If it is not in the cache."""
        learners = learners_for(train, task)
        if learners.are_heads:
            return min(len(train), MOST_PHOTOS) * seconds_per_image(learners)
        return updates_for(learners, task.examples) * seconds_per_update(learners)

    def soft_labels(self, images: Tensor) -> Tensor:
        """[n, classes] probabilities for images on the pixel scale."""
        learners, rows = self.learners, []
        mirror = learners.protocols[0].recipe.flip and not learners.are_heads
        for some in images.split(max(1, _CHUNK_VALUES // images[0].numel())):
            views = [some, some.flip(3)] if mirror else [some]
            logits = torch.cat([self.ensemble.logits(learners.prepared(view)) for view in views]).mean(0)
            rows.append((logits if learners.are_heads else logits / _TEMPERATURE).softmax(1))
        return torch.cat(rows)

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        """The first model's, for images on the pixel scale."""
        model = self.ensemble.models[0]
        return model.network.embed(model.standardise(self.learners.prepared(images)[0])).cpu()

    def confidence(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For training images: the probability of each one's label, and that of the likeliest class.

        A model that has learned an image by heart would vouch for any label, so another is then asked.
        """
        new = rows[self._confidence[0, rows].isnan()]
        for fold, judge in enumerate(self._judges):
            own = new[self._folds[new] == fold]
            self._confidence[:, own] = torch.stack(judge.confidence(self.learners.train, own))
        return self._confidence[0, rows], self._confidence[1, rows]

    @property
    def _memorises(self) -> bool:
        seen = self.updates * self.learners.protocols[0].recipe.batch
        return self.learners.are_heads or seen > _MEMORISING_EPOCHS * len(self.rows)

    @cached_property
    def _folds(self) -> Tensor:
        """[n]: which judge each image has. Every other image of a class goes to the second."""
        labels = self.learners.train.split.labels
        folds = torch.zeros_like(labels)
        if self._memorises:
            folds[self.rows[labels[self.rows].argsort(stable=True)][1::2]] = 1
        return folds

    @cached_property
    def _judges(self) -> list[Ensemble]:
        if not self._memorises:
            return [self.ensemble]
        halves = [self.rows[self._folds[self.rows] != fold] for fold in (0, 1)]
        if min(map(len, halves)) < 2:
            return [self.ensemble] * 2
        jobs = [partial(self.learners.fit, half, f"judge {i + 1}", self.updates // 2) for i, half in enumerate(halves)]
        return [job() for job in jobs] if self.learners.are_heads else side_by_side(jobs, self.learners.hardware)

    @property
    def fingerprint(self) -> str:
        learners, train = self.learners, self.learners.train.split
        machine = learners.hardware.device.type, learners.hardware.bf16, _CACHE_VERSION
        training = [asdict(protocol) for protocol in learners.protocols], self.updates, len(self.rows), learners.seed
        prepared = [preparation.fingerprint for preparation in learners.preparations]
        return digest(train.fingerprint, len(train.classes), training, prepared, machine)

    def _cached_as(self) -> Path | None:
        """A head takes seconds on cached features, and a name does not say what a user's network is."""
        if self.learners.are_heads or self.learners.protocols[0].recipe.network in self.learners.factories:
            return None
        with suppress(InputError):
            return cache_folder("teachers") / f"{self.fingerprint}.safetensors"
        return None

    def _kept(self) -> Ensemble | None:
        learners, train = self.learners, self.learners.train.split
        with suppress(InputError):
            if self._path:
                weights = tensorfile.read(self._path, "teacher", 1)
                model = untrained_model(
                    learners.protocols[0], train.shape, len(train.classes), learners.hardware, Generator(), {}
                )
                model.load_state_dict(weights)
                return Ensemble([model])
        return None

    def _trained(self) -> Ensemble:
        ensemble = self.learners.fit(self.rows, "the teacher", self.updates)
        with suppress(OSError):
            if self._path:
                tensorfile.write(self._path, "teacher", 1, ensemble.models[0].state_dict())
        return ensemble


def learners_for(train: Split, task: Task) -> Learners:
    return Learners(train, task.protocol, task.hardware, task.seed, task.factories)


def seconds_per_update(learners: Learners) -> float:
    """The first trial warms up."""
    rows, times = learners.train.split.spread(200), []
    for _ in range(2):
        started = time.monotonic()
        learners.fit(rows, "a trial", _TRIAL_UPDATES)
        times.append(time.monotonic() - started)
    return min(times) / _TRIAL_UPDATES


def seconds_per_image(learners: Learners) -> float:
    """To prepare one that is not in the cache."""
    images, started = (
        torch.rand(4, *learners.train.split.shape, generator=Generator().manual_seed(time.time_ns())),
        time.monotonic(),
    )
    learners.prepared(images)
    return (time.monotonic() - started) / len(images)


def updates_for(learners: Learners, examples: int | None) -> int:
    own = learners.updates(len(learners.train.split))
    return own if examples is None else min(own, _LEAD * learners.updates(examples))

"""Show each class's images to an init or a selector."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Generator, Tensor
from torch.nn import functional

from boildown.core.contracts import Selection
from boildown.core.errors import InputError, choose, first_few
from boildown.core.hardware import Hardware
from boildown.core.progress import announce
from boildown.core.randomness import stream
from boildown.core.recipe import Recipe
from boildown.core.task import Task
from boildown.data.dataset import Data, Split
from boildown.data.generated import Surrogate
from boildown.engine.copies import neighbours
from boildown.engine.grow import grown
from boildown.inits import INITS, REAL_STARTS, SELECTORS, filled_up, select_members
from boildown.ops.likeness import CROWD, copy_excess
from boildown.ops.whitening import Whitening
from boildown.sets.distilled import DistilledSet
from boildown.training.describing import Describer, sample_photos, sample_size
from boildown.training.preparation import Preparation, Whitened
from boildown.training.real import Examples
from boildown.training.statistics import fit_whitening
from boildown.training.trainer import Trainer

log = logging.getLogger(__name__)

_MOST_PIXEL_FEATURES = 1024
_CHUNK_VALUES = 1 << 20
_GROWING_SHARE = 0.5  # Of --time, when `grow` gives the starts.


@dataclass(frozen=True)
class ClassMembers:
    split: Split
    index: Tensor
    space: Whitening
    embed: Callable[[Tensor], Tensor]  # From indices in the split.

    def __len__(self) -> int:
        return len(self.index)

    def images(self, rows: Tensor) -> Tensor:
        return self.split.images(self.index[rows])

    def features(self, rows: Tensor) -> Tensor:
        return self.embed(self.index[rows])

    def groups(self, rows: Tensor) -> Tensor:
        return self.split.groups_among(self.index[rows])


def _pixel_features(images: Tensor) -> Tensor:
    block = math.ceil(math.sqrt(images[0].numel() / _MOST_PIXEL_FEATURES))
    return (functional.avg_pool2d(images, block, ceil_mode=True) if block > 1 else images).flatten(1)


def _pixels_of(split: Split, index: Tensor) -> Tensor:
    return torch.cat([_pixel_features(chunk) for chunk in split.chunks(index)])


def _network_features(examples: Examples, task: Task) -> Callable[[Tensor], Tensor]:
    """The features of a narrow network after a short training on the real data."""
    recipe = Recipe(loss="ce", lr=3e-3, steps=200, batch=64, warmup=20, schedule="cosine")
    trainer = Trainer.for_task(recipe, task, rng := stream(task.seed, "embed"))
    trainer.fit(examples.take, len(examples), rng, "features for selection")
    return trainer.network.embed


@dataclass(frozen=True)
class Starts:
    """The training images, class by class, with the features that selectors compare."""

    split: Split
    task: Task
    whitening: Whitening  # For inits, which work on the CPU. Selectors do not use it.
    preparation: Preparation
    features: str

    @staticmethod
    def of(split: Split, task: Task, features: str) -> Starts:
        whitening = fit_whitening(split, task.protocol.whitening)
        return Starts(split, task, whitening, Whitened(whitening, task.protocol.whitening), features)

    def images(self, init: str, count: int, seconds: float | None = None) -> Tensor:
        """Return `count` images of each class in turn. `seconds` is the run's --time."""
        if init in INITS:
            return torch.cat([INITS[init](members, count, rng) for members, rng in self._classes(init, count)])
        picks = self.selected(init, count, seconds and _GROWING_SHARE * seconds).indices
        labels, filled = self.split.labels[picks], []
        for c, index in enumerate(self.split.members):
            members = ClassMembers(self.split, index, self.whitening, partial(_pixels_of, self.split))
            images = self.split.images(picks[labels == c])
            filled.append(filled_up(images, count, members, stream(self.task.seed, "fill", c)))
        return torch.cat(filled)

    def selected(self, selector: str, count: int, seconds: float | None = None) -> Selection:
        """Return up to `count` indices of each class in turn, with weights for the mean over the whole split."""
        if selector == "grow":
            return grown(self.split, self.task, count, seconds)
        indices, weights = [], []
        for everyone, (members, rng) in zip(self.split.members, self._classes(selector, count), strict=True):
            chosen = select_members(SELECTORS[selector], members, count, rng)
            indices.append(members.index[chosen.indices])
            weights.append(chosen.weights * len(everyone) / len(self.split))
        return Selection(torch.cat(indices), torch.cat(weights))

    def _embedding(self) -> Callable[[Tensor], Tensor]:
        if self.features == "pixels":
            return partial(_pixels_of, self.split)
        if self.task.protocol.backbone:
            describers = Describer.all_for(self.task, self.split.pixel_range)
            return lambda index: torch.cat([each.features_of(self.split, index) for each in describers], 1)
        examples, step = Examples(self.split, self.preparation), max(1, _CHUNK_VALUES // self.task.values)
        embed = _network_features(examples, self.task)
        return lambda index: torch.cat([embed(examples.inputs(rows)).cpu() for rows in index.split(step)])

    def _classes(self, init: str, count: int) -> Iterator[tuple[ClassMembers, Generator]]:
        """A pretrained model's features cost so much that a sample must do."""
        embed, candidates = self._embedding(), list(self.split.members)
        if self.task.protocol.backbone and self.features == "network" and init != "random":
            candidates = sample_photos(self.split, sample_size(self.task.classes, count), least=count)
        for c, index in enumerate(candidates):
            announce("Selecting", c / self.task.classes)
            yield ClassMembers(self.split, index, self.whitening, embed), stream(self.task.seed, "init", c)


def check_init(init: str, private: bool) -> None:
    choose("init", init, dict.fromkeys([*INITS, *REAL_STARTS]))
    if private and init in REAL_STARTS:
        raise InputError(
            f"The init {init} starts from real images, as --boost and most paper presets do, which a private run "
            "cannot. Leave that option out, or add --init centres."
        )


def unused_features(init: str) -> dict[str, str]:
    reasons = {"random": "random compares no images", "noise": "noise compares no images", "grow": "grow has its own"}
    return {"features": reasons[init]} if init in reasons else {}


def advise_on_start(init: str, task: Task, data: Data) -> None:
    """Warn of a synthetic set that will not be small, or that cannot hide its training images."""
    if isinstance(data, Surrogate):
        return
    if task.examples >= len(data.train):
        log.warning("The set will be no smaller than the %d training images. Lower --ipc.", len(data.train))
    if init in REAL_STARTS:
        log.warning("The set starts from real images, which may stay recognisable in it.")
    elif rare := [data.classes[c] for c in data.train.classes_with_fewer(CROWD)]:
        log.warning(
            "Classes with fewer than %d different pictures cannot hide them in a crowd, so their images are "
            "blurred: %s. Add pictures, or keep real ones with prune if the set will not be shared.",
            CROWD,
            first_few(rare),
        )


def blends(split: Split, counts: Sequence[int], rng: Generator) -> tuple[Tensor, Tensor]:
    """The default starts and their labels, with `counts` images of each class that has any."""
    space, present = fit_whitening(split, "none"), [c for c, index in enumerate(split.members) if len(index)]
    members = (ClassMembers(split, split.members[c], space, partial(_pixels_of, split)) for c in present)
    images = [INITS["centres"](own, counts[c], rng) for c, own in zip(present, members, strict=True)]
    return torch.cat(images), torch.tensor([c for c in present for _ in range(counts[c])])


def _as_before(small: DistilledSet, split: Split) -> Starts | None:
    """The starts of the run that made a set, if `split` is what it was made from."""
    if not small.run or small.origin.fingerprints != [split.fingerprint] or small.protocol.backbone:
        return None
    run, counts = small.run, tuple(map(len, split.members))
    protocol = replace(small.protocol, whitening=run.settings.get("whitening", small.protocol.whitening))
    task = Task(small.shape, counts, run.ipc, Hardware.detect("cpu"), protocol, run.seed)
    return Starts.of(split, task, run.settings["features"])


def starting_rows(small: DistilledSet, split: Split) -> Tensor:
    """The indices of the real images that a set was picked from or started from, as far as they can be told."""
    if not (small.run and small.run.init in REAL_STARTS and (starts := _as_before(small, split))):
        return torch.arange(0)
    return starts.selected(small.run.init, small.run.starts).indices


def starts_again(small: DistilledSet, split: Split) -> list[Tensor] | None:
    """Make a set's starting images again, class by class, if `split` is what it was made from.

    The file does not hold them. Reports get shared, so those that copy a training image are left out, and so are
    all of a class with too few pictures to hide in.
    """
    if not (small.run and small.run.method not in (*REAL_STARTS, "paint") and (starts := _as_before(small, split))):
        return None
    images = starts.images(small.run.init, small.run.starts).chunk(len(small.classes))
    exposed = set(split.classes_with_fewer(CROWD))
    return [
        own[:0] if c in exposed else own[copy_excess(own, neighbours(own, split, c)) <= 0]
        for c, own in enumerate(images)
    ]

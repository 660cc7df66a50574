"""Show each class's images to an init or a selector."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn import functional

from boildown.core.contracts import Selection
from boildown.core.hardware import Hardware
from boildown.core.progress import announce
from boildown.core.randomness import stream
from boildown.core.recipe import Recipe
from boildown.core.task import Task
from boildown.data.dataset import Split
from boildown.engine.copies import neighbours
from boildown.inits import INITS, SELECTORS, select_members
from boildown.networks.pretrained import is_backbone
from boildown.ops.likeness import copy_excess
from boildown.ops.whitening import Whitening
from boildown.sets.distilled import DistilledSet
from boildown.training.backbone import Backbone
from boildown.training.preprocessing import fit_whitening
from boildown.training.stream import Examples
from boildown.training.trainer import Trainer

_MOST_PIXEL_FEATURES = 1024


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


def _pixel_features(images: Tensor) -> Tensor:
    block = math.ceil(math.sqrt(images[0].numel() / _MOST_PIXEL_FEATURES))
    return (functional.avg_pool2d(images, block, ceil_mode=True) if block > 1 else images).flatten(1)


def _network_features(split: Split, task: Task, whitening: Whitening) -> Callable[[Tensor], Tensor]:
    """The features of a narrow network after a short training on the real data."""
    recipe, rng = (
        Recipe(loss="ce", lr=3e-3, steps=200, batch=64, warmup=20, schedule="cosine"),
        stream(task.seed, "embed"),
    )
    device, trainer = task.hardware.device, Trainer.for_task(recipe, task, rng)
    on_device = Whitening(whitening.state_dict()).to(device)
    trainer.fit(Examples(split, on_device).take, len(split), rng, "features for selection")
    return lambda images: trainer.network.embed(on_device(images.to(device))).cpu()


@dataclass(frozen=True)
class Starts:
    """The training images, class by class, with the features that selectors compare."""

    split: Split
    task: Task
    whitening: Whitening
    features: str
    backbone: Backbone | None = None

    def images(self, init: str, count: int) -> Tensor:
        """Return `count` images of each class in turn."""
        return torch.cat([INITS[init](members, count, rng) for members, rng in self._classes()])

    def selected(self, selector: str, count: int) -> Selection:
        """Return up to `count` indices of each class in turn, with weights for the mean over the whole split."""
        indices, weights = [], []
        for members, rng in self._classes():
            chosen = select_members(SELECTORS[selector], members, count, rng)
            indices.append(members.index[chosen.indices])
            weights.append(chosen.weights * len(members) / len(self.split))
        return Selection(torch.cat(indices), torch.cat(weights))

    def _embedding(self) -> Callable[[Tensor], Tensor]:
        if self.backbone and self.features == "network":
            stored = self.backbone.features_of(self.split)
            return lambda index: torch.from_numpy(stored[index.numpy()]).flatten(1)
        pixels = self.features == "pixels"
        embed = _pixel_features if pixels else _network_features(self.split, self.task, self.whitening)
        return lambda index: torch.cat([embed(chunk) for chunk in self.split.chunks(index)])

    def _classes(self) -> Iterator[tuple[ClassMembers, Generator]]:
        embed = self._embedding()
        for c, index in enumerate(self.split.members):
            announce("Selecting", c / self.task.classes)
            yield ClassMembers(self.split, index, self.whitening, embed), stream(self.task.seed, "init", c)


def _as_before(small: DistilledSet, split: Split) -> Starts | None:
    """The starts of the run that made a set, if `split` is what it was made from."""
    made = small.made_with
    settings = made.get("settings", {})
    if "preset" not in made or small.origin.fingerprints != [split.fingerprint] or is_backbone(small.recipe.network):
        return None
    task = Task(small.shape, tuple(map(len, split.members)), made["ipc"], Hardware.detect("cpu"), made["seed"])
    return Starts(split, task, fit_whitening(split, settings.get("whitening", "spectral")), settings["features"])


def starting_rows(small: DistilledSet, split: Split) -> Tensor:
    """The indices of the real images that a set was picked from or started from, as far as they can be told."""
    made = small.made_with
    selector = made.get("settings", {}).get("init", made["method"])
    starts = _as_before(small, split) if selector in SELECTORS else None
    return starts.selected(selector, made["starts"]).indices if starts else torch.arange(0)


def starts_again(small: DistilledSet, split: Split) -> list[Tensor] | None:
    """Make a set's starting images again, class by class, if `split` is what it was made from.

    The file does not hold them, and those that copy a training image are left out: both get shared.
    """
    init = small.made_with.get("settings", {}).get("init")
    if not (starts := init and _as_before(small, split)):
        return None
    images = starts.images(init, small.made_with["starts"]).chunk(len(small.classes))
    return [own[copy_excess(own, neighbours(own, split, c)) <= 0] for c, own in enumerate(images)]

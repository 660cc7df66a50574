"""Show each class's images to an init or a selector."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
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
from boildown.ops.likeness import copy_excess
from boildown.ops.whitening import Whitening
from boildown.sets.distilled import DistilledSet
from boildown.training.preprocessing import fit_whitening
from boildown.training.stream import real_batch
from boildown.training.trainer import Trainer

_MOST_PIXEL_FEATURES = 1024


@dataclass(frozen=True)
class ClassMembers:
    split: Split
    index: Tensor
    space: Whitening
    embed: Callable[[Tensor], Tensor]

    def __len__(self) -> int:
        return len(self.index)

    def images(self, rows: Tensor) -> Tensor:
        return self.split.images(self.index[rows])

    def features(self, rows: Tensor) -> Tensor:
        return torch.cat([self.embed(chunk) for chunk in self.split.chunks(self.index[rows])])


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
    trainer.fit(lambda index: real_batch(split, index, on_device), len(split), rng, "features for selection")
    return lambda images: trainer.network.embed(on_device(images.to(device))).cpu()


def _classes(split: Split, task: Task, whitening: Whitening, features: str) -> Iterator[ClassMembers]:
    embed = _pixel_features if features == "pixels" else _network_features(split, task, whitening)
    for c, index in enumerate(split.members):
        announce("Selecting", c / task.classes)
        yield ClassMembers(split, index, whitening, embed)


def starting_images(split: Split, task: Task, whitening: Whitening, init: str, features: str, count: int) -> Tensor:
    """Return `count` images of each class in turn."""
    classes = enumerate(_classes(split, task, whitening, features))
    return torch.cat([INITS[init](members, count, stream(task.seed, "init", c)) for c, members in classes])


def selected(split: Split, task: Task, whitening: Whitening, selector: str, features: str) -> Selection:
    """Return up to `ipc` indices of each class in turn, with weights for the mean over the whole split."""
    indices, weights = [], []
    for c, members in enumerate(_classes(split, task, whitening, features)):
        chosen = select_members(SELECTORS[selector], members, task.ipc, stream(task.seed, "init", c))
        indices.append(members.index[chosen.indices])
        weights.append(chosen.weights * len(members) / len(split))
    return Selection(torch.cat(indices), torch.cat(weights))


def starts_again(small: DistilledSet, split: Split) -> list[Tensor] | None:
    """Make a set's starting images again, class by class, if `split` is what it was made from.

    The file does not hold them, and those that copy a training image are left out: both get shared.
    """
    made = small.made_with
    settings = made.get("settings", {})
    if "init" not in settings or small.origin.fingerprints != [split.fingerprint]:
        return None
    task = Task(small.shape, tuple(map(len, split.members)), made["ipc"], Hardware.detect("cpu"), made["seed"])
    whitening = fit_whitening(split, settings["whitening"])
    starts = starting_images(split, task, whitening, settings["init"], settings["features"], made["starts"])
    return [own[copy_excess(own, neighbours(own, split, c)) <= 0] for c, own in enumerate(starts.chunk(task.classes))]

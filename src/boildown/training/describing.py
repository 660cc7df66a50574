"""Pretrained models' descriptions of photos, computed once for each photo."""

import hashlib
import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing, suppress

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional

from boildown.core.errors import InputError
from boildown.core.files import cache_folder, digest
from boildown.core.hardware import Hardware
from boildown.core.task import NetworkFactory, Task
from boildown.data.dataset import Split
from boildown.networks.frozen import FixedAttention, fix_for_inference
from boildown.networks.pretrained import Pretrained, from_hub
from boildown.ops.likeness import first_of_each

_SAMPLE, _LEAST_IN_CLASS, _FOR_EACH_PICTURE = 800, 32, 16
_TABLE = "CREATE TABLE IF NOT EXISTS rows (picture BLOB PRIMARY KEY, row BLOB)"
_NO_CACHE = (sqlite3.Error, InputError)  # Without it, work is only repeated.


def _opened(name: str) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(cache_folder("features") / name))


def load_backbone(name: str, factories: Mapping[str, NetworkFactory]) -> Pretrained:
    model = (factories.get(name) or from_hub(name))()
    assert isinstance(model, Pretrained)
    return model


class Describer:
    """A description is a row: features of unit length, and then textures. It takes over the model that it is given."""

    def __init__(self, model: Pretrained, hardware: Hardware, pixel_range: tuple[float, float]) -> None:
        fix_for_inference(model.model, hardware)
        self.model, self.device, self.pixel_range = model.to(hardware.device), hardware.device, pixel_range
        self.fingerprint = digest(model.fingerprint, pixel_range, hardware.bf16, hardware.device.type)
        self.chunk = 4 if self.device.type == "cpu" else 64

    @staticmethod
    def all_for(task: Task, pixel_range: tuple[float, float]) -> list[Describer]:
        models = (load_backbone(name, task.factories) for name in task.protocol.recipe.networks)
        return [Describer(model, task.hardware, pixel_range) for model in models]

    def parts(self, framed: Tensor) -> list[Tensor]:
        """The parts of a description, with gradients, for pictures in [0, 1] of the size that the model takes."""
        with FixedAttention():
            features, *textures = self.model.describe(framed)
        return [functional.normalize(features), *textures]

    def is_cheaper(self, halved: bool) -> bool:
        """A model that takes one size only does all its work at that."""
        return halved and self.model.halves

    @torch.no_grad()
    def sizes(self, halved: bool) -> list[int]:
        framed = torch.zeros(1, 3, *self.model.frame(1, 1, halved).size, device=self.device)
        return [part.shape[1] for part in self.parts(framed)]

    def features_of(self, split: Split, index: Tensor) -> Tensor:
        return torch.cat([self.features(split.images(some)) for some in index.split(4 * self.chunk)])

    def features(self, images: Tensor) -> Tensor:
        return self.rows(images)[:, : self.model.features].contiguous()

    @torch.no_grad()
    def rows(self, images: Tensor, halved: bool = False) -> Tensor:
        """Descriptions on the CPU. The cache knows a picture by its pixels, so samples and splits share it."""
        images, halved = images.cpu().contiguous(), self.is_cheaper(halved)
        keys = [hashlib.sha256(image.numpy().data).digest() for image in images]
        name = f"{digest(self.fingerprint, images.shape[1:], halved)}.sqlite"
        found: dict[bytes, bytes] = {}
        with suppress(*_NO_CACHE), _opened(name) as cache:
            for key in keys:
                found.update(cache.execute("SELECT * FROM rows WHERE picture = ?", (key,)))
        if missing := [i for i, key in enumerate(keys) if key not in found]:
            rows = torch.cat([self._computed(images[some], halved) for some in torch.tensor(missing).split(self.chunk)])
            found |= (fresh := {keys[i]: row.numpy().tobytes() for i, row in zip(missing, rows, strict=True)})
            with suppress(*_NO_CACHE), _opened(name) as cache, cache:
                cache.execute(_TABLE)
                cache.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", fresh.items())
        return torch.from_numpy(np.stack([np.frombuffer(found[key], np.float32) for key in keys]))

    def _computed(self, images: Tensor, halved: bool) -> Tensor:
        """A short chunk is filled up, as kernels for other batch sizes may round differently."""
        low, high = self.pixel_range
        filled = images[torch.arange(self.chunk) % len(images)].to(self.device)
        return torch.cat(self.parts(self.model.framed((filled - low) / (high - low), halved)), 1)[: len(images)].cpu()


@torch.no_grad()
def pass_seconds(*describers: Describer) -> float:
    """For one picture to go through all of them."""
    total = 0.0
    for describer in describers:
        pictures, times = torch.zeros(describer.chunk, 3, *describer.model.size, device=describer.device), []
        for _ in range(2):  # The first pass warms up.
            started = time.monotonic()
            describer.parts(pictures)[0].cpu()
            times.append(time.monotonic() - started)
        total += min(times) / len(pictures)
    return total


def sample_size(classes: int, ipc: int) -> int:
    """How many photos of each class go through the models. Beyond this, their means hardly move."""
    return max(_SAMPLE // classes, _LEAST_IN_CLASS, _FOR_EACH_PICTURE * ipc)


def sample_photos(split: Split, most: int, least: int = 1) -> list[Tensor]:
    """Up to `most` different pictures of each class, and look-alikes only to reach `least`. No seed changes them."""
    samples = []
    for rows in split.members:
        rows = rows[torch.randperm(len(rows), generator=Generator().manual_seed(0))]
        first = torch.zeros(len(rows), dtype=torch.bool)
        first[first_of_each(split.groups[rows])] = True
        samples.append(torch.cat([rows[first], rows[~first]])[: max(min(most, int(first.sum())), least)])
    return samples

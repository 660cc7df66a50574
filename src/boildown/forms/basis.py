"""Our own form: every example is a learned mixture of low-frequency bases that all classes share."""

import math
from collections.abc import Mapping
from functools import cache
from itertools import count
from typing import ClassVar, NamedTuple, final

import torch
from torch import Tensor, nn
from torch.nn import functional

from boildown.core.contracts import Form, ParameterGroup, Space
from boildown.core.errors import InputError
from boildown.core.hardware import like, onto
from boildown.core.settings import Settings
from boildown.core.task import Shape, Task
from boildown.ops.whitening import dct, inverse_dct

# Brightness and two colour differences. Colour carries little fine detail, so it gets fewer frequencies.
# These constants are part of the file format.
_OPPONENT = functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
_COARSENESS = (1, 3, 4)


class Sizes(NamedTuple):
    per_class: int
    frequencies: int
    bases: int


def _sizes(task: Task, ipc: int) -> Sizes:
    """A larger budget buys more examples first and finer detail second. Bases take what is left."""
    channels, height, width = task.shape
    budget = ipc * task.classes * task.values - channels - 3  # Less the means, the deviation and the limits.
    share = (0.5 if task.colour else 0.25) * ipc**0.3
    frequencies = min(task.values, max(round(share * height * width), min(48, 3 * height * width // 4)))
    # Mixtures cost examples x bases, so small images and many classes leave room for fewer examples.
    per_class = max(ipc + 1, min(round(10 * ipc**0.6), ipc * task.values // 32))
    examples = per_class * task.classes
    return Sizes(per_class, frequencies, min(budget // (frequencies + examples), frequencies, examples))


@cache
def _lowest(shape: Shape, frequencies: int) -> Tensor:
    """Positions of the lowest frequencies in a flat spectrum. Whole numbers keep the order exact."""
    channels, height, width = shape
    radius = (torch.arange(height)[:, None] * width) ** 2 + (torch.arange(width) * height) ** 2
    return (
        (torch.tensor(_COARSENESS[:channels])[:, None, None] ** 2 * radius).flatten().argsort(stable=True)[:frequencies]
    )


def _analyse(images: Tensor, shape: Shape, frequencies: int) -> Tensor:
    planes = dct(images).flatten(2)
    return (like(_OPPONENT, images) @ planes if shape[0] == 3 else planes).flatten(1)[:, _lowest(shape, frequencies)]


def _synthesise(rows: Tensor, shape: Shape) -> Tensor:
    positions = onto(_lowest(shape, rows.shape[1]), rows.device)
    planes = rows.new_zeros(len(rows), math.prod(shape)).index_copy(1, positions, rows).view(len(rows), shape[0], -1)
    return inverse_dct((like(_OPPONENT, rows).T @ planes if shape[0] == 3 else planes).view(-1, *shape))


@final
class Basis(Form):
    """Starts as the best low-rank fit to the starting images. Each class has one row of labels."""

    axes: ClassVar = {"mixtures": "nb", "bases": "bf", "mean": "c11", "std": "", "limits": "2"}
    mean: Tensor
    std: Tensor
    scales: Tensor

    def __init__(self, settings: Settings, task: Task, space: Space, start: Tensor) -> None:
        super().__init__(settings, task, space, start)
        self.sizes = sizes = _sizes(task, task.ipc)
        self.limits: Tensor | None = None
        self.register_buffer("mean", start.mean((0, 2, 3))[:, None, None])
        self.register_buffer("std", start.std().clamp(min=1e-3))
        # Bases are learned in units that whitening makes equal, and stored with those units folded in.
        grey = space(self.mean.expand(1, *task.shape))
        units = (functional.one_hot(some, sizes.frequencies) for some in torch.arange(sizes.frequencies).split(256))
        waves = (self.std * _synthesise(some.to(start), task.shape) for some in units)
        gains = torch.cat([(space(self.mean + some) - grey).flatten(1).norm(dim=1) for some in waves])
        self.register_buffer("scales", 1 / gains)
        rows = _analyse((start - self.mean) / self.std, task.shape, sizes.frequencies) * gains
        left, strengths, right = torch.linalg.svd(rows, full_matrices=False)
        self.mixtures = nn.Parameter(left[:, : sizes.bases].contiguous() * math.sqrt(len(rows)))
        self.bases = nn.Parameter((strengths[:, None] * right)[: sizes.bases].contiguous() / math.sqrt(len(rows)))

    @classmethod
    def starts(cls, settings: Settings, task: Task) -> int:
        least = next(ipc for ipc in count(task.ipc) if _sizes(task, ipc).bases >= 2)
        if least > task.ipc:
            raise InputError(f"ipc={task.ipc} cannot hold two bases. The smallest budget that fits is ipc={least}.")
        return _sizes(task, task.ipc).per_class

    def codes(self) -> dict[str, Tensor]:
        codes = {"mixtures": self.mixtures, "bases": self.bases * self.scales, "mean": self.mean, "std": self.std}
        return codes if self.limits is None else codes | {"limits": self.limits}

    @staticmethod
    def decode(codes: Mapping[str, Tensor], shape: Shape) -> Tensor:
        mixed = torch.tensordot(codes["mixtures"], _synthesise(codes["bases"], shape), dims=1)
        images = mixed * codes["std"] + codes["mean"]
        return images.clamp(*codes["limits"]) if "limits" in codes else images

    @staticmethod
    def as_stored(codes: Mapping[str, Tensor], images: Tensor) -> Tensor:
        shape = images.shape[1], images.shape[2], images.shape[3]
        return _synthesise(_analyse(images, shape, codes["bases"].shape[1]), shape)

    def parameter_groups(self, lr: float) -> list[ParameterGroup]:
        # At this rate, a step of the bases moves a pixel about as far as a step of plain pixels would.
        spread = math.sqrt(self.task.values / self.sizes.frequencies / self.sizes.bases)
        return [([self.mixtures], lr), ([self.bases], lr * spread)]

    def reaches(self, codes: Mapping[str, Tensor], gains: Tensor) -> dict[str, Tensor]:
        typical_column = self.mixtures.norm() / math.sqrt(self.sizes.bases)
        return {"mixtures": self.bases.norm(dim=1), "bases": typical_column / self.scales}

    def examples_per_label(self) -> int:
        return self.sizes.per_class

    def clamp(self, low: float, high: float) -> None:
        self.limits = like(torch.tensor([low, high]), self.mean)

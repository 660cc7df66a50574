"""Our own form: every example is a learned mixture of low-frequency bases that all classes share."""

import math
import os
from collections.abc import Mapping
from typing import NamedTuple, final

import torch
from torch import Tensor, nn
from torch.nn import functional

from boildown.core.contracts import Form, ParameterGroup, Space
from boildown.core.errors import InputError
from boildown.core.settings import Settings
from boildown.core.task import Shape, Task
from boildown.ops.whitening import dct, inverse_dct

E = lambda k, d: float(os.environ.get(k, d))
# Brightness and two colour differences. Colour carries little fine detail, so it gets fewer frequencies.
_OPPONENT = functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
_COLOUR_COARSENESS = (1, 3, 4)


class Sizes(NamedTuple):
    per_class: int
    frequencies: int
    bases: int
    hidden: int


def _sizes(task: Task, ipc: int) -> Sizes:
    channels, hidden = task.shape[0], int(E("HID", 0))
    per_class = round(E("N", 10) * ipc**0.6)
    frequencies = min(task.values, round(E("F", 0.25) * task.values / channels * ipc**0.3))
    overhead = 2 * channels + 2 + hidden * (18 * channels + 1)
    bases = (ipc * task.classes * task.values - overhead) // (frequencies + per_class * task.classes)
    return Sizes(per_class, frequencies, min(bases, frequencies, per_class * task.classes), hidden)


def _lowest(shape: Shape, count: int) -> Tensor:
    """Positions of the `count` lowest frequencies in a flat spectrum. Whole numbers keep the order exact."""
    channels, height, width = shape
    radius = (torch.arange(height)[:, None] * width) ** 2 + (torch.arange(width) * height) ** 2
    return (
        (torch.tensor(_COLOUR_COARSENESS[:channels])[:, None, None] ** 2 * radius)
        .flatten()
        .argsort(stable=True)[:count]
    )


def _analyse(images: Tensor, shape: Shape, count: int) -> Tensor:
    spectrum = dct(images).flatten(2)
    return (_OPPONENT.to(images) @ spectrum if shape[0] == 3 else spectrum).flatten(1)[:, _lowest(shape, count)]


def _synthesise(rows: Tensor, shape: Shape) -> Tensor:
    spectrum = rows.new_zeros(len(rows), math.prod(shape)).index_copy(
        1, _lowest(shape, rows.shape[1]).to(rows.device), rows
    )
    planes = spectrum.view(len(rows), shape[0], -1)
    return inverse_dct((_OPPONENT.to(rows).T @ planes if shape[0] == 3 else planes).view(-1, *shape))


@final
class Basis(Form):
    scales: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, settings: Settings, task: Task, space: Space, start: Tensor) -> None:
        super().__init__(settings, task, space, start)
        self.sizes = sizes = _sizes(task, task.ipc)
        self.limits: Tensor | None = None
        self.register_buffer("mean", start.mean((0, 2, 3))[:, None, None])
        self.register_buffer("std", start.std().clamp(min=1e-3).expand_as(self.mean).clone())
        # Learn each frequency in units that whitening makes equal.
        waves = torch.eye(sizes.frequencies).to(start).split(256)
        grey = space(self.mean.expand(1, *task.shape))
        gains = [
            (space(self.mean + self.std * _synthesise(some, task.shape)) - grey).flatten(1).norm(dim=1)
            for some in waves
        ]
        self.register_buffer("scales", 1 / torch.cat(gains))
        rows = _analyse((start - self.mean) / self.std, task.shape, sizes.frequencies) / self.scales
        left, strengths, right = torch.linalg.svd(rows, full_matrices=False)
        self.mixtures = nn.Parameter(left[:, : sizes.bases].contiguous() * math.sqrt(len(rows)))
        self.bases = nn.Parameter(
            (strengths[:, None] * right)[: sizes.bases].contiguous() / math.sqrt(len(rows)) * E("AMP", 1)
        )
        c, g = task.shape[0], torch.Generator().manual_seed(0)
        self.sharpen = nn.ParameterDict(
            {
                "first": torch.randn(sizes.hidden, c, 3, 3, generator=g) / math.sqrt(9 * c),
                "bias": torch.zeros(sizes.hidden),
                "second": torch.zeros(c, sizes.hidden, 3, 3),
            }
            if sizes.hidden
            else {}
        )

    @classmethod
    def starts(cls, settings: Settings, task: Task) -> int:
        if _sizes(task, task.ipc).bases < 2:
            least = next(ipc for ipc in range(task.ipc, 10_000) if _sizes(task, ipc).bases >= 2)
            raise InputError(f"ipc={task.ipc} is too small for the basis form. The smallest that fits is ipc={least}.")
        return _sizes(task, task.ipc).per_class

    def codes(self) -> dict[str, Tensor]:
        codes = {
            "mixtures": self.mixtures,
            "bases": self.bases * self.scales,
            "mean": self.mean,
            "std": self.std,
            **self.sharpen,
        }
        return codes if self.limits is None else codes | {"limits": self.limits}

    @staticmethod
    def decode(codes: Mapping[str, Tensor], shape: Shape) -> Tensor:
        x = torch.tensordot(codes["mixtures"], _synthesise(codes["bases"], shape), dims=1)
        if "first" in codes:
            x = x.contiguous(memory_format=torch.channels_last)
            x = (
                x
                + functional.conv2d(
                    functional.conv2d(x, codes["first"], codes["bias"], padding=1).relu(), codes["second"], padding=1
                )
            ).contiguous()
        x = x * codes["std"] + codes["mean"]
        return x.clamp(*codes["limits"]) if "limits" in codes else x

    def parameter_groups(self, lr: float) -> list[ParameterGroup]:
        spread = math.sqrt(self.task.values / self.sizes.frequencies / self.sizes.bases)
        return [
            ([self.mixtures], lr * E("LM", 1)),
            ([self.bases], lr * spread * E("LB", 1)),
            (list(self.sharpen.values()), lr * E("LS", 0.1)),
        ]

    def examples_per_label(self) -> int:
        return self.sizes.per_class

    def clamp(self, low: float, high: float) -> None:
        self.limits = self.mean.new_tensor([low, high])

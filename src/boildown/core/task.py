"""The values that pass between the parts of a run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from boildown.core.hardware import Hardware, onto
from boildown.core.protocol import Protocol

Shape = tuple[int, int, int]
NetworkFactory = Callable[[], nn.Module]


@dataclass(frozen=True)
class Task:
    """What presets may depend on: the data's shape, the budget and the protocol, never the data's name."""

    shape: Shape
    counts: tuple[int, ...]  # Training images in each class.
    ipc: int
    hardware: Hardware
    protocol: Protocol
    seed: int = 0
    factories: dict[str, NetworkFactory] = field(default_factory=dict)  # The user's own networks, by name.
    start_images: int = 0  # How many the form starts from. A compact form holds more than `examples`.
    remembered: int = 0  # Classes that only a fixed memory holds. They are numbered after the data's.

    @property
    def mirror(self) -> bool:
        """Whether training on the set mirrors its images. Planning allows that only if the classes survive it."""
        return self.protocol.recipe.flip

    @property
    def outputs(self) -> int:
        """The width of a row of targets."""
        return self.classes + self.remembered

    @property
    def classes(self) -> int:
        return len(self.counts)

    @property
    def values(self) -> int:
        """Values in one image."""
        return math.prod(self.shape)

    @property
    def examples(self) -> int:
        """Images that the budget would hold as plain pixels."""
        return self.ipc * self.classes

    @property
    def colour(self) -> bool:
        return self.shape[0] == 3


@dataclass(frozen=True)
class Batch:
    """Real or synthetic examples, prepared as networks see them."""

    x: Tensor  # [n, C, H, W]
    target: Tensor  # [n, classes], centred on zero
    label: Tensor  # [n]
    weight: Tensor  # [n], with expectation 1

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> Batch:
        rows = onto(rows, self.x.device) if isinstance(rows, Tensor) else rows
        return Batch(self.x[rows], self.target[rows], self.label[rows], self.weight[rows])

    @property
    def shape(self) -> Shape:
        return self.x.shape[1], self.x.shape[2], self.x.shape[3]

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.x, self.target, self.label, self.weight

    def joined(self, other: Batch | None) -> Batch:
        if other is None:
            return self
        return Batch(*(torch.cat(pair) for pair in zip(self.tensors, other.tensors, strict=True)))

    def detach(self) -> Batch:
        return replace(self, x=self.x.detach(), target=self.target.detach())

    @staticmethod
    def of(x: Tensor, label: Tensor, target: Tensor) -> Batch:
        """Return a batch in which every example weighs the same."""
        return Batch(x, target, label, torch.ones(len(x), dtype=x.dtype, device=x.device))


class Group(NamedTuple):
    """One independent term of a method's loss, and the real examples that it needs."""

    classes: range
    real: int
    draw: str = "natural"  # `natural`, `balanced` (classes equally likely) or `per-class` (`real` of each, in order).
    # How several processes divide it. `whole`: one takes the group. `rows`: the loss is a mean over real examples,
    # and each takes some. `inside`: all compute the same value, and the method divides the work.
    split: str = "whole"

    @property
    def images(self) -> int:
        return self.real * (len(self.classes) if self.draw == "per-class" else 1)


class Loss(NamedTuple):
    value: Tensor
    scores: Tensor | None = None  # Detached difficulty of each real example, for the loss sampler.


def centred_targets(label: Tensor, classes: int) -> Tensor:
    """One-hot rows minus 1/classes."""
    return (label[:, None] == torch.arange(classes, device=label.device)).float() - 1 / classes

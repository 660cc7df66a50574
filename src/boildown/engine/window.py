"""Show a step only some of a large set's images, so that it costs what it touches."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from boildown.core.hardware import onto
from boildown.core.randomness import stream


class Window:
    """While it is open, each tensor is only some of its own rows. Every image gets a turn in each pass."""

    def __init__(self, tensors: Sequence[Tensor], classes: int, each: int, seed: int) -> None:
        """Each tensor has a row for each image, class by class. A step sees `each` of every class."""
        self.tensors, self.classes, self.each, self.seed = tensors, classes, each, seed
        self.per_class = len(tensors[0]) // classes
        self.steps_in_pass = math.ceil(self.per_class / each)
        # A replayed step needs them at the same addresses each time.
        self._parts = [tensor.new_empty(classes * each, *tensor.shape[1:]) for tensor in tensors]

    def rows(self, step: int) -> Tensor:
        passes, turn = divmod(step, self.steps_in_pass)
        order = torch.rand(self.classes, self.per_class, generator=stream(self.seed, "window", passes)).argsort(1)
        within = order[:, (turn * self.each + torch.arange(self.each)) % self.per_class]
        return (within + self.per_class * torch.arange(self.classes)[:, None]).flatten()

    @contextmanager
    def opened(self, step: int) -> Iterator[None]:
        rows, wholes = onto(self.rows(step), self._parts[0].device), [tensor.data for tensor in self.tensors]
        for tensor, whole, part in zip(self.tensors, wholes, self._parts, strict=True):
            tensor.data = torch.index_select(whole, 0, rows, out=part)
        try:
            yield
        finally:
            for tensor, whole, part in zip(self.tensors, wholes, self._parts, strict=True):
                tensor.data = whole.index_copy_(0, rows, part)

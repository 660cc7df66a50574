"""Any form, with its codes rounded so that they pack into a given number of bytes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, final

import torch
from torch import Generator, Tensor

from boildown.core.contracts import FLOAT_BITS, Form, ParameterGroup, Space
from boildown.core.packing import deflate, planes_of
from boildown.core.randomness import below
from boildown.core.settings import Settings
from boildown.core.task import Batch, Shape, Task
from boildown.ops.codec import Coded, Grid, few_digits
from boildown.ops.whitening import Whitening

_STEP_DIGITS = 1  # Steps within a fifth of the ideal cost almost nothing in error, and their table is small.
_OCTAVES, _HALVINGS = 12, 14  # The range of units that is searched, and how finely.
_MEASURED_VALUES = 1 << 21  # Of one code. The size of more is estimated from that many.
_STEPS_PER_MEASURE, _DAMPING = 8, 0.3
_BLINDNESS = 0.75  # How fast networks lose sight of errors at finer frequencies, even after whitening.


@final
class Rounded(Form):
    """One `unit` sets every step, such that each rounded value moves the whitened examples about equally far.

    Gradients pass through the rounding as if there were none.
    """

    def __init__(
        self,
        inner: Form,
        space: Space,
        spectral: Whitening,
        size: float,
        onto_colours: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """`size` is the bytes that the rounded codes may take. `spectral` is `space`, frequency by frequency."""
        super().__init__(None, inner.task, space, spectral.mean)
        self.inner, self.spectral, self.onto_colours = inner, spectral, onto_colours
        self.limits: tuple[float, float] | None = None
        self._last: tuple[Tensor, Tensor] | None = None
        self.unit, self.size = 0.0, size  # Nothing is rounded while the unit is 0.

    @staticmethod
    def to_bits(inner: Form, space: Space, spectral: Whitening, bits: float) -> "Rounded":
        """With a mean of `bits` for each value."""
        values = sum(code.numel() for code in inner.codes().values())
        return Rounded(inner, space, spectral, math.inf if bits == FLOAT_BITS else bits * values / 8)

    def settle(self) -> None:
        if not self.unit and self.size < math.inf:
            self.unit = 1.0
            self.fit(self.size)

    def get_extra_state(self) -> dict[str, Any]:
        return {"unit": self.unit}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.unit = state["unit"]

    def _exact(self) -> tuple[dict[str, Tensor], dict[str, Grid]]:
        """The codes before rounding, and a grid for each that is rounded."""
        codes, spectral = self.inner.codes(), self.spectral
        grids: dict[str, Grid] = {}
        assert spectral.gains is not None
        if not self.unit:
            return codes, grids
        if self.onto_colours and (name := self.inner.pixel_code):
            codes[name] = self.onto_colours(codes[name])
        with torch.no_grad():
            for name, reach in self.inner.reaches(codes, _as_noticed(spectral.gains)).items():
                steps = few_digits(1 / reach.clamp(min=1e-6).expand(codes[name].shape[1:]), _STEP_DIGITS)
                grid = Grid(steps, self.unit, spectral.colours if steps.ndim == 3 else None)
                if name == self.inner.pixel_code:
                    eight_bit = self.task.protocol.eight_bit and not self.inner.compact
                    grid = replace(grid, centre=spectral.mean, limits=self.limits, eight_bit=eight_bit)
                grids[name] = grid
        return codes, grids

    def codes(self) -> dict[str, Tensor]:
        codes, grids = self._exact()
        for name, grid in grids.items():
            counts = grid.in_steps(codes[name])
            codes[name] = grid.from_steps(counts.round().detach() + (counts - counts.detach()))
        return codes

    def forward(self) -> Tensor:
        """ZCA would take half of a step. So gradients go back through its spectral likeness, which has the same zeros.

        And on a CPU its value is kept, since each step begins with the examples that the last one ended with.
        """
        images = self.decode(self.codes(), self.task.shape)
        if not (self._last and images.is_cpu and torch.equal(images, self._last[0])):
            self._last = images.detach(), self.whiten(images.detach())
        if not images.requires_grad:
            return self._last[1]
        likeness = self.spectral(images)
        return self._last[1] + (likeness - likeness.detach())

    @torch.no_grad()
    def coded(self) -> dict[str, Tensor | Coded]:
        """What the file stores."""
        codes, grids = self._exact()
        return {
            name: Coded.of(code, grids[name]) if name in grids else code.detach().cpu().contiguous()
            for name, code in codes.items()
        }

    @torch.no_grad()
    def _columns(self) -> list[tuple[Tensor, float]]:
        """Some rows of each code, in steps of the unit 1, and how many rows each stands for."""
        codes, grids = self._exact()
        found = []
        for name, grid in grids.items():
            some = codes[name][:: math.ceil(codes[name].numel() / _MEASURED_VALUES)]
            found.append((grid.columns(grid.in_steps(some).cpu()) * self.unit, len(codes[name]) / len(some)))
        return found

    def packed_size(self) -> float:
        return self.task.hardware.world.lead(lambda: _packed_size(self._columns(), self.unit))

    def fit(self, size: float) -> None:
        """Take the finest unit that needs no more than `size` bytes."""
        self.unit = self.task.hardware.world.lead(lambda: _finest_unit(self._columns(), size))

    def advance(self, synthetic: Batch, rng: Generator) -> None:
        self.inner.advance(synthetic, rng)
        # Measuring makes a GPU wait, and only a budget in bytes is worth that.
        if self.task.coarse and below(_STEPS_PER_MEASURE, rng) == 0:
            self.unit *= (self.packed_size() / self.size) ** _DAMPING

    def clamp(self, low: float, high: float) -> None:
        """Pixels are clipped after their rounding. Before it they may overshoot, which hides its ripples."""
        self.limits = low, high
        if not (self.inner.pixel_code and self.unit):
            self.inner.clamp(low, high)

    @torch.no_grad()
    def assign(self, images: Tensor) -> bool:
        """Images that stay as they are keep their values from before the rounding and clipping."""
        exact, rounded = (self.decode(codes, self.task.shape) for codes in (self.inner.codes(), self.codes()))
        same = torch.isclose(images, rounded).flatten(1).all(1)
        return self.inner.assign(exact.where(same[:, None, None, None], images))

    @classmethod
    def starts(cls, settings: Settings, task: Task) -> int:
        raise TypeError("Ask the form that is to be rounded.")

    def decode(self, codes: Mapping[str, Tensor], shape: Shape) -> Tensor:  # type: ignore[override]
        return self.inner.decode(codes, shape)

    def as_stored(self, codes: Mapping[str, Tensor], images: Tensor) -> Tensor:  # type: ignore[override]
        return self.inner.as_stored(codes, images)

    def parameter_groups(self, lr: float) -> list[ParameterGroup]:
        return self.inner.parameter_groups(lr)

    def examples_per_label(self) -> int:
        return self.inner.examples_per_label()

    def penalty(self, synthetic: Batch, rng: Generator) -> Tensor | None:
        return self.inner.penalty(synthetic, rng)


def _as_noticed(gains: Tensor) -> Tensor:
    rows, columns = (torch.arange(side, device=gains.device) / side for side in gains.shape[1:])
    return gains * (1 + 4 * rows[:, None].hypot(columns)) ** -_BLINDNESS


def _packed_size(columns: list[tuple[Tensor, float]], unit: float) -> float:
    return sum(share * len(deflate(planes_of((some / unit).round().int().numpy()))) for some, share in columns)


def _finest_unit(columns: list[tuple[Tensor, float]], size: float) -> float:
    """The coarsest that is tried leaves only zeros."""
    coarse = 2.01 * max(1e-6, *(float(some.abs().max()) for some, _ in columns))
    fine = coarse / 2**_OCTAVES
    for _ in range(_HALVINGS):
        middle = math.sqrt(coarse * fine)
        coarse, fine = (middle, fine) if _packed_size(columns, middle) <= size else (coarse, middle)
    return coarse

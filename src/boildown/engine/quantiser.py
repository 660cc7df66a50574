"""A form's codes as the file will hold them: as they are, or quantised so that they pack into a number of bytes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor, nn

from boildown.core.contracts import FLOAT_BITS, Form
from boildown.core.packing import deflate, planes_of
from boildown.core.randomness import below
from boildown.core.settings import Settings
from boildown.core.task import Task
from boildown.forms.pixels import Pixels, PixelSettings
from boildown.ops.codec import Coded, Grid, few_digits, spectral_space
from boildown.ops.whitening import Whitening

Projection = Callable[[Tensor], Tensor]  # Onto the colours that images must keep to.

_STEP_DIGITS = 1  # Steps within a fifth of the ideal cost almost nothing in error, and their table is small.
_OCTAVES, _HALVINGS = 12, 14  # The range of units that is searched, and how finely.
_MEASURED_VALUES = 1 << 21  # Of one code. The size of more is estimated from that many.
_STEPS_PER_MEASURE, _DAMPING = 8, 0.3
_FREQUENCY_FALLOFF = 0.75  # How fast networks' sensitivity to errors falls with frequency, even after whitening.


class Quantiser(nn.Module):
    """One `unit` sets every step size, such that each quantised value moves the whitened examples about equally far.

    Gradients pass straight through the rounding.
    """

    def __init__(self, form: Form, space: Whitening | None, onto_colours: Projection | None = None) -> None:
        """`space` is what networks see. Without one, the images are final."""
        super().__init__()
        self.form, self.task, self.onto_colours = form, form.task, onto_colours
        self.whiten = space and space.__call__  # Not the module, whose matrix would go into every checkpoint.
        self.spectral: Whitening | None = None  # `space`, frequency by frequency. It is set if codes are quantised.
        self.size = math.inf  # The bytes that quantised codes may take.
        self.holds_size = False  # Whether the unit follows the codes as they change.
        self.unit = 0.0  # Nothing is quantised while it is 0.
        self.limits: tuple[float, float] | None = None
        self._last: tuple[Tensor, Tensor] | None = None

    @staticmethod
    def holding(images: Tensor, task: Task) -> Quantiser:
        """Finished images, exactly."""
        identity = Whitening({"mean": torch.zeros(()), "std": torch.ones(())})
        return Quantiser(Pixels(PixelSettings(), task, identity, images), None)

    @staticmethod
    def started(
        form: type[Form],
        settings: Settings,
        task: Task,
        space: Whitening,
        start: Tensor,
        onto_colours: Projection | None = None,
        bits: float = FLOAT_BITS,
        size: float | None = None,
    ) -> Quantiser:
        """With a `size` in bytes, codes are so coarse that they must be quantised from the first step."""
        device = task.hardware.device
        if size is None and not form.compact:
            return Quantiser(form(settings, task, space, start.to(device)).to(device), space, onto_colours)
        spectral = spectral_space(space, onto_colours(start) if onto_colours else start, device)
        codes = Quantiser(form(settings, task, spectral, start.to(device)).to(device), space)
        codes.spectral, codes.size = spectral, codes._bytes_for(bits) if size is None else size
        if size is not None:
            codes.onto_colours, codes.holds_size = onto_colours, True
            codes.begin()
        return codes

    @property
    def active(self) -> bool:
        return self.spectral is not None

    def begin(self) -> None:
        """From now on, give the examples as the file will hold them."""
        if not self.unit and self.size < math.inf:
            self.unit = 1.0
            self.fit(self.size)

    @torch.no_grad()
    def finish(self, bits: float) -> None:
        """Plain pixels that the protocol does not keep at 8 bits are quantised only now."""
        if self.whiten and not (self.active or self.task.protocol.eight_bit or bits == FLOAT_BITS):
            self.spectral = spectral_space(self.whiten, images := self.images(), images.device)
            self.size = self._bytes_for(bits)
        self.begin()

    def get_extra_state(self) -> dict[str, Any]:
        return {"unit": self.unit}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.unit = state["unit"]

    def codes(self) -> dict[str, Tensor]:
        codes, grids = self._exact()
        for name, grid in grids.items():
            counts = grid.in_steps(codes[name])
            codes[name] = grid.from_steps(counts.round().detach() + (counts - counts.detach()))
        return codes

    def images(self) -> Tensor:
        """The examples on the pixel scale."""
        return self.form.decode(self.codes(), self.task.shape)

    def forward(self) -> Tensor:
        """The examples as networks see them.

        ZCA of decoded images would take half of a step. So gradients go back through the spectral whitening, which
        has the same zeros. And on a CPU its value is kept, since a step begins where the last one ended.
        """
        if self.spectral is None or self.whiten is None:
            return self.form()
        images = self.images()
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

    def packed_size(self) -> float:
        return self.task.hardware.world.lead(lambda: _packed_size(self._columns(), self.unit))

    def fit(self, size: float) -> None:
        """Take the finest unit that needs no more than `size` bytes."""
        self.unit = self.task.hardware.world.lead(lambda: _finest_unit(self._columns(), size))

    def advance(self, rng: Generator) -> None:
        """Measuring makes a GPU wait, and only a budget in bytes is worth that."""
        if self.holds_size and below(_STEPS_PER_MEASURE, rng) == 0:
            self.unit *= (self.packed_size() / self.size) ** _DAMPING

    def keep_to_colours(self) -> None:
        """Quantised pixels are projected as they are read instead."""
        if self.onto_colours and not self.active:
            self.form.assign(self.onto_colours(self.form.unwhiten(self.form().detach())))

    def clamp(self, low: float, high: float) -> None:
        """Quantised pixels are clipped afterwards. Before that they may overshoot, which hides the ripples."""
        self.limits = low, high
        if not (self.form.pixel_code and self.unit):
            self.form.clamp(low, high)

    @torch.no_grad()
    def assign(self, images: Tensor) -> bool:
        """Like `Form.assign`. Images that stay as they are keep their values from before the quantising."""
        exact = self.form.decode(self.form.codes(), self.task.shape)
        same = torch.isclose(images, self.images()).flatten(1).all(1)
        return self.form.assign(exact.where(same[:, None, None, None], images))

    def _bytes_for(self, bits: float) -> float:
        return math.inf if bits == FLOAT_BITS else bits * sum(code.numel() for code in self.form.codes().values()) / 8

    def _exact(self) -> tuple[dict[str, Tensor], dict[str, Grid]]:
        """The codes before quantising, and a grid for each that is quantised."""
        codes, spectral, grids = self.form.codes(), self.spectral, dict[str, Grid]()
        if not (spectral and self.unit):
            return codes, grids
        assert spectral.gains is not None
        if self.onto_colours and (name := self.form.pixel_code):
            codes[name] = self.onto_colours(codes[name])
        with torch.no_grad():
            for name, reach in self.form.reaches(codes, _sensitivity(spectral.gains)).items():
                steps = few_digits(1 / reach.clamp(min=1e-6).expand(codes[name].shape[1:]), _STEP_DIGITS)
                grid = Grid(steps, self.unit, spectral.colours if steps.ndim == 3 else None)
                if name == self.form.pixel_code:
                    eight_bit = self.task.protocol.eight_bit and not self.form.compact
                    grid = replace(grid, centre=spectral.mean, limits=self.limits, eight_bit=eight_bit)
                grids[name] = grid
        return codes, grids

    @torch.no_grad()
    def _columns(self) -> list[tuple[Tensor, float]]:
        """Some rows of each code, in steps of the unit 1, and how many rows each stands for."""
        codes, grids = self._exact()
        found = []
        for name, grid in grids.items():
            some = codes[name][:: math.ceil(codes[name].numel() / _MEASURED_VALUES)]
            found.append((grid.columns(grid.in_steps(some).cpu()) * self.unit, len(codes[name]) / len(some)))
        return found


def _sensitivity(gains: Tensor) -> Tensor:
    rows, columns = (torch.arange(side, device=gains.device) / side for side in gains.shape[1:])
    return gains * (1 + 4 * rows[:, None].hypot(columns)) ** -_FREQUENCY_FALLOFF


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

"""How much work a private run affords. It follows from options and shapes, never from the data."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from boildown.core.task import Task
from boildown.privacy.probes import PROBES, Probe
from boildown.training.describing import Describer, pass_seconds

_IMAGES, _STEPS = 1600, 150  # Of a surrogate at full effort, for grey images of up to 32 px.
_COLOUR_TRADE = 2  # Colour images settle sooner, and gain more from being many.
_FEWEST_IMAGES, _FEWEST_STEPS = 16, 6  # Images are for each class.
_FULL_RUN = 600  # A run of fewer steps gets a rougher surrogate.
TIME_SHARE = 0.3  # Of --time, for the release and again for the surrogate.
_FITTING_PASSES = 1.5  # What a gradient for one image costs, in passes through a probe.
_SUMMING_SECONDS = 5e-5  # For one image's products and its part in the sum.


@dataclass(frozen=True)
class Effort:
    task: Task
    steps: int | str | None  # The run's, if the user gave them.
    time: float | None

    @property
    def seconds(self) -> float:
        """For each of the two stages."""
        return math.inf if self.time is None else TIME_SHARE * self.time

    @property
    def passes(self) -> float:
        """How many images a probe can see in that time."""
        return math.inf if self.time is None else self.seconds / self._pass_seconds

    def photos(self, describers: Sequence[Describer]) -> float:
        """How many photos the models can describe in that time."""
        return math.inf if self.time is None else self.seconds / pass_seconds(*describers)

    def surrogate(self) -> tuple[int, int]:
        """Its images in each class, and its steps."""
        affordable = self.passes / _FITTING_PASSES / self.task.classes / math.prod(self._sized(1))
        return self._sized(min(1, affordable, 1 if self.steps is None else float(self.steps) / _FULL_RUN))

    def forecast(self, images: int, describers: Sequence[Describer]) -> float:
        """Seconds for the release and the surrogate, at most."""
        if describers:
            return min(self.seconds, images * pass_seconds(*describers))
        fitting = _FITTING_PASSES * self.task.classes * math.prod(self.surrogate())
        return (min(PROBES * images, self.passes) + fitting) * self._pass_seconds

    def _sized(self, share: float) -> tuple[int, int]:
        task, trade = self.task, _COLOUR_TRADE if self.task.colour else 1
        images = _IMAGES * trade * math.sqrt(share) * min(1, 32 * 32 / math.prod(task.shape[1:])) / task.classes
        steps = _STEPS / trade * math.sqrt(share)
        return max(_FEWEST_IMAGES, 2 * task.ipc, round(images)), max(_FEWEST_STEPS, round(steps))

    @cached_property
    def _pass_seconds(self) -> float:
        shape, device, times = self.task.shape, self.task.hardware.device, []
        probe, blank = Probe(shape, 0).to(device), torch.zeros(32, *shape, device=device)
        for _ in range(3):
            started = time.monotonic()
            probe(blank).cpu()
            times.append(time.monotonic() - started)
        return min(times) / len(blank) + _SUMMING_SECONDS

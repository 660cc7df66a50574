"""A private run: release once, make a stand-in from the release, and hand that to the ordinary run.

The real data goes into `_release`, and nowhere else that a file depends on.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from boildown.api.options import DEFAULT_IPC
from boildown.api.planning import Request
from boildown.core.errors import InputError
from boildown.core.hardware import keep_freed_memory
from boildown.core.randomness import stream
from boildown.core.task import Shape
from boildown.data import units
from boildown.data.dataset import Data
from boildown.engine.checkpoint import RELEASE, Checkpoint, path_for, refuse_unfinished
from boildown.engine.plan import Plan
from boildown.inits import SELECTORS
from boildown.privacy import releases, standin
from boildown.privacy.advice import advise
from boildown.privacy.mechanism import Curator, noise_multiplier
from boildown.sets.distilled import DistilledSet
from boildown.sets.origin import Origin

log = logging.getLogger(__name__)
_FULL_STEPS = 600  # A run of fewer steps gets a rougher stand-in.
_TIME_SHARE = 0.3  # Of --time, for the release and again for the stand-in.
_FITTING_PASSES = 1.5  # What a gradient for one image costs, in passes of a release.
Planner = Callable[[Data], Plan]


@dataclass
class PrivateRun:
    request: Request
    epsilon: float
    delta: float
    output: Path | None
    paid: dict[str, Any] = field(default_factory=dict)  # Public facts, the release, and what is made from it.
    seconds_ahead: float = 0.0  # What a dry run has left out.

    @staticmethod
    def of(
        request: Request, epsilon: float, delta: float, memory: DistilledSet | None, output: Path | None
    ) -> "PrivateRun":
        """Refuses what would void the guarantee, before any data is read."""
        if request.method is None:
            raise InputError(
                f"{request.method_name} picks real images, which cannot be private. Leave --method or --epsilon out."
            )
        _refuse_real_start(str(request.overrides.get("init")).strip())
        if memory and not memory.privacy:
            raise InputError(
                "The memory is not private, so a set that holds it would have no guarantee. Make the memory with "
                "--epsilon too, or leave --epsilon out."
            )
        return PrivateRun(request, epsilon, delta, output)

    def read(self, reader: Callable[[], Data]) -> Data | None:
        """The real data, split so that units are independent. None if it is gone and no longer needed."""
        self.paid = self.request.hardware.world.lead(self._kept)
        try:
            corpus = reader().corpus
        except InputError as error:
            if not self.paid:
                raise
            log.warning("Carrying on from the release, without the data and so without a check. %s", error)
            return None
        units.refuse_fitted_scale(corpus)
        real = Data(units.held_out_by_unit(corpus))
        if self.paid:
            self.request.hardware.world.lead(partial(self._refuse_other, real))
        return real

    def stand_in(self, real: Data | None, planner: Planner, dry_run: bool) -> Data:
        """Generated data for the run. Only the first rank works, and only on what no earlier sitting has kept."""
        if dry_run:
            return self._rehearsal(real, planner)
        keep_freed_memory()
        lead = self.request.hardware.world.lead
        if self.paid:
            log.info("Carrying on from the release that was made before, which spends nothing more.")
        else:
            assert real is not None
            self._blank(real, planner)
            self.paid = lead(lambda: self._keep(self._release(real)))
        if "images" not in self.paid:
            self.paid = lead(lambda: self._keep(self.paid | {"images": self._fitted()}))
        return standin.as_data(self.paid["images"], self.paid["classes"])

    def for_check(self, real: Data | None) -> Data | None:
        """The real data, for scores that only the user sees."""
        if real and 0 in real.corpus.counts("train"):
            log.warning("There is no check, as all of a class was held out.")
            return None
        return real and Data(units.without_lookalikes(real.corpus))

    def seal(self, small: DistilledSet) -> None:
        """State the guarantee, and take out what describes the stand-in or tells how long the data took to read."""
        small.privacy = {"epsilon": self.epsilon, "delta": self.delta, "unit": self.paid["unit"]}
        small.origin, small.history = Origin.stored(self.paid["origin"]), []
        small.made_with.pop("source_bytes", None)
        if self.request.seconds is not None:
            small.made_with["steps"] = 0
        if thresholds := small.origin.thresholds:  # A memory may have added classes.
            thresholds += [0] * (len(small.classes) - len(thresholds))

    def _release(self, real: Data) -> dict[str, Any]:
        train, device = real.train, self.request.hardware.device
        unit = torch.from_numpy(units.units_of(train.part))
        multiplier = noise_multiplier(self.epsilon, self.delta)
        curator = Curator(partial(train.images, device=device), train.labels, unit, len(real.classes), multiplier)
        public = {"classes": real.classes, "shape": list(real.shape), "unit": units.unit_name(real.corpus)}
        release = releases.of_images(curator, real.shape, device, self._passes(real.shape))
        return public | {"origin": asdict(Origin.anonymous(real)), "release": release}

    def _fitted(self) -> torch.Tensor:
        shape, classes, request = tuple(self.paid["shape"]), len(self.paid["classes"]), self.request
        count, steps = self._sized(shape, classes)
        first = standin.first_images(shape, classes, count, stream(request.seed, "stand-in"))
        seconds = math.inf if request.seconds is None else _TIME_SHARE * request.seconds
        return standin.fitted(self.paid["release"], first, steps, request.hardware, seconds)

    def _rehearsal(self, real: Data | None, planner: Planner) -> Data:
        """A dry run spends nothing."""
        if real is None:
            raise InputError("A dry run needs the data. Leave --dry-run out to finish the unfinished run.")
        passes = min(releases.PROBES * len(real.train), self._passes(real.shape))
        passes += _FITTING_PASSES * len(real.classes) * math.prod(self._sized(real.shape, len(real.classes)))
        self.seconds_ahead = passes * releases.seconds_per_pass(real.shape, self.request.hardware.device)
        return self._blank(real, planner)

    def _blank(self, real: Data, planner: Planner) -> Data:
        """Noise of the stand-in's size. Planning on it finds bad options before anything is spent."""
        shape, classes = real.shape, len(real.classes)
        first = standin.first_images(shape, classes, self._sized(shape, classes)[0], stream(0, "blank"))
        _refuse_real_start(planner(blank := standin.as_data(first, real.classes)).settings.init)
        advise(real, self.epsilon, self.delta, releases.noise_length(shape))
        return blank

    def _passes(self, shape: Shape) -> float:
        """How many images a probe can see in a share of --time."""
        if self.request.seconds is None:
            return math.inf
        return _TIME_SHARE * self.request.seconds / releases.seconds_per_pass(shape, self.request.hardware.device)

    def _sized(self, shape: Shape, classes: int) -> tuple[int, int]:
        ipc, steps = self.request.ipc or DEFAULT_IPC, float(self.request.overrides.get("steps", _FULL_STEPS))
        affordable = self._passes(shape) / _FITTING_PASSES / classes / math.prod(standin.sized(shape, classes, ipc, 1))
        return standin.sized(shape, classes, ipc, min(1, steps / _FULL_STEPS, affordable))

    def _file(self) -> Checkpoint | None:
        identity = {"epsilon": self.epsilon, "delta": self.delta}
        return None if self.output is None else Checkpoint(self.output, identity, RELEASE)

    def _kept(self) -> dict[str, Any]:
        if self.output and not path_for(self.output, RELEASE).exists():
            refuse_unfinished(self.output)
        return ((file := self._file()) and file.read()) or {}

    def _keep(self, paid: dict[str, Any]) -> dict[str, Any]:
        if file := self._file():
            file.write(paid)
        return paid

    def _refuse_other(self, real: Data) -> None:
        alike = [real.classes, list(real.shape)] == [self.paid["classes"], self.paid["shape"]]
        if self.output and (not alike or Origin.stored(self.paid["origin"]).is_other_than(real)):
            raise InputError(
                "An unfinished run at this output differs in the data. Repeat its command to finish it. "
                f"Delete {path_for(self.output, RELEASE)} and any checkpoint to start again, or choose another output."
            )


def _refuse_real_start(init: str) -> None:
    if init in SELECTORS:
        raise InputError(
            f"The init {init} starts from real images, as --boost and most paper presets do, which a private run "
            "cannot. Leave that option out, or add --init centres."
        )

"""A private run: release once, make a stand-in from the release, and hand that to the ordinary run.

The real data goes into `_release`, and nowhere else that the set depends on.
"""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from boildown.api.planning import Request
from boildown.core.errors import InputError
from boildown.core.hardware import keep_freed_memory
from boildown.core.protocol import Protocol
from boildown.core.randomness import stream
from boildown.data import units
from boildown.data.dataset import Data
from boildown.data.generated import StandIn
from boildown.engine.checkpoint import RELEASE, Checkpoint, path_for, refuse_unfinished
from boildown.engine.plan import Plan
from boildown.inits import SELECTORS
from boildown.privacy import releases, standin
from boildown.privacy.advice import advise
from boildown.privacy.effort import Effort
from boildown.privacy.mechanism import Curator, noise_multiplier
from boildown.sets.distilled import DistilledSet
from boildown.sets.origin import Origin
from boildown.training.describing import Describer

log = logging.getLogger(__name__)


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
            log.warning("Carrying on without the data, and so without a check. %s", error)
            return None
        units.refuse_fitted_scale(corpus)
        real = Data(units.held_out_by_unit(corpus))
        if self.paid:
            self.request.hardware.world.lead(partial(self._refuse_other, real))
        return real

    def without_data(self) -> Request:
        """The request, with what reading the data would have settled."""
        request, backbones = self.request, self.paid["backbones"]
        left_open = backbones and not request.protocol and "network" not in request.overrides
        return replace(request, protocol="pretrained", backbones=backbones) if left_open else request

    def stand_in(self, real: Data | None, planner: Callable[[Data], Plan], dry_run: bool) -> StandIn:
        """Generated data for the run. Only the first rank works, and only on what no earlier sitting has kept."""
        request, lead = self.request, self.request.hardware.world.lead
        classes, shape = (real.classes, real.shape) if real else (self.paid["classes"], tuple(self.paid["shape"]))
        # Planning on noise finds bad options before anything is spent.
        plan = planner(blank := standin.blank(shape, classes, request.ipc or 1))
        _refuse_real_start(plan.settings.init)
        effort = Effort(plan.task, plan.settings.steps if "steps" in request.overrides else None, request.seconds)
        keep_freed_memory()
        if self.paid and self.paid["backbones"] != _backbones(plan.task.protocol):
            raise self._differs("the pretrained models")
        if self.paid:
            log.info("Carrying on from the release that was made before, which spends nothing more.")
        elif real and dry_run:
            self.seconds_ahead = lead(lambda: self._forecast(real, effort))
        elif real:
            self.paid = lead(lambda: self._keep(self._release(real, effort)))
        if plan.task.protocol.backbone:
            return StandIn(blank.train.part, classes, self.paid["release"]["means"] if self.paid else None)
        if dry_run:
            return blank
        if "images" not in self.paid:
            fit = partial(standin.fitted, self.paid["release"], effort, stream(request.seed, "stand-in"))
            self.paid = lead(lambda: self._keep(self.paid | {"images": fit()}))
        return standin.grown(self.paid["images"], classes)

    def seal(self, small: DistilledSet) -> None:
        """State the guarantee, and take out what describes the stand-in or tells how long the data took to read."""
        small.privacy = {"epsilon": self.epsilon, "delta": self.delta, "unit": self.paid["unit"]}
        origin = Origin.stored(self.paid["origin"])
        small.origin = Origin(origin.fingerprints, origin.thresholds and [0] * len(small.classes))
        small.history = []
        small.made_with.pop("source_bytes", None)
        if self.request.seconds is not None:
            small.made_with["steps"] = 0

    def for_check(self, real: Data | None) -> Data | None:
        """The real data, for scores that only the user sees."""
        if real and 0 in real.corpus.counts("train"):
            log.warning("There is no check, as all of a class was held out.")
            return None
        return real and Data(units.without_lookalikes(real.corpus))

    def _release(self, real: Data, effort: Effort) -> dict[str, Any]:
        train, task, describers = real.train, effort.task, self._advised(real, effort)
        inputs, unit = partial(train.images, device=task.hardware.device), torch.from_numpy(units.units_of(train.part))
        curator = Curator(inputs, train.labels, unit, task.classes, noise_multiplier(self.epsilon, self.delta))
        if describers:
            release = releases.of_photos(curator, describers, effort.photos(describers))
        else:
            release = releases.of_images(curator, task.shape, task.hardware.device, effort.passes)
        public = {"classes": real.classes, "shape": list(real.shape), "unit": units.unit_name(real.corpus)}
        return public | {
            "backbones": _backbones(task.protocol),
            "origin": asdict(Origin.anonymous(real)),
            "release": release,
        }

    def _forecast(self, real: Data, effort: Effort) -> float:
        return effort.forecast(len(real.train), self._advised(real, effort))

    def _advised(self, real: Data, effort: Effort) -> list[Describer]:
        """Warn of classes that are too small, and return the protocol's pretrained models."""
        describers = Describer.all_for(effort.task, (0.0, 1.0)) if effort.task.protocol.backbone else []
        advise(real, self.epsilon, self.delta, releases.noise_length(real.shape, describers))
        return describers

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
        if not alike or Origin.stored(self.paid["origin"]).is_other_than(real):
            raise self._differs("the data")

    def _differs(self, what: str) -> InputError:
        return InputError(
            f"An unfinished run at this output differs in {what}. Repeat its command to finish it. Delete "
            f"{self.output}.{RELEASE} and any checkpoint to start again, or choose another output."
        )


def _backbones(protocol: Protocol) -> str | None:
    return protocol.backbone and protocol.recipe.network


def _refuse_real_start(init: str) -> None:
    if init in SELECTORS:
        raise InputError(
            f"The init {init} starts from real images, as --boost and most paper presets do, which a private run "
            "cannot. Leave that option out, or add --init centres."
        )

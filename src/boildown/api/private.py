"""A private run: release once, make a surrogate for the data from the release, and hand that to the ordinary run.

The real data goes into `_released`, and nowhere else that the set depends on.
"""

import logging
import os
import time
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boildown.api.planning import Request
from boildown.core.errors import InputError
from boildown.core.files import cache_folder, digest
from boildown.core.randomness import stream
from boildown.core.task import Task
from boildown.data import units
from boildown.data.dataset import Data
from boildown.data.generated import Surrogate
from boildown.data.keeping import keep
from boildown.data.options import undescribed
from boildown.data.sizes import Size
from boildown.engine.checkpoint import RELEASE, Checkpoint, path_for, refuse_unfinished
from boildown.engine.plan import Source
from boildown.privacy import releases, surrogate
from boildown.privacy.advice import advise, state_need
from boildown.privacy.effort import TIME_SHARE, Effort
from boildown.privacy.mechanism import Curator, noise_multiplier
from boildown.sets.origin import Origin
from boildown.training.describing import Describer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Released:
    """All that a private run knows of its data: public facts, the noisy statistics, and what is made from those."""

    classes: list[str]
    shape: list[int]
    unit: str
    backbones: str | None
    origin: dict[str, Any]
    release: releases.Release
    images: Tensor | None = None  # Of the surrogate, once it is made.


@dataclass(frozen=True)
class PrivateRun:
    epsilon: float
    delta: float
    output: Path | None

    def read(self, request: Request, data: Any, size: Size | None, test: Any) -> tuple[Request, Data | None]:
        """Like `Request.read`. Data that is gone is not needed if its release was kept."""
        source, kept = undescribed(data)[0], request.hardware.world.lead(self._kept)
        try:
            request, real = request.read(data, size, test)
        except InputError:
            if not (kept and isinstance(source, str | os.PathLike)) or Path(source).expanduser().exists():
                raise
            log.warning("Carrying on without the data, which is gone, and so without a check.")
            return replace(request, photos=bool(kept.backbones), backbones=kept.backbones or request.backbones), None
        if kept:
            request.hardware.world.lead(partial(self._refuse_other, kept, real))
        return request, real

    def source(self, request: Request, real: Data | None, started: float, dry_run: bool) -> Source:
        """The surrogate. Only the first rank works, and only on what no earlier sitting has kept."""
        lead = request.hardware.world.lead
        kept = lead(self._kept)
        known: Any = real or kept
        # Planning on noise finds bad options before anything is spent.
        blank = surrogate.blank(tuple(known.shape), known.classes)
        plan = request.plan(blank)
        task, models = plan.task, plan.maker.models(plan.task)
        effort = partial(Effort, task, request.choices.settings.get("steps"), request.choices.seconds)
        privacy = {
            "epsilon": self.epsilon,
            "delta": self.delta,
            "unit": kept.unit if kept else units.unit_name(known.corpus),
        }
        if kept and kept.backbones != models:
            raise self._differs("the pretrained models")
        if dry_run:
            skipped = 0.0 if kept else lead(lambda: self._forecast(known, effort(), models))
            return Source(blank, started - skipped, privacy=privacy, origin=Origin([], None))
        if kept:
            log.info("Carrying on from the release that was made before, which spends nothing more.")
        released = kept or lead(lambda: self._keep(self._released(known, effort(), models)))

        # The clock starts again, or the set would show how long the real data took.
        started, origin = time.monotonic(), Origin.stored(released.origin)
        if models:
            data = Surrogate(blank.train.part, released.classes, released.release["means"])
        else:
            if released.images is None:
                fit = partial(surrogate.fitted, released.release, effort(), stream(request.seed, "surrogate"))
                released = lead(lambda: self._keep(replace(released, images=fit())))
            assert released.images is not None
            data = surrogate.augmented(released.images, released.classes, request.choices.flip)
        return Source(data, started, 1 - TIME_SHARE, privacy, origin)

    @staticmethod
    def for_check(real: Data) -> Data | None:
        """The real data, for scores that only the user sees."""
        if 0 in real.corpus.counts("train"):
            log.warning("There is no check, as a class has no training images.")
            return None
        return Data(units.without_lookalikes(real.corpus))

    def _released(self, real: Data, effort: Effort, models: str | None) -> Released:
        train, task, unit = real.train, effort.task, units.unit_name(real.corpus)
        inputs, describers = partial(train.images, device=task.hardware.device), _describers(task, models)
        members = torch.from_numpy(units.units_of(train.part))
        curator = Curator(inputs, train.labels, members, task.classes, noise_multiplier(self.epsilon, self.delta))
        if describers:
            release = releases.of_photos(curator, describers, effort.photos(describers))
        else:
            release = releases.of_images(curator, task.shape, task.hardware.device, effort.passes)
        length = releases.noise_length(task.shape, describers)
        advise(release["counts"].tolist(), real.classes, unit, self.epsilon, self.delta, length)
        origin = Origin.anonymous(real, release["counts"].tolist())
        keep(_receipt(origin, real), np.zeros(0))
        return Released(real.classes, list(real.shape), unit, models, asdict(origin), release)

    def _forecast(self, real: Data, effort: Effort, models: str | None) -> float:
        describers = _describers(effort.task, models)
        state_need(
            units.unit_name(real.corpus), self.epsilon, self.delta, releases.noise_length(real.shape, describers)
        )
        return effort.forecast(len(real.train), describers)

    def _file(self) -> Checkpoint | None:
        identity = {"epsilon": self.epsilon, "delta": self.delta}
        return None if self.output is None else Checkpoint(self.output, identity, RELEASE)

    def _kept(self) -> Released | None:
        if self.output and not path_for(self.output, RELEASE).exists():
            refuse_unfinished(self.output)
        content = (file := self._file()) and file.read()
        return Released(**{key: value for key, value in content.items() if key != "identity"}) if content else None

    def _keep(self, released: Released) -> Released:
        if file := self._file():
            file.write(vars(released))
        return released

    def _refuse_other(self, kept: Released, real: Data) -> None:
        """The release names no data, so only the cache that saw it made can vouch for it."""
        if not _receipt(Origin.stored(kept.origin), real).exists():
            raise self._differs("the data or its groups, or was started with another cache")

    def _differs(self, what: str) -> InputError:
        return InputError(
            f"An unfinished run at this output differs in {what}. Repeat its command to finish it. Delete "
            f"{self.output}.{RELEASE} and any checkpoint to start again, or choose another output."
        )


def _receipt(origin: Origin, real: Data) -> Path:
    """A file that exists only if this very data, with these units, was released under the origin's random name."""
    train = real.train
    data = train.fingerprint, real.classes, units.unit_name(real.corpus), units.units_of(train.part).tolist()
    return cache_folder("origins") / f"{digest(origin.fingerprints, data)}.npy"


def _describers(task: Task, models: str | None) -> list[Describer]:
    return Describer.all_for(task, (0.0, 1.0)) if models else []

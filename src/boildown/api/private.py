"""A private run: release once, make a surrogate for the data from the release, and hand that to the ordinary run.

The real data goes into `_released`, and nowhere else that the set depends on.
"""

import logging
import os
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boildown.api.planning import Request
from boildown.api.release_files import ReleaseFiles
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
from boildown.engine.memory import as_in_memory
from boildown.engine.plan import Source
from boildown.privacy import ledger, releases, surrogate
from boildown.privacy.advice import advise, state_need, state_total
from boildown.privacy.composition import composed
from boildown.privacy.effort import TIME_SHARE, Effort
from boildown.privacy.mechanism import Curator, noise_multiplier
from boildown.privacy.released import Released
from boildown.sets.origin import Origin
from boildown.training.describing import Describer

log = logging.getLogger(__name__)


@dataclass
class PrivateRun:
    files: ReleaseFiles
    path: Path | None = None  # Of the data, if it has one.
    kept: list[Released] = field(default_factory=list)  # The releases that `read` found.
    spent: float = 0.0  # The epsilon of a release that this sitting made.

    def read(
        self, request: Request, data: Any, size: Size | None, test: Any, check: bool
    ) -> tuple[Request, Data | None]:
        """Like `Request.read`. With a release at hand, the data serves only the check, and may be gone."""
        source, lead = undescribed(data)[0], request.hardware.world.lead
        if isinstance(source, str | os.PathLike):
            self.path = Path(source).expanduser().absolute()
        self.kept = kept = lead(self.files.releases)
        if not kept:
            if source is None:
                raise InputError("There is no release to make a set from. Give the data, or an existing --release.")
            return request.read(data, size, test, hold_out=check)
        first, real = kept[0], None
        if size not in (None, own := (first.shape[1], first.shape[2])):
            raise self.files.differs(f"its size, which is {own[1]}x{own[0]}")
        try:
            if source is not None:
                request, real = request.read(data, own if self.files.named else size, test, hold_out=first.held_out)
        except InputError:
            if self.path is None or self.path.exists():
                raise
            log.warning("Carrying on without the data, which is gone, and so without a check.")
        if real and not lead(partial(self._is_from, kept, real)):
            log.warning("This cache cannot tell that the release was made from this data, so there is no check.")
            real = None
        return request.for_release(first.backbones), real

    def source(self, request: Request, real: Data | None, started: float, dry_run: bool) -> Source:
        """The surrogate. Only the first rank works, and only on what no earlier sitting has kept."""
        lead, memory, kept = request.hardware.world.lead, request.choices.memory, self.kept
        known: Any = real or kept[0]
        # Planning on noise finds bad options before anything is spent.
        blank = surrogate.blank(tuple(known.shape), known.classes)
        classes = as_in_memory(blank.corpus, memory).classes if memory and not real else known.classes
        plan = request.plan(blank)
        task, models = plan.task, plan.maker.models(plan.task)
        effort = Effort(task, request.choices.settings.get("steps"), request.choices.seconds)
        if kept and kept[0].backbones != models:
            raise self.files.differs(f"the pretrained models, which are {kept[0].backbones or 'none'}")
        if kept:
            log.info("Using the release that was made before, which spends nothing more.")
        else:
            assert real and self.files.guarantee
            privacy: dict[str, Any] = {**self.files.guarantee, "unit": units.unit_name(real.corpus)}
            state_total(lead(lambda: ledger.spent_on(real.train.part, self.path)), privacy)
            if dry_run:
                skipped = lead(lambda: _forecast(real, privacy, effort, models))
                return Source(blank, started - skipped, privacy=privacy, origin=Origin([], None))
            kept, self.spent = [lead(lambda: self._released(real, privacy, effort, models))], privacy["epsilon"]
        together = composed([one.spend for one in kept], request.choices.disjoint)
        if together is None:
            raise InputError("Together these releases have no guarantee that means anything. Use fewer of them.")
        source = Source(blank, started, privacy=together, origin=_origin(kept))
        if dry_run:
            return source

        # The clock starts again, or the set would show how long the real data took.
        started, parts = time.monotonic(), [one.release for one in kept]
        if models:
            lead(lambda: self.files.keep(kept))
            data = Surrogate(blank.train.part, classes, releases.pooled_means(parts))
        else:
            images = lead(lambda: self._surrogate(kept, effort))
            data = surrogate.augmented(images, classes, request.choices.flip)
        return source._replace(data=data, started=started, time_share=1 - TIME_SHARE)

    def cost(self, real: Data | None) -> dict[str, Any]:
        """For the user alone: what this run spent, and what the data has paid in all."""
        return {"epsilon": self.spent, "total": ledger.total(real.train.part, self.path) if real else None}

    @staticmethod
    def for_check(real: Data) -> Data | None:
        """The real data, for scores that only the user sees."""
        if 0 in real.corpus.counts("train"):
            log.warning("There is no check, as a class has no training images.")
            return None
        if real.corpus.test is None:
            log.info("There is no check, as the release was made from all of the data. Pass --test DATA.")
            return None
        return Data(units.without_lookalikes(real.corpus))

    def _released(self, real: Data, privacy: dict[str, Any], effort: Effort, models: str | None) -> Released:
        train, task, budget = real.train, effort.task, (privacy["epsilon"], privacy["delta"])
        inputs, describers = partial(train.images, device=task.hardware.device), _describers(task, models)
        members = torch.from_numpy(units.units_of(train.part))
        curator = Curator(inputs, train.labels, members, task.classes, noise_multiplier(*budget))
        if describers:
            release = releases.of_photos(curator, describers, effort.photos(describers))
        else:
            release = releases.of_images(curator, task.shape, task.hardware.device, effort.passes)
        ledger.record(name := secrets.token_hex(16), privacy, train.part, self.path)
        length = releases.noise_length(task.shape, describers)
        advise(release["counts"].tolist(), real.classes, privacy["unit"], *budget, length)
        Origin.remember(name, train.part)
        keep(_receipt(name, real), np.zeros(0))
        held_out = real.corpus.thresholds is not None
        released = Released(name, privacy, real.classes, list(real.shape), models, held_out, release)
        self.files.keep([released])
        return released

    def _surrogate(self, kept: Sequence[Released], effort: Effort) -> Tensor:
        if (images := self.files.surrogate(kept)) is None:
            images = surrogate.fitted([one.release for one in kept], effort, stream(effort.task.seed, "surrogate"))
            self.files.keep(kept, images)
        return images

    def _is_from(self, kept: Sequence[Released], real: Data) -> bool:
        """A release names no data, so only the cache that saw it made can vouch for it, or rule it out."""
        if any(_receipt(one.name, real).exists() for one in kept):
            return len(kept) == 1
        if not self.files.named or all(
            Origin([one.name], None).trained_on(real.train.part) is not None for one in kept
        ):
            other_cache = "" if self.files.named else ", or was started with another cache"
            raise self.files.differs(f"the data or its groups{other_cache}")
        return False


def _origin(kept: Sequence[Released]) -> Origin:
    counts = torch.stack([one.release["counts"] for one in kept]).sum(0).round().long().tolist()
    thresholds = [0] * len(counts) if all(one.held_out for one in kept) else None
    return Origin([one.name for one in kept], thresholds, counts=counts)


def _forecast(real: Data, privacy: dict[str, Any], effort: Effort, models: str | None) -> float:
    describers = _describers(effort.task, models)
    state_need(privacy["unit"], privacy["epsilon"], privacy["delta"], releases.noise_length(real.shape, describers))
    return effort.forecast(len(real.train), describers)


def _receipt(name: str, real: Data) -> Path:
    """A file that exists only if this very data, with these units, was released under that random name."""
    train = real.train
    data = train.fingerprint, real.classes, units.unit_name(real.corpus), units.units_of(train.part).tolist()
    return cache_folder("origins") / f"{digest([name], data)}.npy"


def _describers(task: Task, models: str | None) -> list[Describer]:
    return Describer.all_for(task, (0.0, 1.0)) if models else []

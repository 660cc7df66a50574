"""Bring sets to one number of images for each class, without their data."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

from boildown.api.planning import LEAST_PAINTED_IPC, Request
from boildown.core.errors import first_few
from boildown.core.task import NetworkFactory
from boildown.engine.memory import past_of, stand_in
from boildown.engine.plan import Source
from boildown.engine.run import run
from boildown.sets.distilled import DistilledSet
from boildown.sets.merging import merge_sets
from boildown.sets.shares import thinned

log = logging.getLogger(__name__)


def classes_to_resize(small: DistilledSet, ipc: int) -> list[str]:
    counts = small.labels.bincount(minlength=len(small.classes)).tolist()
    return [name for name, count in zip(small.classes, counts, strict=True) if count not in (0, ipc)]


def resized(
    sets: Sequence[DistilledSet], ipc: int, steps: int | None, factories: dict[str, NetworkFactory], **options: Any
) -> DistilledSet:
    """A class that has `ipc` images stays as it is. `options` are `seconds`, `seed` and `device`."""
    started, merged = monotonic(), merge_sets(sets)
    if not (classes := classes_to_resize(merged, ipc)):
        return merged
    if merged.real or _has_enough_crowds(merged, ipc):
        small = thinned(sets, ipc)
        if short := classes_to_resize(small, ipc):
            log.warning("Classes with fewer than %d real images keep all they have: %s.", ipc, first_few(short))
        return small
    log.info("Making %d images for each of %d classes from the images that there are.", ipc, len(classes))
    settings = {} if steps is None else {"steps": steps}
    request = Request.of(ipc, None, settings, memory=replace(merged, privacy=None), **options)
    request = replace(request, factories=factories)
    past = past_of(sets, classes, None, ipc)
    data = stand_in(past, classes, merged)
    with request.hardware.without_tf32():
        source = Source(data, started, origin=replace(merged.origin, thresholds=None, counts=None))
        small = run(request.beside(data, past).plan(data), source, None).small
    return replace(small, origin=merged.origin, privacy=merged.privacy)  # No more data has been seen.


def _has_enough_crowds(merged: DistilledSet, ipc: int) -> bool:
    """In a large painted set each picture stands alone, and FRePo would make a worse one of them."""
    painted = not merged.protocol.backbone and all(part.get("method") == "paint" for part in merged.parts)
    return painted and LEAST_PAINTED_IPC <= ipc <= int(merged.labels.unique(return_counts=True)[1].min())

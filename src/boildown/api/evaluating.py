"""`evaluate`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boildown.api.converting import convert
from boildown.core.errors import require_whole

if TYPE_CHECKING:
    from boildown.core.files import PathLike
    from boildown.core.task import NetworkFactory
    from boildown.sets.distilled import DistilledSet


def evaluate(
    set: DistilledSet | PathLike,
    data: Any,
    *,
    protocol: str = "quick",
    network: str | NetworkFactory | Sequence[str | NetworkFactory] | None = None,
    runs: int = 3,
    baseline: bool = True,
    full_epochs: int = 0,
    flip: bool | None = None,
    test: Any = None,
    seed: int = 0,
    device: str = "auto",
) -> dict[str, Any]:
    """Train fresh networks on a set, and score them on the data's test split.

    Returns {"results": [...]}, with one entry for each network.

    Args:
        set: A set, its file, or a file that `convert` reads.
        network: One or several architectures to train in place of the protocol's own.
        baseline: Also score random subsets of the same storage, under the same recipe.
        full_epochs: Also train on all the data for this many epochs, for the ceiling and hard-label recovery.
        flip: Whether augmentation mirrors images. By default the protocol decides.
    """
    runs, seed = require_whole("runs", runs, 1), require_whole("seed", seed, 0)
    full_epochs = require_whole("full_epochs", full_epochs, 0)

    from boildown.core.hardware import Hardware
    from boildown.evaluation.pairing import data_for
    from boildown.evaluation.protocols import protocol_for
    from boildown.evaluation.scoring import Scorer
    from boildown.networks.catalogue import resolve_networks
    from boildown.sets import foreign
    from boildown.sets.distilled import DistilledSet, as_set
    from boildown.training.backbone import Backbone

    if isinstance(set, str | os.PathLike) and Path(set).suffix.lower() in foreign.SUFFIXES:
        set = convert(set, data, test=test)
    hardware = Hardware.detect(device)
    small = set if isinstance(set, DistilledSet) else hardware.world.lead(lambda: as_set(set))
    ruler = protocol_for(protocol, small, flip)
    names, factories = resolve_networks(network)
    paired = data_for(small, data, test)
    results, scorer = [], None
    for chosen in [ruler.with_network(name) for name in names] or [ruler.suited_to(small)]:
        if scorer is None or isinstance(scorer.front, Backbone) or chosen.name == "probe":
            scorer = Scorer.of(paired, chosen, hardware, seed, factories)
        results.append(scorer.result(small, chosen, runs, baseline, full_epochs))
    return {"results": results, "test_images": len(paired.test)}

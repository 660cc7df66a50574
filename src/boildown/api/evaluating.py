"""`evaluate`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boildown.api import results
from boildown.api.converting import convert
from boildown.core.display import public
from boildown.core.errors import require_whole
from boildown.data.options import ClassesOption, described
lazy from boildown.api.assessing import Assessment
lazy from boildown.core.files import PathLike
lazy from boildown.core.hardware import Hardware
lazy from boildown.core.protocol import named
lazy from boildown.core.task import NetworkFactory
lazy from boildown.evaluation.pairing import data_for
lazy from boildown.evaluation.protocols import protocol_for, scored_networks
lazy from boildown.networks.catalogue import resolve_networks
lazy from boildown.sets import imports
lazy from boildown.sets.distilled import DistilledSet, as_set

log = logging.getLogger(__name__)


@public
def evaluate(
    set: DistilledSet | PathLike,
    data: Any,
    *,
    protocol: str | None = None,
    network: str | NetworkFactory | Sequence[str | NetworkFactory] | None = None,
    runs: int = 3,
    baseline: bool = True,
    full_epochs: int | None = 0,
    flip: bool | None = None,
    test: Any = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    classes: ClassesOption = None,
    seed: int = 0,
    device: str = "auto",
) -> results.Evaluation:
    """Train fresh networks on a set, and score them on the data's test split.

    Returns `results`, with one entry for each network, their mean as `overall`, and with a baseline the `verdict`.

    Args:
        set: A set, its file, or a file that `convert` reads.
        protocol: The training to score it under. By default, just what `fit()` does. Named, a protocol that whitens
            fits ZCA on the data, as papers do. `finetune` trains all of a pretrained model.
        network: One or several architectures to train in place of the protocol's own.
        baseline: Also score random subsets and a selector's picks of the same storage, under the same training.
        full_epochs: Also train on all the data for this many epochs, for the ceiling and hard-label recovery.
            None trains the first network for the default length. With 0, only a ceiling in the cache is given.
        flip: Whether augmentation mirrors images. By default the protocol decides.
    """
    data = described(data, label_column, group_column, split_column, classes)
    runs, seed = require_whole("runs", runs, 1), require_whole("seed", seed, 0)
    full_epochs = None if full_epochs is None else require_whole("full_epochs", full_epochs, 0)

    if isinstance(set, str | os.PathLike) and Path(set).suffix.lower() in imports.SUFFIXES:
        set = convert(set, data, test=test)
    hardware = Hardware.detect(device)
    small = set if isinstance(set, DistilledSet) else hardware.world.lead(lambda: as_set(set))
    chosen, (names, factories) = protocol_for(protocol, small, flip), resolve_networks(network)
    protocols = [chosen.with_network(name, named("quick", small.sizes)) for name in names] or scored_networks(chosen)
    assessment = Assessment(small, data_for(small, data, test), hardware, seed, factories, as_fitted=protocol is None)
    log.info("Scoring on %s.", hardware.describe())
    return results.shown(results.Evaluation, assessment.of(protocols, runs, runs if baseline else 0, full_epochs))

"""`evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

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
    flip: bool | None = None,
    test: Any = None,
    seed: int = 0,
    device: str = "auto",
) -> dict[str, Any]:
    """Train fresh networks on a set, and score them on the data's test split.

    Returns {"results": [...]}, with one entry for each network.

    Args:
        network: One or several architectures to train in place of the protocol's own.
        baseline: Also score random subsets of the same storage, under the same recipe.
        flip: Whether augmentation mirrors images. By default the protocol decides.
    """
    runs, seed = require_whole("runs", runs, 1), require_whole("seed", seed, 0)

    from boildown.core.hardware import Hardware
    from boildown.evaluation.pairing import data_for
    from boildown.evaluation.protocols import protocol_for
    from boildown.evaluation.scoring import Scorer
    from boildown.networks.catalogue import resolve_networks
    from boildown.sets.distilled import as_set

    small, hardware = as_set(set), Hardware.detect(device)
    ruler = protocol_for(protocol, small, flip)
    names, factories = resolve_networks(network)
    paired = data_for(small, data, test)
    scorer = Scorer.of(paired, ruler, hardware, seed, factories)
    results = []
    for name in names or [ruler.recipe.network]:
        chosen = ruler.with_network(name)
        result = {"network": name, "protocol": protocol, **scorer.score_set(small, chosen, runs)}
        results.append(result | {"random": scorer.score_random(small, chosen, runs) if baseline else None})
    return {"results": results, "test_images": len(paired.test)}

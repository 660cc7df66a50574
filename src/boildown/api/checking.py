"""The short check that ends `distill`."""

import logging
import math
from dataclasses import replace
from typing import Any

from boildown.api.assessing import Assessment
from boildown.core.task import Task
from boildown.data.dataset import Data
from boildown.engine.run import Outcome
from boildown.evaluation.scores import summarise, tally

log = logging.getLogger(__name__)
_MOST_TEST_IMAGES, _LEAST_PER_CLASS = 2500, 20
_CROSS_ENTROPY_UPDATES = 200  # A small set is learned by then. Squared error needs all of its schedule.
_CHEAP_PIXELS, _CHEAP_DRAWS = 16 * 16, 5  # Images this small get this many random subsets, as a linear head does.


def check_outcome(outcome: Outcome, data: Data, task: Task) -> dict[str, Any] | None:
    """Train the protocol's networks once each on the set, on random subsets and on a selector's picks."""
    if not len(data.test):
        log.warning("There is no check, as the classes have too few different pictures to hold any out.")
        return None
    small, test = (
        outcome.small,
        data.test.subset(data.test.spread(max(_MOST_TEST_IMAGES, _LEAST_PER_CLASS * task.classes))),
    )
    data = Data(replace(data.corpus, parts={"train": data.train.part, "test": test.part}))
    protocol = small.protocol.abridged(len(small))
    if protocol.recipe.optimiser == "adamw":
        protocol = protocol.shortened(max(_CROSS_ENTROPY_UPDATES, 2 * len(small)), len(small))
    networks = protocol.each_network()
    cheap = protocol.backbone or math.prod(small.shape[1:]) <= _CHEAP_PIXELS
    draws = math.ceil(_CHEAP_DRAWS / len(networks)) if cheap else 1
    found = Assessment(small, data, task.hardware, task.seed, task.factories).of(networks, 1, draws)
    overall = found["overall"]
    result = {key: found[key] for key in ("test_images", "verdict", "outcome", "judged_by")}
    result |= {"protocol": protocol.name, "networks": protocol.recipe.networks, "mirrored": protocol.recipe.flip}
    result["shortened"] = protocol != small.protocol
    result |= {"accuracy": overall["mean"], "balanced": overall["balanced"], "selector": overall["selector"]["name"]}
    result |= {"random": overall["random"]["mean"], "random_balanced": overall["random"]["balanced"]}
    result |= {"selector_accuracy": overall["selector"]["mean"], "selector_balanced": overall["selector"]["balanced"]}
    if outcome.kernel_predictor:
        result["kernel"] = summarise([tally(outcome.kernel_predictor, data.test.chunks(), data.test)], data.test)[
            "mean"
        ]
    return result

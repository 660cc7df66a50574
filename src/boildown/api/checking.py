"""The short check that ends `distill`."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np

from boildown.api.assessing import Assessment
from boildown.core.errors import InputError
from boildown.core.protocol import Protocol
from boildown.core.task import Task
from boildown.data.dataset import Data
from boildown.engine.run import Outcome
from boildown.evaluation.pairing import MOST_OVERLAP, check_overlap
from boildown.evaluation.protocols import scored_networks
from boildown.evaluation.scores import answers_of, summarise
from boildown.sets.distilled import DistilledSet
from boildown.training.teacher import Teacher

log = logging.getLogger(__name__)
_PLAIN_UPDATES = 200  # `plain` has learned a small set by then. The other protocols need all of their schedule.
_CHEAP_PIXELS, _CHEAP_DRAWS = 16 * 16, 5  # Images this small get this many random subsets, as a linear head does.


def refuse_copied_test(data: Data) -> None:
    """Before a run, look for exact copies alone. Look-alikes take seconds to find, and can wait for the check."""
    if np.isin(data.test.part.hashes, data.train.part.hashes).sum() > MOST_OVERLAP * len(data.test):
        check_overlap(data)


def check_outcome(outcome: Outcome, data: Data, task: Task, teacher: Teacher | None = None) -> dict[str, Any] | None:
    """Train the protocol's networks once each on the set and on random subsets, and the first on a selector's picks."""
    if not len(data.test):
        log.warning("There is no check, as the classes have too few different pictures to hold any out.")
        return None
    most, least = task.protocol.scoring.check_images, task.protocol.scoring.least_check_images
    test = data.test.subset(data.test.spread(max(most, least * task.classes)))
    small, data = outcome.small, Data(replace(data.corpus, parts={"train": data.train.part, "test": test.part}))
    try:
        check_overlap(data)
    except InputError as error:
        log.warning("There is no check. %s", error)
        return None
    protocol = _affordable(small)
    networks = scored_networks(protocol)
    cheap = protocol.is_solved or math.prod(small.shape[1:]) <= _CHEAP_PIXELS
    draws = math.ceil(_CHEAP_DRAWS / len(networks)) if cheap else 1
    assessment = Assessment(small, data, task.hardware, task.seed, task.factories, thrifty=True, teacher=teacher)
    found = assessment.of(networks, 1, draws)
    ours, random, selector = found["overall"], found["overall"]["random"], found["overall"]["selector"]
    result = {key: found[key] for key in ("test_images", "verdict", "outcome", "judged_by", "figures")} | {
        "protocol": protocol.name,
        "networks": ours["networks"],
        "mirrored": protocol.recipe.flip,
        "shortened": protocol != small.protocol,
        "accuracy": ours["mean"],
        "balanced": ours["balanced"],
        "random": random["mean"],
        "random_balanced": random["balanced"],
        "selector": selector["name"],
        "selector_networks": selector["networks"],
        "selector_accuracy": selector["mean"],
        "selector_balanced": selector["balanced"],
    }
    result["by_network"] = {
        one["network"]: {
            "accuracy": one["mean"],
            "random": one["random"]["mean"],
            "selector": one["selector"] and one["selector"]["mean"],
        }
        for one in found["results"]
    }
    if outcome.kernel_predictor:
        result["kernel"] = summarise([answers_of(outcome.kernel_predictor, test.chunks())], test)["mean"]
    return result


def _affordable(small: DistilledSet) -> Protocol:
    protocol = small.protocol.abridged(len(small))
    return protocol.shortened(max(_PLAIN_UPDATES, len(small)), len(small)) if protocol.name == "plain" else protocol

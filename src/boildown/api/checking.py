"""The short check that ends `distill`."""

import logging
from dataclasses import replace
from typing import Any

from boildown.core.task import Task
from boildown.core.verdict import verdict
from boildown.data.dataset import Data
from boildown.engine.run import Outcome
from boildown.evaluation.protocols import protocol_for
from boildown.evaluation.scoring import Scorer, correct_by_class

log = logging.getLogger(__name__)
_MOST_TEST_IMAGES = 10_000


def check_outcome(outcome: Outcome, data: Data, task: Task) -> dict[str, Any] | None:
    """One `quick` network on the set, and one on a random subset."""
    if not len(data.test):
        log.warning("There is no check, as the classes are too small to hold out test images.")
        return None
    test = data.test.part.subset(data.test.spread(_MOST_TEST_IMAGES).numpy())
    data = Data(replace(data.corpus, parts={"train": data.train.part, "test": test}))
    protocol = protocol_for("quick", outcome.small).suited_to(outcome.small)
    scorer = Scorer.of(data, protocol, task.hardware, task.seed, task.factories)
    ours, random = scorer.score_set(outcome.small, protocol, 1), scorer.score_random(outcome.small, protocol, 1)
    result = {
        "protocol": protocol.name,
        "test_images": len(test),
        "accuracy": ours["mean"],
        "balanced": ours["balanced"],
        "random": random["mean"],
        "random_balanced": random["balanced"],
        "verdict": verdict(ours, random, len(test)),
    }
    if outcome.kernel_predictor:
        result["kernel"] = sum(correct_by_class(outcome.kernel_predictor, data.test.chunks(), data.test)) / len(test)
    return result

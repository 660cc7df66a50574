"""Score a set beside its baselines, and judge it. `evaluate`, `report` and the closing check all come here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from boildown.core.hardware import Hardware
from boildown.core.protocol import Protocol
from boildown.core.task import NetworkFactory, Task
from boildown.data.dataset import Data
from boildown.engine.starts import Starts
from boildown.evaluation.scores import judge_runs, pooled, spread_of
from boildown.evaluation.scoring import Scorer, real_sizes
from boildown.sets.distilled import DistilledSet

SELECTOR = "kmeans"  # On pixels, herding's picks train networks worse than random ones do.
# The spread of random subsets needs this many degrees of freedom, and the second number if it leaves the gap in doubt.
_DEGREES = (3, 9)
_BRIEF_UPDATES = 50  # For the further draws that supply them.
_CEILING_IMAGES, _CEILING_EPOCHS = 150_000, 30  # The default ceiling sees the fewer of these.


@dataclass(frozen=True)
class Assessment:
    small: DistilledSet
    data: Data
    hardware: Hardware
    seed: int
    factories: Mapping[str, NetworkFactory]
    thrifty: bool = False  # Whether the selector's picks train the first network alone.

    def of(self, protocols: Sequence[Protocol], runs: int, draws: int, full_epochs: int | None = 0) -> dict[str, Any]:
        """One result for each protocol, which has one network, and their mean.

        Args:
            draws: Random subsets for each network. With none there is no baseline, and so no verdict.
            full_epochs: For the ceiling. None chooses them, for the first network alone.
        """
        results: list[dict[str, Any]] = []
        scorers: dict[str | None, tuple[Scorer, Tensor | None]] = {}
        for protocol in protocols:
            if protocol.backbone not in scorers:
                scorer = Scorer.of(self.data, protocol, self.hardware, self.seed, self.factories)
                scorers[protocol.backbone] = scorer, self._picks(scorer, protocol) if draws else None
            scorer, picks = scorers[protocol.backbone]
            picks = None if self.thrifty and results else picks
            result: dict[str, Any] = {"network": protocol.recipe.network, "protocol": protocol.name}
            result |= scorer.score_set(self.small, protocol, runs)
            result["random"] = scorer.score_random(self.small, protocol, draws) if draws else None
            note = f"picks of {SELECTOR}"
            result["selector"] = None if picks is None else scorer.score_real([picks], protocol, note, self.small)
            epochs = self._ceiling_epochs(protocol) if full_epochs is None and not results else full_epochs or 0
            results.append(result | self._ranking(scorer, protocol, result, epochs))
        found = {"results": results, "test_images": len(self.data.test), "overall": pooled(results)}
        return found | (self._judged(results, scorers[protocols[0].backbone][0], protocols[0]) if draws else {})

    def _ranking(self, scorer: Scorer, protocol: Protocol, score: dict[str, Any], epochs: int) -> dict[str, Any]:
        """The ceiling, and DD-Ranking's two measures."""
        full, hard = scorer.score_full(protocol, epochs) if epochs else None, score
        if full and self.small.learned is not None and not protocol.hard_labels:
            hard = scorer.score_set(self.small, replace(protocol, hard_labels=True), score["runs"])
        return {
            "full": full,
            "improvement_over_random": score["random"] and score["mean"] - score["random"]["mean"],
            "hard_label_recovery": full and full["mean"] - hard["mean"],
        }

    def _ceiling_epochs(self, protocol: Protocol) -> int:
        """Enough to level off roughly, and never fewer updates than the set gets."""
        images, recipe = len(self.data.train), protocol.recipe
        least = recipe.updates(len(self.small)) / math.ceil(images / recipe.batch)
        return math.ceil(max(least, min(_CEILING_EPOCHS, _CEILING_IMAGES / images)))

    def _picks(self, scorer: Scorer, protocol: Protocol) -> Tensor:
        """What the selector would pick for the same storage."""
        train, sizes = self.data.train, real_sizes(self.small)
        task = Task(train.shape, tuple(map(len, train.members)), max(sizes), self.hardware, protocol, self.seed)
        features = "network" if protocol.backbone else "pixels"
        starts = Starts(train, task, scorer.preparation.space, scorer.preparation, features)
        picks = starts.selected(SELECTOR, max(sizes)).indices
        return torch.cat([picks[train.labels[picks] == c][:size] for c, size in enumerate(sizes)])

    def _judged(self, results: list[dict[str, Any]], scorer: Scorer, protocol: Protocol) -> dict[str, Any]:
        test, repeats = self.data.test, [result["random"] for result in results]
        ours, random, both = pooled(results), pooled(repeats), [result for result in results if result["selector"]]
        selector = pooled([result["selector"] for result in both])
        selector |= {"name": SELECTOR, "networks": [result["network"] for result in both]}
        brief = protocol.abridged(len(self.small)).shortened(_BRIEF_UPDATES, len(self.small))
        known = spread_of(repeats, test).degrees
        for degrees in _DEGREES:
            further = [scorer.score_random(self.small, brief, 1 + degrees - known)] if known < degrees else []
            if (judged := judge_runs(ours, random, repeats + further, test))["outcome"] != "unclear":
                break
        picked, own = (score[judged["judged_by"]] for score in (selector, pooled(both)))
        if picked > own:
            judged["verdict"] += (
                f" Real images picked by {SELECTOR} score higher than the set: {picked:.1%} against {own:.1%}, "
                f"with {', '.join(selector['networks'])}."
            )
        return judged | {"overall": ours | {"random": random, "selector": selector}}

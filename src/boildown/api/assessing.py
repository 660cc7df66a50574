"""Score a set beside its baselines, and judge it. `evaluate`, `report` and the closing check all come here."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from boildown.core.hardware import Hardware
from boildown.core.protocol import BACKBONE_PREFIX, WITNESSES, Protocol, is_backbone
from boildown.core.task import NetworkFactory, Task
from boildown.data.dataset import Data
from boildown.engine.starts import Starts
from boildown.evaluation.scores import judge_runs, pooled, spread_of
from boildown.evaluation.scoring import Scorer, real_sizes
from boildown.networks.hub import Unavailable
from boildown.networks.pretrained import is_from_folder, require
from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)
# Degrees of freedom for measuring the spread of random subsets: at first, and then if the verdict is still in doubt.
_DEGREES = (3, 9)
_BRIEF_UPDATES = 50  # For the further draws that supply them.
_CEILING_IMAGES, _CEILING_EPOCHS = 150_000, 30  # The default ceiling sees the fewer of these.


def scored_networks(protocol: Protocol) -> list[Protocol]:
    """A protocol's own, and for pretrained models one more. Someone who gave only folders gets no download."""
    names = protocol.recipe.networks
    if protocol.name != "pretrained" or all(map(is_from_folder, names)):
        return protocol.each_network()
    for witness in [name for name in WITNESSES if name not in names][:1]:
        try:
            require(witness)
            protocol = protocol.changed(network=",".join([*names, witness]))
        except Unavailable as error:
            log.warning("The set is scored only on models that it was made with, which flatters it. %s", error)
    return protocol.each_network()


def _selector(protocol: Protocol) -> str:
    """On pixels, herding's picks train networks worse than random ones do."""
    return "herding" if protocol.backbone else "kmeans"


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
        scorers: dict[str | None, Scorer] = {}
        selections: dict[str | None, Tensor] = {}
        for protocol in protocols:
            if protocol.backbone not in scorers:
                scorers[protocol.backbone] = Scorer.of(self.data, protocol, self.hardware, self.seed, self.factories)
            scorer, guide = scorers[protocol.backbone], self._guide(protocol, protocols)
            if draws and guide.backbone not in selections:
                selections[guide.backbone] = self._picks(scorer, guide)
            picks = None if self.thrifty and results and not protocol.backbone else selections.get(guide.backbone)
            result: dict[str, Any] = {"network": protocol.recipe.network, "protocol": protocol.name}
            result |= scorer.score_set(self.small, protocol, runs)
            result["random"] = scorer.score_random(self.small, protocol, draws) if draws else None
            note = f"picks of {_selector(protocol)}"
            result["selector"] = None if picks is None else scorer.score_real([picks], protocol, note, self.small)
            epochs = self._ceiling_epochs(protocol) if full_epochs is None and not results else full_epochs or 0
            results.append(result | self._ranking(scorer, protocol, result, epochs))
        found = {"results": results, "test_images": len(self.data.test), "overall": pooled(results)}
        return found | (self._judged(results, scorers[protocols[0].backbone], protocols[0]) if draws else {})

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

    def _guide(self, protocol: Protocol, protocols: Sequence[Protocol]) -> Protocol:
        """Whose features the selector compares. Like the set, it gets the models that the set was made with."""
        own = [
            one.backbone for one in protocols if one.backbone and one.backbone in self.small.protocol.recipe.networks
        ]
        return protocol.changed(network=",".join(own)) if protocol.backbone and own else protocol

    def _picks(self, scorer: Scorer, protocol: Protocol) -> Tensor:
        """What the selector would pick for the same storage."""
        train, sizes = self.data.train, real_sizes(self.small)
        task = Task(
            train.shape,
            tuple(map(len, train.members)),
            max(sizes),
            self.hardware,
            protocol,
            self.seed,
            dict(self.factories),
        )
        features = "network" if protocol.backbone else "pixels"
        starts = Starts(train, task, scorer.preparation.space, scorer.preparation, features)
        picks = starts.selected(_selector(protocol), max(sizes)).indices
        return torch.cat([picks[train.labels[picks] == c][:size] for c, size in enumerate(sizes)])

    def _judged(self, results: list[dict[str, Any]], scorer: Scorer, protocol: Protocol) -> dict[str, Any]:
        test, repeats = self.data.test, [result["random"] for result in results]
        ours, random, both = pooled(results), pooled(repeats), [result for result in results if result["selector"]]
        selector = pooled([result["selector"] for result in both])
        selector |= {"name": _selector(protocol), "networks": [result["network"] for result in both]}
        brief = protocol.abridged(len(self.small)).shortened(_BRIEF_UPDATES, len(self.small))
        known = spread_of(repeats, test).degrees
        for degrees in _DEGREES:
            further = [scorer.score_random(self.small, brief, 1 + degrees - known)] if known < degrees else []
            if (judged := judge_runs(ours, random, repeats + further, test))["outcome"] != "unclear":
                break
        picked, own = (score[judged["judged_by"]] for score in (selector, pooled(both)))
        if picked > own:
            judged["verdict"] += (
                f" Real images picked by {selector['name']} score higher than the set: {picked:.1%} against {own:.1%}, "
                f"with {', '.join(selector['networks'])}."
            )
        for result in results if self.small.protocol.backbone else ():
            if is_backbone(name := result["network"]) and name not in self.small.protocol.recipe.networks:
                scores = [score[judged["judged_by"]] for score in (result, result["selector"], result["random"])]
                judged["verdict"] += (
                    " On {}, which distilling did not use, the set gets {:.1%}, picks of herding {:.1%} and random "
                    "photos {:.1%}.".format(name.removeprefix(BACKBONE_PREFIX), *scores)
                )
        return judged | {"overall": ours | {"random": random, "selector": selector}}

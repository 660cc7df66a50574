"""Score a set beside its baselines, and judge it. `evaluate`, `report` and the closing check all come here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from boildown.core.files import digest
from boildown.core.hardware import Hardware
from boildown.core.protocol import Protocol
from boildown.core.task import NetworkFactory, Task
from boildown.core.verdict import Spread, cost_of_privacy
from boildown.data.dataset import Data
from boildown.engine.starts import Starts
from boildown.evaluation.figures import figures_of, full_verdict
from boildown.evaluation.protocols import judged_networks, selectors_protocol
from boildown.evaluation.scores import draws_beaten, judge_runs, paired_variance, pooled, spread_of
from boildown.evaluation.scoring import Run, Scorer, SoftLabels, real_sizes
from boildown.sets.distilled import DistilledSet
from boildown.training.teacher import Teacher

_LEAST_DEGREES = 3  # Of freedom, for measuring the spread of random subsets.
_BRIEF_UPDATES = 50  # For the further draws that supply them.
_MORE_RUNS = 4  # On the set, over all networks, when the closing check is in doubt.


@dataclass(frozen=True)
class _Contest:
    """One network, and what it is trained on beside the set."""

    protocol: Protocol
    scorer: Scorer
    picks: Tensor | None


@dataclass(frozen=True)
class Assessment:
    small: DistilledSet
    data: Data
    hardware: Hardware
    seed: int
    factories: Mapping[str, NetworkFactory]
    # Whether the selector's picks train the first network alone, and the set gets more runs only if in doubt.
    thrifty: bool = False
    as_fitted: bool = True  # Whether it whitens as the file alone can, and not by a matrix from the data.
    teacher: Teacher | None = None  # The one behind the set's soft labels, if it is still at hand.

    def of(self, protocols: Sequence[Protocol], runs: int, draws: int, full_epochs: int | None = 0) -> dict[str, Any]:
        """One result for each protocol, which has one network, and their mean.

        Args:
            draws: Random subsets for each network, at first. With none there is no baseline, and so no verdict.
            full_epochs: For the ceiling. None trains the first network alone, for the default length. With 0, a
                ceiling is given only if it is known already.
        """
        contests, soft = self._contests(protocols, bool(draws)), self._soft_labels(protocols[0]) if draws else None
        found = self._look(contests, soft, runs, [draws] * len(contests), full_epochs)
        if draws and self._more_could_settle(found, protocols[0]):
            judged, heads = found["overall"]["networks"], protocols[0].is_solved
            more = max(draws, math.ceil(protocols[0].scoring.more_draws / len(judged)))
            each = [more if protocol.recipe.network in judged else draws for protocol in protocols]
            runs = math.ceil(_MORE_RUNS / len(judged)) if self.thrifty and not heads else runs
            found = self._look(contests, soft, runs, each, full_epochs)
        return found

    def _more_could_settle(self, found: Mapping[str, Any], protocol: Protocol) -> bool:
        """Whether trainings are short, and only their luck, not the test split's, leaves the verdict unclear."""
        ours, measure = found["overall"], found["judged_by"]
        beyond_test = abs(ours[measure] - ours["random"][measure]) > Spread(ours["paired_variance"]).reach()
        return found["outcome"] == "unclear" and beyond_test and protocol.abridged(len(self.small)) == protocol

    def _contests(self, protocols: Sequence[Protocol], baseline: bool) -> list[_Contest]:
        contests: list[_Contest] = []
        scorers: dict[str | None, Scorer] = {}
        selections: dict[str | None, Tensor] = {}
        for protocol in protocols:
            if (model := protocol.pretrained_model) not in scorers:
                scorer_of = partial(Scorer.as_fitted, self.small) if self.as_fitted else Scorer.of
                scorers[model] = scorer_of(self.data, protocol, self.hardware, self.seed, self.factories)
            scorer, guide = scorers[model], selectors_protocol(protocol, protocols, self.small.protocol)
            if baseline and guide.backbone not in selections:
                selections[guide.backbone] = self._picks(scorer, guide)
            picks = None if self.thrifty and contests and not protocol.is_solved else selections.get(guide.backbone)
            contests.append(_Contest(protocol, scorer, picks))
        return contests

    def _soft_labels(self, scored: Protocol) -> SoftLabels | None:
        """For a set with soft labels, real images get theirs from a teacher like the set's own."""
        small, teacher = self.small, self.teacher
        if not small.protocol.soft_labels:
            return None
        if teacher is None:
            names = small.protocol.recipe.networks
            at_hand = all(name in self.factories or "own:" not in name for name in names)
            protocol, seed = small.protocol if at_hand else scored.untuned(), small.made_with.get("seed", self.seed)
            examples = small.sizes.ipc * len(small.classes)
            teacher = Teacher.of(self.data.train, protocol, self.hardware, seed, self.factories, examples)
        sample = teacher.soft_labels(self.data.train.images(self.data.train.spread(16)))
        return SoftLabels(digest(sample.tolist()), teacher.soft_labels)

    def _runs(self, contest: _Contest, soft: SoftLabels | None, runs: int, draws: int) -> dict[str, list[Run]]:
        small, scorer, protocol = self.small, contest.scorer, contest.protocol
        picks = [] if contest.picks is None else [contest.picks]
        return {
            "set": scorer.runs_on_set(small, protocol, runs),
            "random": scorer.runs_on_random(small, protocol, draws, soft),
            "hard_random": scorer.runs_on_random(small, protocol, draws) if soft else [],
            "selector": scorer.runs_on_real(picks, protocol, f"picks of {protocol.scoring.selector}", small, soft),
        }

    def _look(
        self,
        contests: Sequence[_Contest],
        soft: SoftLabels | None,
        runs: int,
        draws: Sequence[int],
        full_epochs: int | None,
    ) -> dict[str, Any]:
        plans = [
            (contest, self._runs(contest, soft, runs, count)) for contest, count in zip(contests, draws, strict=True)
        ]
        for _, group in groupby(plans, lambda plan: plan[0].protocol.pretrained_model):  # These share a scorer.
            together = list(group)
            together[0][0].scorer.answers([run for _, kinds in together for some in kinds.values() for run in some])
        results: list[dict[str, Any]] = []
        for contest, kinds in plans:
            scorer, protocol = contest.scorer, contest.protocol
            result: dict[str, Any] = {"network": protocol.recipe.network, "protocol": protocol.name}
            result["recipe"], result["updates"] = asdict(protocol.recipe), protocol.recipe.updates(len(self.small))
            result["whitening"] = "none" if protocol.pretrained_model else scorer.preparation.space.kind
            result |= scorer.score_set(self.small, protocol, runs)
            result |= {kind: scorer.score(some) if some else None for kind, some in kinds.items() if kind != "set"}
            results.append(result | self._ranking(contest, result, full_epochs if full_epochs or not results else 0))
        names = judged_networks(self.small.protocol, [result["network"] for result in results])
        judged = [result for result in results if result["network"] in names]
        overall = pooled(judged) | {"networks": names, "first": results[0]["mean"]}
        found = {"results": results, "test_images": len(self.data.test), "overall": overall}
        if not any(draws):
            return found
        plans = [plan for plan in plans if plan[0].protocol.recipe.network in names]
        ours, random = (
            [answers for contest, kinds in plans for answers in contest.scorer.answers(kinds[kind])]
            for kind in ("set", "random")
        )
        overall["paired_variance"] = paired_variance(ours, random, self.data.test)
        return found | self._verdict(results, judged, overall, [contest for contest, _ in plans])

    def _ranking(self, contest: _Contest, score: Mapping[str, Any], epochs: int | None) -> dict[str, Any]:
        """The ceiling, the share of it that is kept, and DD-Ranking's two measures."""
        scorer, protocol = contest.scorer, contest.protocol
        full = scorer.known_full(protocol) if epochs == 0 else scorer.score_full(protocol, epochs)
        hard = score if epochs != 0 else None
        if hard and self.small.learned is not None and not protocol.hard_labels:
            hard = scorer.score_set(self.small, protocol.with_hard_labels(), score["runs"])
        return {
            "full": full,
            "kept": score["mean"] / full["mean"] if full and full["mean"] else None,
            "improvement_over_random": score["random"] and score["mean"] - score["random"]["mean"],
            "hard_label_recovery": full["mean"] - hard["mean"] if full and hard else None,
        }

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
        starts = Starts(train, task, scorer.preparation.space, scorer.preparation, protocol.scoring.features)
        picks = starts.selected(protocol.scoring.selector, max(sizes)).indices
        return torch.cat([picks[train.labels[picks] == c][:size] for c, size in enumerate(sizes)])

    def _verdict(
        self,
        results: list[dict[str, Any]],
        judged: list[dict[str, Any]],
        overall: dict[str, Any],
        contests: list[_Contest],
    ) -> dict[str, Any]:
        first = contests[0]
        small, test, repeats = self.small, self.data.test, [result["random"] for result in judged]
        picked = [result for result in judged if result["selector"]]
        selector = pooled([result["selector"] for result in picked])
        selector |= {"name": first.protocol.scoring.selector, "networks": [result["network"] for result in picked]}
        overall = overall | {"random": pooled(repeats), "selector": selector}
        overall["hard_random"] = judged[0]["hard_random"] and pooled([result["hard_random"] for result in judged])
        overall["beaten"] = sum(draws_beaten(result, result["random"], test) for result in judged)
        if (lacking := _LEAST_DEGREES - int(spread_of(repeats, test).degrees)) > 0:
            brief = first.protocol.abridged(len(small)).shortened(_BRIEF_UPDATES, len(small))
            if brief == first.protocol:  # Its first draws are those that were made already, and count once.
                repeats = [first.scorer.score_random(small, brief, repeats[0]["runs"] + lacking), *repeats[1:]]
            else:
                repeats = [*repeats, first.scorer.score_random(small, brief, 1 + lacking)]
        own = Spread(0.0) if all(contest.protocol.is_solved for contest in contests) else spread_of(judged, test)
        found = judge_runs(overall, overall["random"], repeats, test, own=own)
        if small.privacy and found["outcome"] == "worse":
            found["verdict"] = cost_of_privacy(overall[found["judged_by"]], overall["random"][found["judged_by"]])
        figures = figures_of(results, judged, test, private=bool(small.privacy))
        verdict = full_verdict(found["verdict"], figures, overall["networks"], selector["name"], small.protocol)
        return found | {"verdict": verdict, "figures": figures, "overall": overall}

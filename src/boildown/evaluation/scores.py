"""From networks' answers on a test split to the figures that users read."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from boildown.core.summary import Measure
from boildown.core.verdict import Spread, judge, margin, measure_for
from boildown.data.dataset import Split

Score = Mapping[str, Any]
_MOST_CONFUSED_CLASSES = 100
_LEAST_DEGREES = 2  # With fewer, a set's own runs say too little about their spread.


@torch.no_grad()
def answers_of(predict: Callable[[Tensor], Tensor], chunks: Iterable[Tensor]) -> Tensor:
    """The class that each image is given, or -1 where its scores are NaN."""
    scores = (predict(chunk) for chunk in chunks)
    return torch.cat([part.argmax(1).masked_fill(part.isnan().any(1), -1).cpu() for part in scores])


def summarise(runs: Sequence[Tensor], test: Split) -> dict[str, Any]:
    """Mean and spread of accuracy, from each run's answers. Balanced accuracy averages the classes that are there."""
    right = (torch.stack(list(runs)) == test.labels).double()
    by_class = {test.classes[c]: right[:, rows].mean(1) for c, rows in enumerate(test.members) if len(rows)}
    balanced = torch.stack(list(by_class.values())).mean(0)
    per_class = {name: float(shares.mean()) for name, shares in by_class.items()}
    return _from_runs(right.mean(1).tolist(), balanced.tolist()) | {"per_class": per_class}


def confusion(runs: Sequence[Tensor], test: Split) -> list[list[float]] | None:
    """The mean count of each true class (a row) and answer (a column), if there are few enough to read."""
    if (classes := len(test.classes)) > _MOST_CONFUSED_CLASSES:
        return None
    cells = torch.cat([(test.labels * classes + answers)[answers >= 0] for answers in runs])
    return (cells.bincount(minlength=classes**2).view(classes, classes).double() / len(runs)).tolist()


def pooled(scores: Sequence[Score]) -> dict[str, Any]:
    """Several networks' or seeds' scores as one. Its deviation is that of runs about their own score's mean."""
    runs = ([value for score in scores for value in score[key]] for key in ("accuracies", "balanced_accuracies"))
    per_class = {
        name: statistics.fmean(score["per_class"][name] for score in scores) for name in scores[0]["per_class"]
    }
    deviation = statistics.fmean(score["std"] ** 2 for score in scores) ** 0.5
    return _from_runs(*runs) | {"std": deviation, "per_class": per_class}


def _from_runs(accuracies: list[float], balanced: list[float]) -> dict[str, Any]:
    return {
        "mean": statistics.fmean(accuracies),
        "std": statistics.stdev(accuracies) if len(accuracies) > 1 else 0.0,
        "runs": len(accuracies),
        "accuracies": accuracies,
        "balanced": statistics.fmean(balanced),
        "balanced_accuracies": balanced,
    }


def measure_of(test: Split) -> Measure:
    return measure_for([len(rows) for rows in test.members])


def _each_run(score: Score, test: Split) -> list[float]:
    return score["balanced_accuracies" if measure_of(test) == "balanced" else "accuracies"]


def spread_of(repeats: Sequence[Score], test: Split) -> Spread:
    """Each score in `repeats` has runs of one training."""
    return Spread.within([_each_run(score, test) for score in repeats])


def draws_beaten(ours: Score, random: Score, test: Split) -> int:
    return sum(draw < ours[measure_of(test)] - 1e-9 for draw in _each_run(random, test))


def _weights(test: Split) -> Tensor:
    """Each test image's share of the measure that is judged by."""
    shares = torch.ones(len(test), dtype=torch.float64)
    if measure_of(test) == "balanced":
        shares /= test.labels.bincount()[test.labels]
    return shares / shares.sum()


def _variance_of_sum(terms: Tensor, test: Split) -> float:
    """Frames of one clip are no more evidence than one picture, so each group's terms move together."""
    return float(test.groups.unique(return_inverse=True)[1].bincount(terms).square().sum())


def paired_variance(ours: Sequence[Tensor], random: Sequence[Tensor], test: Split) -> float:
    """What other test images would add to the gap between two lists of runs, if it were truly zero.

    An image that both get right, or both wrong, adds nothing.
    """
    first, second = ((torch.stack(list(runs)) == test.labels).double().mean(0) for runs in (ours, random))
    return _variance_of_sum(_weights(test) * (first - second), test)


def judge_runs(
    ours: Score,
    random: Score,
    repeats: Sequence[Score],
    test: Split,
    subject: str = "This set",
    own: Spread | None = None,
) -> dict[str, str]:
    """Judge a set against the average random subset. The gap counts if three kinds of luck cannot explain it.

    They are the test split's, that of the draws behind the average, and that of the set's own trainings.

    Args:
        ours: It may have `paired_variance` and `beaten`. Without them, the two sides' errors count as unrelated.
        repeats: Scores whose runs are of one training on different random subsets.
        own: The spread of the set's runs. Where it is hardly known, they are taken to vary as much as the draws.
    """
    measure, draws = measure_of(test), spread_of(repeats, test)
    if (sampling := ours.get("paired_variance")) is None:
        errors = sum(score[measure] * (1 - score[measure]) for score in (ours, random))
        sampling = errors * _variance_of_sum(_weights(test), test)
    own = own if own and own.degrees >= _LEAST_DEGREES else draws
    luck = margin(Spread(sampling), own.of_mean(ours["runs"]), draws.of_mean(random["runs"]))
    beaten = ours["beaten"] if "beaten" in ours else draws_beaten(ours, random, test)
    return judge(ours[measure], random[measure], beaten, random["runs"], luck, measure, subject)

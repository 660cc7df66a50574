"""From networks' answers on a test split to the figures that users read."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from boildown.core.verdict import Spread, judge, measure_for
from boildown.data.dataset import Split

Tally = list[list[int]]  # Rows of a true class, an answer and how often it was given. The answer -1 is NaN.
_MOST_CONFUSED_CLASSES = 100


@torch.no_grad()
def tally(predict: Callable[[Tensor], Tensor], chunks: Iterable[Tensor], test: Split) -> Tally:
    scores = (predict(chunk) for chunk in chunks)
    answers = torch.cat([part.argmax(1).masked_fill(part.isnan().any(1), -1).cpu() for part in scores])
    pairs, counts = torch.stack([test.labels, answers], dim=1).unique(dim=0, return_counts=True)
    return torch.cat([pairs, counts[:, None]], dim=1).tolist()


def summarise(runs: Sequence[Tally], test: Split) -> dict[str, Any]:
    """Mean and spread of accuracy. Balanced accuracy averages the classes that the test split has."""
    counts = {c: len(rows) for c, rows in enumerate(test.members) if len(rows)}
    correct = [dict.fromkeys(counts, 0) | {true: n for true, answer, n in run if true == answer} for run in runs]
    accuracies = [sum(right.values()) / len(test) for right in correct]
    balanced = [statistics.fmean(right[c] / counts[c] for c in counts) for right in correct]
    per_class = {test.classes[c]: statistics.fmean(right[c] for right in correct) / counts[c] for c in counts}
    return _from_runs(accuracies, balanced) | {"per_class": per_class}


def confusion(runs: Sequence[Tally], classes: int) -> list[list[float]] | None:
    """The mean count of each true class (a row) and answer (a column), if there are few enough to read."""
    if classes > _MOST_CONFUSED_CLASSES:
        return None
    table = [[0.0] * classes for _ in range(classes)]
    for true, answer, count in (row for run in runs for row in run if row[1] >= 0):
        table[true][answer] += count / len(runs)
    return table


def pooled(scores: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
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


def spread_of(repeats: Sequence[Mapping[str, Any]], test: Split) -> Spread:
    """Each score in `repeats` has runs of one training, on different random subsets."""
    balanced = measure_for([len(rows) for rows in test.members]) == "balanced"
    return Spread.within([score["balanced_accuracies" if balanced else "accuracies"] for score in repeats])


def judge_runs(
    ours: Mapping[str, Any],
    random: Mapping[str, Any],
    repeats: Sequence[Mapping[str, Any]],
    test: Split,
    subject: str = "This set",
) -> dict[str, str]:
    """Frames of one clip are no more evidence than one picture, so the test split counts as its groups."""
    counts, pictures = [len(rows) for rows in test.members], [len(test.groups[rows].unique()) for rows in test.members]
    return judge(ours, random, spread_of(repeats, test), counts, pictures, subject)

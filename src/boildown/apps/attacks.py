"""The five membership attacks of FRePo's paper, which see a trained network's outputs."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from torch import get_num_threads

from boildown.core.findings import LEAST_PICTURES
from boildown.core.progress import announce
from boildown.ops.roc import roc_summary

_MOST_OUTPUTS = 100
_LEAST_SEARCHED, _SEARCH_EXAMPLES, _SEARCH_TREES = 500, 1500, 20  # On fewer examples, a search picks noise.


def _attackers(seed: int) -> dict[str, tuple[Any, dict[str, list[Any]]]]:
    forest = RandomForestClassifier(100, random_state=seed, n_jobs=get_num_threads())
    return {
        "logistic": (LogisticRegression(), {"C": np.logspace(-4, 2, 10).tolist()}),
        "mlp": (
            MLPClassifier(max_iter=60, learning_rate_init=3e-3, random_state=seed),
            {"hidden_layer_sizes": [(64,), (32, 32)], "alpha": [1e-4, 1e-2]},
        ),
        "forest": (forest, {"max_depth": [5, 10, 20]}),
        "neighbours": (KNeighborsClassifier(algorithm="brute"), {"n_neighbors": [3, 5, 7]}),
    }


def _learned_scores(rows: np.ndarray, member: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Each attacker is tuned and fitted on one half of the examples and scores the other, then the reverse."""
    scores: dict[str, np.ndarray] = {}
    halves = StratifiedKFold(2, shuffle=True, random_state=seed).split(rows, member)
    for half, (known, unknown) in enumerate(halves):
        scaled = StandardScaler().fit(rows[known]).transform(rows)
        some = np.random.default_rng(seed).permutation(known)[:_SEARCH_EXAMPLES]
        for i, (name, (model, grid)) in enumerate(_attackers(seed).items()):
            announce("Attacking", (4 * half + i) / 8, name)
            if len(some) >= _LEAST_SEARCHED:
                trial = clone(model).set_params(n_estimators=_SEARCH_TREES, n_jobs=1) if name == "forest" else model
                search = GridSearchCV(trial, grid, scoring="roc_auc", cv=3, refit=False).fit(scaled[some], member[some])
                model.set_params(**search.best_params_)
            model.fit(scaled[known], member[known])
            scores.setdefault(name, np.zeros(len(rows)))[unknown] = model.predict_proba(scaled[unknown])[:, 1]
    return scores


def attack_outputs(
    outputs: np.ndarray, losses: np.ndarray, member: np.ndarray, seed: int, learn: bool = True
) -> dict[str, dict[str, Any]]:
    scores = {"threshold": -losses}
    if learn and min(member.sum(), (~member).sum()) >= LEAST_PICTURES:
        if outputs.shape[1] > _MOST_OUTPUTS:
            outputs = np.sort(outputs)[:, -_MOST_OUTPUTS:]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            scores |= _learned_scores(np.column_stack([outputs, losses]), member, seed % 2**32)
    return {name: roc_summary(score[member], score[~member]) for name, score in scores.items()}

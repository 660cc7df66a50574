"""The five membership attacks of FRePo's paper, which see a trained network's outputs."""

import warnings
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from boildown.core.findings import LEAST_PICTURES
from boildown.core.progress import announce
from boildown.ops.roc import roc_summary

_MOST_OUTPUTS = 100
_TREE_EXAMPLES = 2000  # The most that one tree of the forest is grown on.


def without_convergence_warnings() -> AbstractContextManager[object]:
    return warnings.catch_warnings(action="ignore", category=ConvergenceWarning)


def _attackers(seed: int, examples: int) -> dict[str, Any]:
    """Their settings are fixed. A search took most of an audit's time, and found no stronger attack."""
    batch = min(examples, max(200, examples // 20))
    return {
        "logistic": LogisticRegression(alpha=0.01),
        "mlp": MLPClassifier((64,), batch_size=batch, max_iter=60, learning_rate_init=5e-3, random_state=seed),
        "forest": RandomForestClassifier(60, max_depth=8, max_samples=min(examples, _TREE_EXAMPLES), random_state=seed),
        "neighbours": KNeighborsClassifier(7, algorithm="brute"),
    }


def _learned_scores(rows: np.ndarray, member: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Each attacker is fitted on one half of the examples and scores the other, then the reverse."""
    scores: dict[str, np.ndarray] = {}
    halves = StratifiedKFold(2, shuffle=True, random_state=seed).split(rows, member)
    for half, (known, unknown) in enumerate(halves):
        scaled = StandardScaler().fit(rows[known]).transform(rows).astype(np.float32)
        for i, (name, model) in enumerate(_attackers(seed, len(known)).items()):
            announce("Attacking", (4 * half + i) / 8, name)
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
        with without_convergence_warnings():
            scores |= _learned_scores(np.column_stack([outputs, losses]), member, seed % 2**32)
    return {name: roc_summary(score[member], score[~member]) for name, score in scores.items()}

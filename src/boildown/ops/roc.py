"""How well scores tell members from non-members, with 95% intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_Z = 1.96
_SURE = 3.29  # One in a thousand, so that a dozen tests together rarely raise a false alarm.
_RATES = {"tpr_at_1pct_fpr": 100, "tpr_at_0.1pct_fpr": 1000}
# Attacks also pick up differences between the splits. A set may show this share more of those than the references.
_ALLOWANCE = 0.5
_TAIL_ALLOWANCE = 4  # Rates at few false positives react far more than the AUC does.
Attacks = Mapping[str, Mapping[str, Any]]


def _placements(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of `others` below each score, with ties counting half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))


def wilson(hits: int, trials: int, z: float = _Z) -> list[float]:
    centre, reach = hits + z**2 / 2, z * math.sqrt(hits * (trials - hits) / trials + z**2 / 4)
    return [max(0.0, (centre - reach) / (trials + z**2)), min(1.0, (centre + reach) / (trials + z**2))]


def roc_summary(members: np.ndarray, others: np.ndarray) -> dict[str, Any]:
    """A higher score means "member". The AUC's interval is DeLong's, and the rates' are Wilson's."""
    wins, losses = _placements(members, others), _placements(others, members)
    auc, error = float(wins.mean()), math.sqrt(wins.var() / len(wins) + losses.var() / len(losses))
    # DeLong's error shrinks to nothing in a lucky small sample, so the verdict uses the error under chance.
    by_chance = math.sqrt((len(members) + len(others) + 1) / (12 * len(members) * len(others)))
    summary: dict[str, Any] = {
        "auc": auc,
        "auc_interval": [max(0.0, auc - _Z * error), min(1.0, auc + _Z * error)],
        "auc_margin": _SURE * by_chance,
        "beats_chance": auc - 0.5 > _SURE * by_chance,
    }
    for name, one_in in _RATES.items():
        allowed = len(others) // one_in
        hits = int((members > np.sort(others)[-1 - allowed]).sum())
        measurable = allowed or one_in == 100
        summary[name] = hits / len(members) if measurable else None
        summary[f"{name}_interval"] = wilson(hits, len(members)) if measurable else None
        summary["beats_chance"] |= wilson(hits, len(members), _SURE)[0] > wilson(allowed, len(others), _SURE)[1]
    return summary


def judged(attacks: Attacks, references: Sequence[Attacks]) -> dict[str, dict[str, Any]]:
    """Add each attack's best `reference_auc`, and whether it `leaks`: whether it does clearly better than that.

    Two networks never react equally to a difference between the splits, so the margin grows with the most that any
    attack makes of it.
    """
    innocent = [attack for reference in references for attack in reference.values()]
    shift = max((abs(attack["auc"] - 0.5) for attack in innocent), default=0.0)
    tails = {
        rate: max((attack[f"{rate}_interval"][1] for attack in innocent if attack[rate] is not None), default=0.0)
        for rate in _RATES
    }
    result = {}
    for name, attack in attacks.items():
        usual = max((reference[name]["auc"] for reference in references), default=0.5)
        overall = attack["auc"] > max(usual, 0.5) + _ALLOWANCE * shift + attack["auc_margin"]
        a_few = any(
            attack[rate] is not None
            and attack[f"{rate}_interval"][0] > (1 + _ALLOWANCE + _TAIL_ALLOWANCE * shift) * tail
            for rate, tail in tails.items()
        )
        result[name] = {**attack, "reference_auc": usual, "leaks": attack["beats_chance"] and (overall or a_few)}
    return result

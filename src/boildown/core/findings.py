"""An audit's findings as titled tables of text, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

HEADER = ("Attack", "AUC", "TPR at 1% FPR", "TPR at 0.1% FPR")
Rows = list[tuple[str, ...]]


def _row(name: str, attack: Mapping[str, Any]) -> tuple[str, ...]:
    cells = [name.replace("_", " ") + " *" * attack["beats_chance"]]
    for key, style in (("auc", ".3f"), ("tpr_at_1pct_fpr", ".1%"), ("tpr_at_0.1pct_fpr", ".1%")):
        low, high = attack[f"{key}_interval"] or (0, 0)
        cells.append("too few" if attack[key] is None else f"{attack[key]:{style}} ({low:{style}}-{high:{style}})")
    return tuple(cells)


def attack_tables(audit: Mapping[str, Any]) -> list[tuple[str, tuple[str, ...], Rows]]:
    """Each table's title, header and rows. A star marks an attack that beats chance."""
    size = f"{audit['members']:,} members and {audit['non_members']:,} non-members"
    tables: list[tuple[str, tuple[str, ...], Rows]] = [
        (f"Attacks on {size}", HEADER, [_row(*item) for item in audit["attacks"].items()])
    ]
    if starts := audit["starting_points"]:
        title = f"The {starts['members']:,} real images that the set started from, alone"
        tables.append((title, HEADER, [_row(*item) for item in starts["attacks"].items()]))
    names = {
        "full_data": ("training on the members themselves", "caught"),
        "subset": ("a real subset", "caught"),
        "unrelated": ("unrelated data", "not caught"),
    }
    rows: Rows = [
        (
            *names[name],
            "caught" if found["caught"] else "not caught",
            f"{max(attack['auc'] for attack in found['attacks'].values()):.3f}",
            f"{found['near_copies']:,} of {found['examples']:,}" if "near_copies" in found else "",
        )
        for name, found in audit["controls"].items()
    ]
    return [*tables, ("Controls", ("Control", "Should be", "Was", "Best AUC", "Near-copies"), rows)]

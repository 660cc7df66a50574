"""An audit's findings as sentences and titled tables, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

LEAST_PICTURES = 12  # Of each kind, below which attackers have nothing to learn from.
HEADER = ("Attack", "AUC", "Reference AUC", "TPR at 1% FPR", "TPR at 0.1% FPR")
Rows = list[tuple[str, ...]]


def _row(name: str, attack: Mapping[str, Any]) -> tuple[str, ...]:
    cells = [name.replace("_", " ") + (" *" if attack["leaks"] else "")]
    for key, style in (("auc", ".3f"), ("tpr_at_1pct_fpr", ".1%"), ("tpr_at_0.1pct_fpr", ".1%")):
        low, high = attack[f"{key}_interval"] or (0, 0)
        cells.append("too few" if attack[key] is None else f"{attack[key]:{style}} ({low:{style}}-{high:{style}})")
    return (*cells[:2], f"{attack['reference_auc']:.3f}", *cells[2:])


def attack_tables(audit: Mapping[str, Any]) -> list[tuple[str, tuple[str, ...], Rows]]:
    """Each table's title, header and rows. A star marks an attack that shows a leak."""
    size = f"{audit['members']:,} members and {audit['non_members']:,} non-members"
    tables: list[tuple[str, tuple[str, ...], Rows]] = [
        (f"Attacks on {size}", HEADER, [_row(*item) for item in audit["attacks"].items()])
    ]
    if starts := audit["starting_points"]:
        title = f"Attacks on {starts['members']:,} real images that the set started from"
        tables.append((title, HEADER, [_row(*item) for item in starts["attacks"].items()]))
    names = {
        "full_data": ("training on the members themselves", "caught"),
        "subset": ("a real subset", "caught"),
        "unrelated": ("images that are not attacked", "not caught"),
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


def are_members(own: int | None, total: int) -> bool:
    """Whether enough of the images are the set's own to audit it on. Two datasets can share a few by chance."""
    return own is not None and own >= min(total, 2 * LEAST_PICTURES)


def caught(found: Mapping[str, Any]) -> bool:
    return bool(found.get("near_copies")) or any(attack["leaks"] for attack in found["attacks"].values())


def conclusion(audit: Mapping[str, Any]) -> dict[str, Any]:
    """`leak`, the `findings` behind it, a `verdict` with the audit's limits, and `advice` on what to do next."""
    findings = []
    if audit["near_copies"]:
        findings.append(f"{audit['near_copies']:,} of the {audit['examples']:,} images are near-copies of members")
    if winners := {name.replace("_", " "): found["auc"] for name, found in audit["attacks"].items() if found["leaks"]}:
        best = f"AUC up to {max(winners.values()):.2f}"
        findings.append(f"members can be told from non-members ({', '.join(winners)}; {best})")
    if audit["starting_points"] and caught(audit["starting_points"]):
        findings.append("the real images that the set started from can be picked out")
    text = f"Found: {'; '.join(findings)}." if findings else "No near-copy was found, and no attack beat its reference."
    verdict = " ".join([text, *_limits(audit)])
    return {"leak": bool(findings), "findings": findings, "verdict": verdict, "advice": _advice(audit, bool(findings))}


def _splits_differ(audit: Mapping[str, Any]) -> bool:
    return any(found["reference_auc"] - 0.5 > found["auc_margin"] for found in audit["attacks"].values())


def _limits(audit: Mapping[str, Any]) -> list[str]:
    own, total, controls, limits = audit["own_members"], audit["training_images"], audit["controls"], []
    if own is None:
        limits.append("This is not exactly the data that the set was made from, so these may not be its members.")
    elif not are_members(own, total):
        limits.append(f"These are not the set's members: it was made from {own} of these {total:,} images.")
    elif own < total:
        limits.append(f"The set was made from only {own:,} of these {total:,} images, so the others were not attacked.")
    if _splits_differ(audit):
        best = max(found["reference_auc"] for found in audit["attacks"].values())
        limits.append(
            f"The two splits differ: references that never saw the members reach an AUC of {best:.2f}. "
            "That is no leak, but it can hide a small one."
        )
    if audit["members"] < LEAST_PICTURES:
        limits.append("There are too few different pictures for anything but the search for near-copies.")
    elif not (controls["full_data"]["caught"] and controls["subset"]["caught"]):
        limits.append("The attacks missed a control that leaks, so they are weak on this data.")
    if "unrelated" in controls and controls["unrelated"]["caught"]:
        limits.append("They fired on a control that cannot leak, so they may overstate on this data.")
    return limits


def _advice(audit: Mapping[str, Any], leak: bool) -> str:
    if audit["near_copies"] or (leak and audit["starting_points"]):
        return (
            "Do not share this set as anonymous. Distil it again with the default method and --init centres, which "
            "start from no real image and blur near-copies, and audit the result."
        )
    if leak:
        return "Do not share this set as anonymous. Distil it again from more images or with a lower --ipc."
    if not are_members(audit["own_members"], audit["training_images"]):
        return "Audit it again on the data that it was made from."
    advice = "A stronger attack may still succeed. Before sharing, look at the images for text and marks."
    if _splits_differ(audit):
        advice += " For a sharper audit, distil from data without a test split."
    return advice

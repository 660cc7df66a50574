"""A comparison as rows: one for each method, form and size, and as CSV one for each cell. Picks follow."""

import csv
import io
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from boildown.evaluation.scores import pooled

Cell = Mapping[str, Any]


def ranked_rows(cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """Pool the seeds of each method, form and size, best first."""
    groups = defaultdict(list)
    for cell in cells:
        if not cell["error"]:
            groups[cell["method"], cell["form"], cell["ipc"], cell["bytes"]].append(cell)
    rows = [
        {
            "method": method,
            "form": form,
            "ipc": ipc,
            "bytes": size,
            "cell": group[0]["name"],
            "seeds": len(group),
            **pooled([cell["score"] for cell in group]),
            "random": pooled([cell["score"]["random"] for cell in group]),
            "selector": pooled([cell["score"]["selector"] for cell in group]),
            **_judging([cell["score"] for cell in group]),
            "seconds": statistics.fmean(cell["seconds"] for cell in group),
            "stored_values": group[0]["stored_values"],
        }
        for (method, form, ipc, size), group in groups.items()
    ]
    return sorted(rows, key=lambda row: -row["mean"])


def picks_rows(rows: Sequence[Mapping[str, Any]], cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """For each size, the real images that its best row was scored beside, unless their selector has a row there."""
    selectors = {cell["name"]: cell["score"]["selector"]["name"] for cell in cells if not cell["error"]}
    listed = {(row["method"], row["ipc"], row["bytes"]) for row in rows}
    best = {row["ipc"] or row["bytes"]: row for row in reversed(rows)}
    return [
        {"method": selectors[row["cell"]], "form": "real picks", **row["selector"]}
        | {key: row[key] for key in ("ipc", "bytes", "random")}
        for _, row in sorted(best.items())
        if (selectors[row["cell"]], row["ipc"], row["bytes"]) not in listed
    ]


def _judging(scores: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """What the verdict and the share of the ceiling need. Cells from an earlier release lack it."""
    ways: dict[str, Callable[[list[Any]], float]] = {
        "beaten": sum,
        "paired_variance": statistics.fmean,
        "first": statistics.fmean,
    }
    known = [key for key in ways if all(key in score for score in scores)]
    return {key: ways[key]([score[key] for score in scores]) for key in known}


def as_csv(cells: Sequence[Cell], picks: Sequence[Mapping[str, Any]], classes: Sequence[str]) -> str:
    """Users' text always follows words of ours, so a spreadsheet never takes it for a formula."""
    file = io.StringIO()
    writer = csv.writer(file)
    plain = ("method", "form", "seed", "seconds", "steps", "examples", "stored_values", "ipc", "bytes")
    writer.writerow(
        [*plain, "mean", "std", "balanced", "random", "error", *(f"accuracy of {name}" for name in classes)]
    )
    for cell in (*cells, *({**row, "score": row, "error": None} for row in picks)):
        score = cell.get("score", {"random": {}, "per_class": {}})
        scores = [*(score.get(key) for key in ("mean", "std", "balanced")), score["random"].get("mean")]
        error = cell["error"] and f"failed: {cell['error']}"
        writer.writerow([*map(cell.get, plain), *scores, error, *map(score["per_class"].get, classes)])
    return file.getvalue()

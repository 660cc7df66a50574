"""Numbers for the page's charts. The page draws them with SVG and CSS, so every name stays text."""

import base64
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from boildown.sets.grid import png_bytes, to_picture

_MOST_SIDE = 64
_TICK_ROOM = 7  # Between two labels of an axis that is 100 units long.


def data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def thumbnail(image: Tensor, side: int = _MOST_SIDE) -> str:
    picture = to_picture(image)
    picture.thumbnail((side, side))
    return data_url(png_bytes(picture))


def curve(points: Sequence[Sequence[float]], seconds_per_step: float | None) -> dict[str, Any] | None:
    """Scale (step, loss) points into a box 100 units square."""
    if len(points) < 2:
        return None
    last, low, high = points[-1][0], min(loss for _, loss in points), max(loss for _, loss in points)
    line = " ".join(f"{100 * step / last:.2f},{100 * (high - loss) / (high - low or 1):.2f}" for step, loss in points)
    end = f"{last * seconds_per_step:.3g} s" if seconds_per_step else f"step {last:,}"
    return {"line": line, "low": f"{low:.3g}", "high": f"{high:.3g}", "end": end, "timed": bool(seconds_per_step)}


def label_map(targets: Tensor, labels: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """Each class's mean label row as colours, and the pairs of classes that lean most towards each other."""
    means = torch.zeros(len(classes), len(classes)).index_add_(0, labels, targets)
    means /= labels.bincount(minlength=len(classes)).clamp(min=1)[:, None]
    own = torch.eye(len(classes), dtype=torch.bool)
    # The diagonal would swamp the scale, so each row is shown against its mean over the other classes.
    leaning = (means - means.masked_fill(own, 0).sum(1, keepdim=True) / (len(classes) - 1)).masked_fill(own, 0)
    strength = (leaning / leaning.abs().max().clamp(min=1e-6))[..., None]
    hues = torch.where(strength > 0, torch.tensor([0.84, 0.37, 0.0]), torch.tensor([0.0, 0.45, 0.70]))
    colours = (1 - strength.abs() * (1 - hues)).masked_fill(own[..., None], 0.25)
    top = leaning.flatten().topk(min(5, len(classes)))
    pairs = [divmod(int(i), len(classes)) for i in top.indices[top.values > 1e-6]]
    return {
        "picture": data_url(png_bytes(to_picture(colours.permute(2, 0, 1)))),
        "pairs": [(classes[row], classes[column]) for row, column in pairs],
    }


def confusion_map(counts: Sequence[Sequence[float]] | None, classes: Sequence[str]) -> dict[str, Any] | None:
    """Each true class's answers as shares and as a picture, and the commonest mistakes."""
    if counts is None:
        return None
    shares = torch.tensor(counts)
    shares /= shares.sum(1, keepdim=True).clamp(min=1e-9)
    top = shares.clone().fill_diagonal_(0).flatten().topk(min(5, len(classes)))
    mistakes = [(*divmod(int(i), len(classes)), float(share)) for share, i in zip(*top, strict=True) if share > 0]
    colours = 1 - shares.sqrt() * (1 - torch.tensor([0.0, 0.45, 0.70]))[:, None, None]
    return {
        "shares": shares.tolist(),
        "picture": data_url(png_bytes(to_picture(colours))),
        "mistakes": [(classes[true], classes[answer], share) for true, answer, share in mistakes],
    }


def stage_lines(scores: Mapping[str, Sequence[Mapping[str, Any]]], counts: Sequence[int]) -> dict[str, Any]:
    """Each memory's accuracy by stage as (x, y, spread) in a box 100 units square, which spans `low` to 100%."""
    low = max(0, math.floor(10 * min(s["accuracy"] - s["std"] for stages in scores.values() for s in stages)) / 10)
    scale = 100 / (1 - (low := min(low, 0.9)))
    lines = {
        name: [
            (100 * (i + 0.5) / len(stages), scale * (1 - s["accuracy"]), scale * s["std"]) for i, s in enumerate(stages)
        ]
        for name, stages in scores.items()
    }
    every = 1 + len(counts) // 11
    ticks = [(100 * (i + 0.5) / len(counts), f"{count:,}") for i, count in enumerate(counts) if (i + 1) % every == 0]
    return {"low": low, "high": 1.0, "lines": lines, "ceiling": None, "ticks": ticks}


def comparison_lines(rows: Sequence[Mapping[str, Any]], full: Mapping[str, Any]) -> dict[str, Any]:
    scores: dict[str, dict[int, tuple[float, float]]] = {}
    for row in rows:
        line = scores.setdefault(f"{row['method']}, {row['form']}", {})
        line[row["ipc"] or row["bytes"]] = row["mean"], row["std"]
    for title, key in (("picked by a selector", "selector"), ("picked at random", "random")):
        scores[title] = {row["ipc"] or row["bytes"]: (row[key]["mean"], row[key]["std"]) for row in reversed(rows)}
    return size_lines(scores, full["mean"])


def size_lines(scores: Mapping[str, Mapping[int, tuple[float, float]]], full: float | None) -> dict[str, Any]:
    """Each line's accuracy and spread against the logarithm of size, in a box 100 units square from `low` to `high`."""
    sizes = sorted({size for line in scores.values() for size in line})
    means = [mean for line in scores.values() for mean, _ in line.values()] + ([] if full is None else [full])
    low, high = min(math.floor(10 * min(means)), 9) / 10, math.ceil(10 * max(means)) / 10
    scale, span = 100 / max(high - low, 0.1), math.log(sizes[-1] / sizes[0]) or 1
    across = {size: 6 + 88 * math.log(size / sizes[0]) / span for size in sizes}
    lines = {
        name: [(across[size], 100 - scale * (mean - low), scale * std) for size, (mean, std) in sorted(line.items())]
        for name, line in scores.items()
    }
    ticks: list[tuple[float, str]] = []
    for size in reversed(sizes):
        if not ticks or ticks[-1][0] - across[size] >= _TICK_ROOM:
            ticks.append((across[size], f"{size:,}"))
    ceiling = None if full is None else 100 - scale * (full - low)
    return {"low": low, "high": low + 100 / scale, "lines": lines, "ceiling": ceiling, "ticks": ticks[::-1]}

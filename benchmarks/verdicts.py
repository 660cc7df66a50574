"""How often the verdict says "better" when there is no true gain."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np

import boildown
from benchmarks.harness import publish

_SEEDS = 20


def _digits(seed: int, unequal: bool) -> tuple[np.ndarray, np.ndarray]:
    data, rng = boildown.read("digits"), np.random.default_rng(seed)
    images = np.concatenate([next(split.chunks()).numpy() for split in (data.train, data.test)])
    labels = np.concatenate([split.labels.numpy() for split in (data.train, data.test)])
    if not unequal:
        return images, labels
    rare = labels == seed % 10
    kept = ~rare | (rng.random(len(labels)) < 0.45)
    return images[kept], rare[kept].astype(int)


def _frames(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Twenty noisy frames of each of 60 scenes, whose labels mean nothing."""
    rng = np.random.default_rng(seed)
    scenes = rng.random((60, 4, 4, 3)).repeat(4, 1).repeat(4, 2).repeat(20, 0)
    return (255 * (scenes + rng.normal(0, 0.01, scenes.shape)).clip(0, 1)).astype(np.uint8), np.arange(1200) // 20 % 2


def verdicts(options: Namespace, scratch: Path) -> None:
    """The closing check of random subsets, and of sets distilled from meaningless labels. The network is `mlp`."""
    cases = {
        "Digits, a random subset": lambda seed: (_digits(seed, False), {"method": "random"}),
        "Digits at 20:1, a random subset": lambda seed: (_digits(seed, True), {"method": "random"}),
        "Frames with meaningless labels, distilled": lambda seed: (_frames(seed), {"steps": 30}),
    }
    rows = []
    for title, case in cases.items():
        outcomes: Counter[str] = Counter()
        for seed in range(_SEEDS):
            data, choices = case(seed)
            outcomes[
                boildown.distill(data, ipc=3, network="mlp", seed=seed, **choices).summary["check"]["outcome"]
            ] += 1
        rows.append((title, *(outcomes[outcome] for outcome in ("better", "unclear", "worse"))))
        print(*rows[-1], flush=True)
    publish("verdicts", (f"No true gain, {_SEEDS} seeds each", "Better", "Unclear", "Worse"), rows)


BENCHMARKS = {"verdicts": verdicts}

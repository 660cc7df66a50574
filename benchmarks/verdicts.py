"""How often the verdict says "better", with a true gain and without one."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import boildown
from benchmarks.harness import publish
from boildown.core.hardware import Hardware
from boildown.data.dataset import Split
from boildown.evaluation.scores import judge_runs, paired_variance, spread_of, summarise
from boildown.evaluation.scoring import Scorer

_SEEDS = 20
_TEST_IMAGES, _TRIALS, _DRAWS, _CANDIDATES, _RUNS = 150, 1000, 60, 12, 8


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
    """The closing check of random subsets, of which a lucky one does beat the average, and of meaningless labels."""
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
    publish("verdicts", (f"With `mlp`, {_SEEDS} seeds each", "Better", "Unclear", "Worse"), rows)


def _outcome(own: Tensor, draws: Tensor, everything: Split) -> str:
    """The two looks of `evaluate` with one network, at some of these runs' answers on some of the test images."""
    rows = torch.randperm(len(everything))[:_TEST_IMAGES].sort().values
    own, draws = (answers[torch.randperm(len(answers))][:, rows] for answers in (own, draws))
    test = everything.subset(rows)
    for count in (3, 18):
        ours, random = summarise(own[:3].unbind(), test), summarise(draws[:count].unbind(), test)
        ours["paired_variance"] = paired_variance(own[:3].unbind(), draws[:count].unbind(), test)
        outcome = judge_runs(ours, random, [random], test, own=spread_of([ours], test))["outcome"]
        if outcome != "unclear":
            break
    return outcome


def power(options: Namespace, scratch: Path) -> None:
    """Verdicts on 150 test images, for sets whose true gain is known from all of MNIST's 10,000."""
    data, rows = boildown.read(options.mnist), []
    sets = [
        boildown.distill(data, ipc=ipc, method="random", network="mlp", seed=seed, check=False)
        for ipc in (3, 5, 6)
        for seed in range(_CANDIDATES)
    ]
    protocol = sets[0].protocol
    scorer = Scorer.of(data, protocol, Hardware.detect(), 0, {})

    def accuracy(answers: Tensor) -> float:
        return float((answers == data.test.labels).float().mean())

    draws = torch.stack(scorer.answers(scorer.runs_on_random(sets[0], protocol, _DRAWS)))
    own = [torch.stack(scorer.answers(scorer.runs_on_set(small, protocol, _RUNS))) for small in sets]
    gains = np.array([accuracy(answers) for answers in own]) - accuracy(draws)
    torch.manual_seed(0)
    for wanted in (0.0, 0.1):
        nearest = own[np.abs(gains - wanted).argmin()]
        outcomes = Counter(_outcome(nearest, draws, data.test) for _ in range(_TRIALS))
        shares = (f"{outcomes[outcome] / _TRIALS:.1%}" for outcome in ("better", "unclear", "worse"))
        rows.append((f"{100 * accuracy(nearest):.1f}", f"{100 * accuracy(draws):.1f}", *shares))
    publish("power", ("The set, truly", "The average random subset", "Better", "Unclear", "Worse"), rows)


BENCHMARKS = {"verdicts": verdicts, "power": power}

"""LiRA (Carlini et al., 2022) over the whole pipeline: whitening, init, distillation and training."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from boildown.apps.audit import outputs_of
from boildown.apps.candidates import one_of_each
from boildown.core.errors import InputError, first_few
from boildown.core.protocol import Protocol
from boildown.core.randomness import stream
from boildown.data.dataset import Data
from boildown.engine.starts import starting_rows
from boildown.evaluation.scoring import Scorer
from boildown.ops.roc import judged, roc_summary
from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)
_MOST_CANDIDATES = 20_000


def likelihood_ratios(statistics: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Score each of [runs, examples] by Gaussians fitted to the example's other runs, with variances pooled."""
    scores = np.empty(statistics.shape)
    for run, observed in enumerate(statistics):
        # A run's partner holds the opposite half. Leaving both out keeps the two sides equally large, so that
        # their sizes give nothing away.
        others, within = (np.delete(table, [run, run ^ 1], 0) for table in (statistics, inside))
        mean_in, mean_out = others.mean(0, where=within), others.mean(0, where=~within)
        variance = np.square(others - np.where(within, mean_in, mean_out)).mean() + 1e-12
        scores[run] = ((observed - mean_out) ** 2 - (observed - mean_in) ** 2) / (2 * variance)
    return scores


def _halves(data: Data, runs: int, seed: int) -> np.ndarray:
    """[runs, examples]: each pair of runs splits every class at random. Look-alikes stay together."""
    inside = np.zeros((runs, len(data.train)), bool)
    for pair in range(runs // 2):
        rng = stream(seed, "lira", pair)
        for rows in data.train.members:
            _, picture = np.unique(data.train.part.groups[rows.numpy()], return_inverse=True)
            order = torch.randperm(int(picture.max()) + 1, generator=rng) + torch.randint(2, (), generator=rng)
            inside[2 * pair, rows.numpy()] = order.numpy()[picture] % 2 == 0
    inside[1::2] = ~inside[::2]
    return inside


def lira(
    scorer: Scorer, protocol: Protocol, pipeline: Callable[[Data, int], DistilledSet], runs: int
) -> dict[str, dict[str, Any]]:
    """Run `pipeline` on random halves of the training split, and attack each run with the others as shadows.

    Both sides come from one split, so chance is the reference.
    """
    data = scorer.data
    if lone := [data.classes[c] for c in data.train.classes_with_fewer(2)]:
        raise InputError(
            f"LiRA halves every class, but these have under two different pictures: {first_few(lone)}. Add more."
        )
    inside, watched = _halves(data, runs, scorer.seed), one_of_each(data.train, data.train.spread(_MOST_CANDIDATES))
    candidates, started, margins = data.train.subset(watched), np.zeros_like(inside), []
    for run, own in enumerate(inside):
        log.info("LiRA run %d of %d.", run + 1, runs)
        half = Data(replace(data.corpus, parts={"train": data.train.part.subset(own), "test": data.test.part}))
        small = pipeline(half, scorer.seed + run)
        started[run, np.flatnonzero(own)[starting_rows(small, half.train).numpy()]] = True
        shadow = Scorer.of(half, protocol, scorer.hardware, scorer.seed + run, scorer.factories)
        victim = shadow.train_on_set(small, protocol, "a shadow set")
        outputs, label = outputs_of(victim, shadow, candidates), candidates.labels[:, None]
        margins.append(outputs.gather(1, label)[:, 0] - outputs.scatter(1, label, -torch.inf).amax(1))
    inside, started = inside[:, watched.numpy()], started[:, watched.numpy()]
    scores = likelihood_ratios(torch.stack(margins).double().numpy(), inside)
    kinds = {"members": inside, "starting_points": started}
    return judged({name: roc_summary(scores[own], scores[~inside]) for name, own in kinds.items() if own.any()}, [])

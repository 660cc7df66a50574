"""A privacy audit in one run (Steinke, Nasr and Jagielski, 2023). The benchmark uses it too."""

import contextlib
import math
from unittest import mock

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.stats import binom

import boildown
from boildown.privacy import mechanism, surrogate
from boildown.privacy.probes import Probe

SHAPE, CLASSES, DELTA = (1, 16, 16), 4, 1e-5
FAULTS = {
    "none": contextlib.nullcontext,
    "no noise": lambda: mock.patch.object(mechanism, "noised", lambda sums, deviation: sums),
    "no clipping": lambda: mock.patch.object(mechanism, "clipped", lambda rows: rows),
}


def lower_bound(right, guesses, canaries, doubt=0.05):
    """The largest epsilon that so many right guesses refute."""

    def chance(epsilon):
        honest, fewer = binom(guesses, 1 / (1 + math.exp(-epsilon))), np.arange(1, right + 1)
        slack = ((honest.cdf(right - 1) - honest.cdf(right - fewer - 1)) / fewer).max(initial=0)
        return honest.sf(right - 1) + 2 * canaries * DELTA * slack

    return brentq(lambda epsilon: chance(epsilon) - doubt, 0, 20) if chance(0) < doubt else 0.0


def release_of(images, labels, epsilon):
    """What a real run publishes to its later stages. The set is made from this alone."""
    data = images.numpy(), labels.numpy()
    with (
        mock.patch.object(surrogate, "fitted", side_effect=StopIteration) as fitted,
        contextlib.suppress(StopIteration),
    ):
        boildown.distill(data, test=data, epsilon=epsilon, delta=DELTA, check=False, device="cpu")
    return fitted.call_args.args[0][0]


def right_guesses(epsilon, fault, canaries, guesses):
    """Each canary is a picture of noise that a coin puts in or out. The attacker knows them all, and the release."""
    rng = torch.Generator().manual_seed(0)
    images = (255 * torch.rand(canaries, *SHAPE, generator=rng)).byte()
    labels, inside = torch.arange(canaries) % CLASSES, torch.rand(canaries, generator=rng) < 0.5
    with FAULTS[fault]():
        release = release_of(images[inside], labels[inside], epsilon)
    scores = torch.zeros(canaries)
    for number, view in enumerate(release["probes"]):
        rows = mechanism.clipped(Probe(SHAPE, number).statistic(images / 255, view["centre"], view["components"]))
        for c, mean in enumerate(view["means"]):
            own = rows[labels == c]  # Least squares asks how much of each canary the class's mean holds.
            shares = torch.linalg.solve(own @ own.T + 0.01 * torch.eye(len(own)), own @ mean)
            scores[labels == c] += (shares - shares.mean()) / shares.std()
    order = scores.argsort()
    return int((~inside[order[: guesses // 2]]).sum() + inside[order[-guesses // 2 :]].sum())

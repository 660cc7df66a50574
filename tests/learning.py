"""A task that only distilling can solve: ten patterns, from images that start as noise."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import pytest
from samples import patterns

import boildown
from boildown.engine.loop import Distiller

BAR, NOISE_BAR = 0.7, 0.3  # Chance is 0.1.
STEPS = {"dc": 15, "dsa": 15, "mtt": 25}
SETTINGS = {
    "dc": {"inner": 1, "real_batch": 16},
    "dsa": {"inner": 1, "real_batch": 16},
    "mtt": {"experts": 2, "steps_per_expert": 1, "interval": 10, "max_start": 2, "span": 2, "unroll": 4},
}


@cache
def ten_patterns():
    return boildown.read(patterns([40] * 10))


def from_noise(method="frepo", **options):
    settings = {"width": 16, "image_lr": 0.2} | SETTINGS.get(method, {})
    options = {"ipc": 2, "steps": STEPS.get(method, 60), "set": settings} | options
    return boildown.distill(ten_patterns(), method=method, init="noise", check=False, **options)


def fitted_accuracy(small):
    """Of the set's own training, cut short."""
    brief, test = small.protocol.abridged(len(small)).shortened(100, len(small)), ten_patterns().test
    return float((replace(small, protocol=brief).fit()(next(test.chunks())).argmax(1) == test.labels).float().mean())


@contextmanager
def uphill():
    """Flip the sign of every gradient that a method gives the set."""
    differentiate = Distiller._differentiate

    def flipped(distiller, leaves, *rest):
        total = differentiate(distiller, leaves, *rest)
        for leaf in (leaves.x, leaves.target):
            if leaf.grad is not None:
                leaf.grad.neg_()
        return total

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Distiller, "_differentiate", flipped)
        yield


def assert_learns(score=fitted_accuracy, make=from_noise, **options):
    """The run passes the bar, and the same run fails it by far at zero steps and with its gradient flipped."""
    learned, untouched = score(make(**options)), score(make(**options | {"steps": 0}))
    with uphill():
        spoiled = score(make(**options))
    assert learned > BAR and max(untouched, spoiled) < NOISE_BAR, (learned, untouched, spoiled)

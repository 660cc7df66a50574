"""Distil-Boost: what the selectors and the loss sampler cost, and what they gain."""

import json
import statistics
import sys
import time
from argparse import Namespace
from itertools import product
from pathlib import Path

import torch

import boildown
from benchmarks.harness import measured, publish, yard
from boildown.methods import METHODS


def selectors(options: Namespace, scratch: Path) -> None:
    """1,000 picks from 100,000 and from a million rows of 128 features."""
    rows = []
    for name in ("lightweight-coreset", "ntk-coreset"):
        tenth, whole = (measured("-m", "benchmarks.selection", name, count) for count in (100_000, 1_000_000))
        times = f"{tenth['seconds']:.2f}", f"{whole['seconds']:.2f}", f"{whole['seconds'] / yard():.2f}"
        rows.append((name, *times, f"{whole['peak_gb']:.2f}"))
    publish("selectors", ("Selector", "100,000 rows, s", "A million rows, s", "Yards", "Peak GB"), rows)


def boost(options: Namespace, scratch: Path) -> None:
    """{random, provable} init by {uniform, loss} sampler: ipc 1, one yard, three seeds, on validation data."""
    rows = []
    for (title, source), name in product(
        (("Fashion-MNIST", options.fashion), ("CIFAR-10", options.cifar)), ("frepo", "rfad", "dc")
    ):
        data = boildown.read(boildown.read(source).train)  # Holds out part of the training split.
        cells = []
        for init, kind in product(("random", METHODS[name].boost_init), ("uniform", "loss")):
            scores = []
            for seed in range(3):
                choices = {"method": name, "init": init, "sampler": kind, "seed": seed}
                small = boildown.distill(data, ipc=1, time=yard(), protocol="quick", check=False, **choices)
                scores.append(
                    100 * boildown.evaluate(small, data, runs=1, baseline=False, seed=seed)["results"][0]["mean"]
                )
            cells.append(f"{statistics.fmean(scores):.1f} ± {statistics.stdev(scores):.1f}")
        rows.append((title, name, *cells))
        print(rows[-1], flush=True)
    publish("boost", ("Data", "Method", "Random, uniform", "Random, loss", "Provable, uniform", "Provable, loss"), rows)


BENCHMARKS = {"selectors": selectors, "boost": boost}

if __name__ == "__main__":
    features = torch.randn(int(sys.argv[2]), 128)
    started = time.perf_counter()
    boildown.select(features, 1000, method=sys.argv[1])
    print(json.dumps({"seconds": time.perf_counter() - started}))

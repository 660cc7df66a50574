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
from boildown.api.planning import Request
from boildown.engine.building import build
from boildown.methods import METHODS


def selectors(options: Namespace, scratch: Path) -> None:
    """1,000 picks from 100,000 and from a million rows of 128 features."""
    rows = []
    for name in ("lightweight-coreset", "ntk-coreset"):
        tenth, whole = (measured("-m", "benchmarks.selection", name, count) for count in (100_000, 1_000_000))
        times = f"{tenth['seconds']:.2f}", f"{whole['seconds']:.2f}", f"{whole['seconds'] / yard():.2f}"
        rows.append((name, *times, f"{whole['peak_gb']:.2f}"))
    publish("selectors", ("Selector", "100,000 rows, s", "A million rows, s", "Yards", "Peak GB"), rows)


def sampler(options: Namespace, scratch: Path) -> None:
    """What the loss sampler adds to a step, with the two samplers' steps taken in turn."""
    data, rows = boildown.read(options.fashion), []
    for name, method in METHODS.items():
        if not method.gives_scores:
            continue
        runs = []
        for kind in ("uniform", "loss"):
            plan = Request.of(10, name, {"sampler": kind}, device="cpu").plan(data)
            runs.append(build(plan, method, data))
        times: list[list[float]] = [[], []]
        while sum(times[0]) < 3 or len(times[0]) < 12:
            for run, taken in zip(runs, times, strict=True):
                start = time.perf_counter()
                run.step(0.5)
                taken.append(time.perf_counter() - start)
        added = statistics.median(loss / uniform for uniform, loss in zip(*times, strict=True)) - 1
        rows.append((name, f"{1000 * statistics.fmean(times[0]):.0f}", f"{added:+.1%}"))
    publish("sampler", ("Method", "A step at ipc 10, ms", "With the loss sampler"), rows)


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


BENCHMARKS = {"selectors": selectors, "sampler": sampler, "boost": boost}

if __name__ == "__main__":
    features = torch.randn(int(sys.argv[2]), 128)
    started = time.perf_counter()
    boildown.select(features, 1000, method=sys.argv[1])
    print(json.dumps({"seconds": time.perf_counter() - started}))

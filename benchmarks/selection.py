"""Distil-Boost: what the selectors and the loss sampler cost, and what they gain."""

import json
import sys
import time
from argparse import Namespace
from itertools import product
from pathlib import Path

import torch

import boildown
from benchmarks.harness import measured, percent, publish, yard

_BOOST_STEPS = {"rfad": 200, "dc": 100}


def selectors(options: Namespace, scratch: Path) -> None:
    """1,000 picks from 100,000 and from a million rows of 128 features."""
    rows = []
    for name in ("lightweight-coreset", "ntk-coreset"):
        tenth, whole = (measured("-m", "benchmarks.selection", name, count) for count in (100_000, 1_000_000))
        times = f"{tenth['seconds']:.2f}", f"{whole['seconds']:.2f}", f"{whole['seconds'] / yard():.2f}"
        rows.append((name, *times, f"{whole['peak_gb']:.2f}"))
    publish("selectors", ("Selector", "100,000 rows, s", "A million rows, s", "Yards", "Peak GB"), rows)


def boost(options: Namespace, scratch: Path) -> None:
    """RFAD and DC with and without --boost, on Fashion-MNIST at 14 px, under the quick protocol."""
    data, rows = boildown.read(options.fashion, size=14), []
    for method, ipc in product(("rfad", "dc"), (10, 50)):
        cells, steps = [], _BOOST_STEPS[method]
        for length, boosted in ((steps // 2, False), (steps, False), (steps, True)):
            choices = {"method": method, "steps": length, "boost": boosted, "init": None if boosted else "random"}
            small = boildown.distill(data, ipc=ipc, protocol="quick", check=False, **choices)
            cells.append(percent(boildown.evaluate(small, data, runs=2, baseline=False)["results"][0]))
        rows.append((method, ipc, steps, *cells))
    publish("boost", ("Method", "ipc", "Steps", "Random start, half the steps", "Random start", "`--boost`"), rows)


BENCHMARKS = {"selectors": selectors, "boost": boost}

if __name__ == "__main__":
    features = torch.randn(int(sys.argv[2]), 128)
    started = time.perf_counter()
    boildown.select(features, 1000, method=sys.argv[1])
    print(json.dumps({"seconds": time.perf_counter() - started}))

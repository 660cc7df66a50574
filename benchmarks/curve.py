"""Accuracy against size, for synthetic, picked and random images."""

from argparse import Namespace
from functools import partial
from pathlib import Path

lazy from matplotlib.figure import Figure

import boildown
from benchmarks.harness import DOCS, kept, publish

_SIZES = (10, 50, 200)
_MAKERS = {
    "distill": (boildown.distill, "#0072b2", "o"),
    "prune": (boildown.prune, "#d55e00", "s"),
    "random": (partial(boildown.distill, method="random"), "#777777", "^"),
}


def _scored(data: boildown.Data, folder: Path, name: str, ipc: int) -> float:
    small = kept(folder / f"{name} {ipc}.safetensors", partial(_MAKERS[name][0], data, ipc=ipc, check=False))
    score = 100 * boildown.evaluate(small, data, network="vgg", runs=1, baseline=False)["overall"]["mean"]
    print(name, ipc, f"{score:.1f}", flush=True)
    return score


def curve(options: Namespace, scratch: Path) -> None:
    """Default sets of three sizes from CIFAR-10, each scored by one vgg. Draws docs/curve.png."""
    data, figure = boildown.read(options.cifar), Figure(figsize=(6.4, 3.4), layout="constrained")
    scores = {name: [_scored(data, Path(options.keep or scratch), name, ipc) for ipc in _SIZES] for name in _MAKERS}
    axes, images = figure.subplots(), [ipc * len(data.classes) for ipc in _SIZES]
    for (name, (_, colour, marker)), title in zip(_MAKERS.items(), ("synthetic", "picked", "real"), strict=True):
        axes.plot(images, scores[name], color=colour, marker=marker, label=f"{name} ({title} images)")
    axes.set(xscale="log", xlabel=f"Images, of CIFAR-10's {len(data.train):,}", ylabel="Test accuracy, %")
    axes.set_xticks(images, [f"{count:,}" for count in images])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(DOCS / "curve.png", dpi=100)
    rows = [(f"{count:,}", *(f"{own[i]:.1f}" for own in scores.values())) for i, count in enumerate(images)]
    publish("curve", ("Images", "`distill`", "`prune`", "Random"), rows)


BENCHMARKS = {"curve": curve}

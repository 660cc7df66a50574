"""What each form buys for its bytes."""

from argparse import Namespace
from itertools import product
from pathlib import Path

import boildown
from benchmarks.harness import DOCS, command, percent, publish, yard
from boildown.forms import FORMS


def _datasets(options: Namespace) -> dict[str, str]:
    return {"Fashion-MNIST": options.fashion, "CIFAR-10": options.cifar}


def basis(options: Namespace, scratch: Path) -> None:
    """The basis form with the storage of one image per class, under the quick protocol."""
    rows = []
    for (name, data), yards in zip(_datasets(options).items(), (100, 20), strict=True):
        path = scratch / f"{name}.safetensors"
        run = command(
            "distill",
            data,
            "-o",
            path,
            "--ipc",
            1,
            "--form",
            "basis",
            "--protocol",
            "quick",
            "--time",
            yards * yard(),
            "--no-check",
        )
        (score,) = command("evaluate", path, data, "--no-baseline")["results"]
        rows.append((name, yards, f"{run['stored_values']:,}", run["examples"], percent(score)))
    publish("basis", ("Data", "Yards", "Stored values", "Decoded images", "Accuracy"), rows)


def haba(options: Namespace, scratch: Path) -> None:
    """HaBa beside pixels on Fashion-MNIST, at ipc 2 and 5 yards, under the quick protocol."""
    data, rows = boildown.read(options.fashion), []
    for method in ("frepo", "dm"):
        cells = []
        for choices in ({}, {"form": "haba"}, {"form": "haba", "set": {"adversary_width": 0}}):
            small = boildown.distill(
                data, ipc=2, time=5 * yard(), method=method, protocol="quick", check=False, **choices
            )
            cells.append(percent(boildown.evaluate(small, data, runs=2, baseline=False)["results"][0]))
        rows.append((method, *cells))
    publish("haba", ("Method", "Pixels", "HaBa", "HaBa without the adversary"), rows)


def storage(options: Namespace, scratch: Path) -> None:
    """Accuracy against file size for each form: FRePo, 3 yards, one quick network. Draws docs/forms.png."""
    from matplotlib.figure import Figure

    figure, rows = Figure(figsize=(9, 3.6), layout="constrained"), []
    for axes, (name, source) in zip(figure.subplots(1, 2), _datasets(options).items(), strict=True):
        data, points = boildown.read(source), {form: [] for form in FORMS}
        for form, ipc in product(FORMS, (1, 4)):
            path = scratch / f"{name}-{form}-{ipc}.safetensors"
            small = boildown.distill(data, path, ipc=ipc, form=form, protocol="quick", time=3 * yard(), check=False)
            score = boildown.evaluate(small, data, runs=1, baseline=False)["results"][0]
            points[form].append((path.stat().st_size / 1000, 100 * score["mean"], len(small)))
        for form, line in points.items():
            axes.plot(*list(zip(*line, strict=True))[:2], marker="o", label=form)
            rows.append((name, form, *(f"{share:.1f} ({size:.0f} kB, {count} images)" for size, share, count in line)))
        axes.set(title=name, xlabel="File size, kB", ylabel="Accuracy, %", xlim=0)
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(DOCS / "forms.png", dpi=100)
    publish("storage", ("Data", "Form", "ipc 1", "ipc 4"), rows)


BENCHMARKS = {"basis": basis, "haba": haba, "storage": storage}

"""What private sets are worth, and whether canaries can refute their epsilon."""

import resource
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

import boildown
from benchmarks.harness import DOCS, command, percent, publish


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _distilled(data: object, path: Path, *arguments: object) -> float:
    """Returns the command's CPU seconds."""
    before = _cpu_seconds()
    command("distill", data, "-o", path, "--no-check", *arguments)
    return _cpu_seconds() - before


def _score(data: object, path: Path, protocol: str, runs: int) -> dict:
    return command("evaluate", path, data, "--protocol", protocol, "--runs", runs, "--no-baseline")["overall"]


def private(options: Namespace, scratch: Path) -> None:
    """Sets at epsilon 1 and ipc 10, made for quick, beside the best sound published figure."""
    rows = []
    for name, data, steps, published in (
        ("MNIST", options.mnist, 600, 93.1),
        ("Fashion-MNIST", options.fashion, 300, 77.7),
        ("CIFAR-10", options.cifar, 800, 39.4),
    ):
        path = scratch / f"{name}.safetensors"
        seconds = _distilled(data, path, "--epsilon", 1, "--protocol", "quick", "--steps", steps)
        scores = percent(_score(data, path, "quick", 2)), f"{100 * _score(data, path, 'plain', 1)['mean']:.1f}"
        slow = percent(_score(data, path, "dc", 1)) if data == options.fashion else "not measured"
        rows.append((name, steps, f"{seconds:.0f}", *scores, slow, published))
        print(*rows[-1], flush=True)
    publish("private", ("Data", "Steps", "CPU seconds", "`quick`", "`plain`", "`dc`", "NDPDC, `dc`"), rows)


def epsilons(options: Namespace, scratch: Path) -> None:
    """Accuracy against epsilon, from 10,000 images of Fashion-MNIST at 14 px. Draws docs/epsilons.png."""
    from matplotlib.figure import Figure

    whole, budgets, data = boildown.read(options.fashion), (0.1, 0.3, 1, 10), scratch / "sixth.npz"
    splits = {"train": whole.train.part.subset(np.arange(10_000)), "test": whole.test.part}
    arrays = {f"x_{name}": part.pixels[part.rows] for name, part in splits.items()}
    np.savez(data, **arrays, **{f"y_{name}": part.labels for name, part in splits.items()})
    scores = []
    for epsilon in (*budgets, None):
        path, budget = scratch / f"{epsilon}.safetensors", ("--epsilon", epsilon) if epsilon else ()
        _distilled(data, path, "--protocol", "quick", "--steps", 100, "--size", 14, *budget)
        scores.append(_score(data, path, "quick", 1))
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(budgets, [100 * score["mean"] for score in scores[:-1]], marker="o", label="Private")
    axes.axhline(100 * scores[-1]["mean"], color="grey", linestyle="--", label="Without privacy")
    axes.set(title="Fashion-MNIST at 14 px, 1,000 images a class, ipc 10", xlabel="Epsilon", xscale="log")
    axes.set_ylabel("Accuracy under quick, %")
    axes.set_xticks(budgets, map(str, budgets))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(DOCS / "epsilons.png", dpi=100)
    publish("epsilons", ("Epsilon", *map(str, budgets), "No privacy"), [("`quick`", *map(percent, scores))])


def private_photos(options: Namespace, scratch: Path) -> None:
    """Pictures for pretrained models at epsilon 3 and ipc 1, beside those made without privacy. Takes --flowers."""
    rows, header = [], ["Trained on"]
    for name, budget in (("Epsilon 3", ("--epsilon", 3)), ("No privacy", ())):
        path = scratch / f"{name}.safetensors"
        _distilled(options.flowers, path, "--protocol", "pretrained", "--ipc", 1, "--steps", 40, *budget)
        baseline = "--baseline" if budget else "--no-baseline"
        results = command("evaluate", path, options.flowers, "--runs", 5, baseline)["results"]
        rows.append((name, *(f"{100 * result['mean']:.1f}" for result in results)))
        if budget:
            header += [f"`{result['network']}`" for result in results]
            random = "Random photos", *(percent(result["random"]) for result in results)
    publish("private-photos", header, [*rows, random])


def canaries(options: Namespace, scratch: Path) -> None:
    """A one-run audit of epsilon 1, as it is and with each safeguard taken out."""
    sys.path.insert(0, str(DOCS.parent / "tests"))
    import canaries as audit

    rows = []
    for fault in audit.FAULTS:
        right = audit.right_guesses(1, fault, canaries=1000, guesses=400)
        rows.append((fault.capitalize(), right, f"{audit.lower_bound(right, 400, 1000):.2f}"))
    publish("canaries", ("Fault", "Right guesses, of 400", "Epsilon is at least"), rows)


BENCHMARKS = {"private": private, "epsilons": epsilons, "private-photos": private_photos, "canaries": canaries}

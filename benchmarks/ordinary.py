"""What a default set is worth in an ordinary training loop, from its exported PNG files."""

import statistics
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import torch

import boildown
from benchmarks import strangers
from benchmarks.harness import command, percent, publish, yard
from boildown.data.dataset import Data
from boildown.sets.distilled import DistilledSet
from boildown.sets.storage import Storage

_SUBSETS = 2  # Random ones, for each network.


def _exported(small: DistilledSet, folder: Path) -> DistilledSet:
    """The set as its folder holds it."""
    boildown.export(small, folder)
    images, labels = strangers.read_folder(folder)
    return replace(small, storage=Storage.of_pixels(images), labels=labels, learned=None)


def _plain(small: DistilledSet, data: Data, seed: int = 0) -> list[float]:
    results = boildown.evaluate(small, data, protocol="plain", runs=1, baseline=False, seed=seed)["results"]
    return [100 * result["mean"] for result in results]


def _strange(folder: Path, data: Data, seed: int = 0) -> list[float]:
    test = torch.cat(list(data.test.chunks()))
    return [100 * strangers.accuracy(folder, test, data.test.labels, name, seed) for name in strangers.NETWORKS]


def ordinary(options: Namespace, scratch: Path) -> None:
    """Default settings at ipc 10 from a cold cache, beside random subsets, the best selector and the closing check."""
    cases = [("CIFAR-10", options.cifar, (20, 200)), ("Flowers", options.photos, (None,))]
    rows = []
    for name, source, lengths in [*cases, ("Fashion-MNIST", options.fashion, (None,))]:
        data = boildown.read(source, size=32 if source == options.photos else None)

        def scores(small: DistilledSet, title: str, seed: int = 0, name: str = name, data: Data = data) -> list[float]:
            folder = Path(options.keep or scratch, f"{name} {title}")
            return _plain(_exported(small, folder), data, seed) + _strange(folder, data, seed)

        def add(title: str, found: list[float], run: dict | None = None, name: str = name) -> None:
            told = ("", "")
            if run:
                told = (
                    f"{run['seconds']:.0f} + {run['wall'] - run['seconds']:.0f}",
                    f"{100 * run['check']['accuracy']:.1f}",
                )
            rows.append((name, title, *told, f"**{statistics.fmean(found[:3]):.1f}**", *(f"{x:.1f}" for x in found)))
            print(*rows[-1], run["check"]["verdict"] if run else "", flush=True)

        for yards in lengths:
            path, limit = scratch / f"{name}{yards}.safetensors", ("--time", yards * yard()) if yards else ()
            cache = {"BOILDOWN_CACHE": str(scratch / f"cache {name}{yards}")} if Path(source).exists() else None
            run = command("distill", source, "-o", path, "--size", data.shape[1], *limit, env=cache)
            title = f"The set, {yards} yards" if yards else "The set"
            add(title, scores(boildown.load(path), title), run)
        picks = boildown.distill(data, method="kmeans", set={"features": "network"}, check=False)
        add("Best selector", scores(picks, "selector"))
        draws = [boildown.distill(data, method="random", seed=seed, check=False) for seed in range(_SUBSETS)]
        found = [scores(draw, f"random {seed}", seed) for seed, draw in enumerate(draws)]
        add("Random", [statistics.fmean(column) for column in zip(*found, strict=True)])
    header = (
        "Data",
        "Trained on",
        "Seconds + the check's",
        "Closing check",
        "Mean",
        "vgg",
        "cnn",
        "resnet",
        *strangers.NETWORKS,
    )
    publish("ordinary", header, rows)


def accuracy(options: Namespace, scratch: Path) -> None:
    """CIFAR-10 at ipc 10 under the quick protocol, from a cold cache; then other networks on the first set."""
    rows, data = [], options.cifar
    for seed in (0, 1):
        path = scratch / f"{seed}.safetensors"
        cache = {"BOILDOWN_CACHE": str(scratch / path.stem)} if Path(data).exists() else None
        choices = "--protocol", "quick", "--no-check", "--time", 20 * yard(), "--seed", seed
        run = command("distill", data, "-o", path, *choices, env=cache)
        (score,) = command("evaluate", path, data, "--no-baseline", "--runs", 2, env=cache)["results"]
        rows.append((seed, f"{run['seconds'] / yard():.0f}", run["steps"], percent(score)))
    publish("accuracy", ("Seed", "Yards", "Steps", "Accuracy"), rows)
    _transfer(boildown.load(scratch / "0.safetensors"), boildown.read(data))


def _transfer(small: boildown.DistilledSet, data: boildown.Data) -> None:
    @torch.no_grad()
    def scored(model: boildown.Classifier) -> str:
        answers = torch.cat([model(chunk).argmax(1) for chunk in data.test.chunks()])
        return f"{100 * (answers == data.test.labels).float().mean():.1f}"

    rows = [("`conv`, the set's own", scored(small.fit()), "")]
    for name in ("vgg11", "resnet18"):
        rows.append((f"`{name}`", scored(small.fit(name)), scored(small.fit(name, teacher=False))))
    publish("transfer", ("Network", "`fit`", "With `teacher=False`"), rows, command="accuracy")


def confidence(options: Namespace, scratch: Path) -> None:
    """How sure `predict_proba` is, beside how often it is right."""
    rows = []
    for name, source in (("Digits", "digits"), ("Fashion-MNIST", options.fashion), ("CIFAR-10", options.cifar)):
        data = boildown.read(source)
        test = data.test.subset(data.test.spread(2000))
        for protocol in ("plain", "quick"):
            model = boildown.distill(data, steps=100, protocol=protocol, check=False).fit()
            found = torch.from_numpy(model.predict_proba(torch.cat(list(test.chunks())))).max(1)
            rows.append(
                (name, protocol, *(f"{x.float().mean():.0%}" for x in (found.values, found.indices == test.labels)))
            )
    publish("confidence", ("Data, 100 steps", "Protocol", "Mean probability", "Accuracy"), rows)


BENCHMARKS = {"ordinary": ordinary, "confidence": confidence, "accuracy": accuracy}

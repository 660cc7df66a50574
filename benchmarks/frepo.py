"""FRePo: accuracy at the default length, and what an export loses."""

import re
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import torch

import boildown
from benchmarks.harness import DOCS, command, percent, publish, yard


def accuracy(options: Namespace, scratch: Path) -> None:
    """Default settings at ipc 10, from a cold cache, under the quick protocol."""
    rows = []
    cases = [("Fashion-MNIST", options.fashion, 10), ("CIFAR-10", options.cifar, 20), ("digits", "digits", None)]
    for name, data, yards in [*cases, ("Photos", options.photos, None)]:
        path, limit = scratch / f"{name}.safetensors", ("--time", yards * yard()) if yards else ()
        cache = {"BOILDOWN_CACHE": str(scratch)} if Path(data).exists() else None
        run = command("distill", data, "-o", path, "--no-check", *limit, env=cache)
        (score,) = command("evaluate", path, data, env=cache)["results"]
        effort = f"{yards} yards" if yards else "default", f"{run['seconds']:.0f}", run["steps"]
        rows.append((name, *effort, percent(score), percent(score["random"])))
    publish("accuracy", ("Data", "Length", "Seconds", "Steps", "Accuracy", "Random subset"), rows)


def exports(options: Namespace, scratch: Path) -> None:
    """What 8 bits, hard labels, the stored recipe and a plain training loop cost."""
    loop = re.findall(r"```python\n(.*?)```", (DOCS / "exports.md").read_text(), re.DOTALL)[0]
    rows = []
    for name, source in (("Fashion-MNIST", options.fashion), ("CIFAR-10", options.cifar)):
        data = boildown.read(source)
        small = boildown.distill(data, check=False)
        boildown.export(small, scratch / name)
        folder = boildown.read(scratch / name, test=scratch / name).train
        rounded = replace(small, codes={"images": torch.cat(list(folder.chunks()))}, labels=folder.labels, learned=None)
        scores = [boildown.evaluate(one, data, runs=2, baseline=False)["results"][0] for one in (small, rounded)]
        boildown.export(small, scratch / "small.npz", overwrite=True)
        scope: dict = {}
        torch.manual_seed(0)
        exec(loop.replace("small.npz", str(scratch / "small.npz")), scope)
        with torch.no_grad():
            answers = [
                torch.cat([model(x).argmax(1) for x in data.test.chunks()])
                for model in (scope["model"].eval(), small.fit())
            ]
        plain, fitted = (f"{100 * (answer == data.test.labels).float().mean():.1f}" for answer in answers)
        rows.append(
            (
                name,
                small.summary["steps"],
                f"{small.summary['seconds'] / yard():.0f}",
                *map(percent, scores),
                fitted,
                plain,
            )
        )
    header = ("Data", "Steps", "Yards", "The set", "8 bits and hard labels", "`fit()`", "The plain loop")
    publish("exports", header, rows)


BENCHMARKS = {"accuracy": accuracy, "exports": exports}

"""What sets for pretrained models are worth, from their exported PNG files, and what they cost."""

import hashlib
import json
import statistics
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import boildown
from benchmarks import probes
from benchmarks.harness import command, publish

USED = {"DINOv2-S": "facebook/dinov2-small", "ResNet-18": "microsoft/resnet-18"}
MODELS = USED | {"ResNet-50": "microsoft/resnet-50", "Swin-T": "microsoft/swin-tiny-patch4-window7-224"}
_DRAWS, _TUNING_RUNS = 10, 3


def _kept(path: Path, make: Callable[[], Any]) -> Any:
    """With --keep, a benchmark that was stopped carries on."""
    if not path.exists():
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


class Photos:
    """The original files, split as boildown splits them, and each model's features for them."""

    def __init__(self, name: str, source: str, folder: Path, most: int | None = None) -> None:
        """With `most`, the real baselines get no more photos of a class than that."""
        self.name, self.source, self.folder, data = name, source, folder, boildown.read(source, size=224)
        self.classes, rng = data.classes, torch.Generator().manual_seed(0)
        kept = torch.cat([rows[torch.randperm(len(rows), generator=rng)[:most]] for rows in data.train.members])
        splits = data.train.subset(kept.sort().values), data.test
        self.train, self.test = ([Path(source, file) for file in split.part.files()] for split in splits)
        self.labels, self.truth = (split.labels.numpy() for split in splits)
        self.members = [rows.numpy() for rows in splits[0].members]

    def features(self, model: str) -> list[np.ndarray]:
        if not (path := self.folder / f"{self.name} {model}.npy").exists():
            np.save(path, probes.features(MODELS[model], self.train + self.test))
        return np.split(np.load(path), [len(self.train)])

    def made(self, ipc: int) -> dict[str, Any]:
        """The first run on these photos starts from an empty cache."""
        path, cache = self.folder / f"{self.name} {ipc}.safetensors", str(self.folder / f"cache {self.name}")
        arguments = "distill", self.source, "-o", path, "--ipc", ipc, "--no-check"
        return _kept(path.with_suffix(".json"), partial(command, *arguments, env={"BOILDOWN_CACHE": cache}))

    def exported(self, ipc: int) -> tuple[list[Path], np.ndarray]:
        folder = self.folder / f"{self.name} {ipc}"
        if not folder.exists():
            boildown.export(self.made(ipc)["path"], folder)
        files, names = sorted(folder.glob("**/*.png")), json.loads((folder / "boildown_classes.json").read_text())
        return files, np.array([self.classes.index(names[file.parent.name]) for file in files])

    def drawn(self, ipc: int, seed: int) -> np.ndarray:
        return np.concatenate(
            [np.random.default_rng([seed, c]).permutation(rows)[:ipc] for c, rows in enumerate(self.members)]
        )

    def herded(self, ipc: int) -> np.ndarray:
        joint = np.concatenate([self.features(model)[0] for model in USED], 1)
        return np.concatenate([rows[probes.herded(joint[rows], ipc)] for rows in self.members])

    def rows(self, ipc: int) -> list[tuple[object, ...]]:
        (files, labels), herd = self.exported(ipc), self.herded(ipc)
        columns = []
        for model, name in MODELS.items():
            train, test = self.features(model)

            def real(rows: Any, train: np.ndarray = train, test: np.ndarray = test) -> float:
                return probes.probed(train[rows], self.labels[rows], test, self.truth)

            random = statistics.fmean(real(self.drawn(ipc, seed)) for seed in range(_DRAWS))
            everything = _kept(self.folder / f"{self.name} {model}.json", partial(real, slice(None)))
            ours = probes.probed(probes.features(name, files), labels, test, self.truth)
            share = (ours - random) / (everything - random)
            columns.append((f"**{ours:.1f}** ({share:.0%})", *(f"{x:.1f}" for x in (real(herd), random, everything))))
        titles = ("The set", "Herding", "Random", "All photos")
        return [(f"{self.name}, {ipc}", title, *cells) for title, *cells in zip(titles, *columns, strict=True)]

    def fine_tuning(self, ipc: int) -> list[str]:
        """Of the set, herding's picks and random photos, which are new in each run."""

        def real(rows: np.ndarray) -> tuple[list[Path], np.ndarray]:
            return [self.train[row] for row in rows], self.labels[rows]

        def score(files: list[Path], labels: np.ndarray, seed: int) -> float:
            content = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
            tune = partial(probes.fine_tuned, USED["ResNet-18"], files, labels, self.test, self.truth, seed)
            return _kept(self.folder / f"{self.name} tuned {content} {seed}.json", tune)

        ours, herd = self.exported(ipc), real(self.herded(ipc))
        runs = [[score(*some, i) for some in (ours, herd, real(self.drawn(ipc, i)))] for i in range(_TUNING_RUNS)]
        return [f"{statistics.fmean(kind):.1f} ± {statistics.stdev(kind):.1f}" for kind in zip(*runs, strict=True)]


def photos(options: Namespace, scratch: Path) -> None:
    """Default sets for the flowers and Caltech-101, under logistic regression on four models' features."""
    folder = Path(options.keep or scratch)
    flowers, caltech = Photos("Flowers", options.flowers, folder), Photos("Caltech-101", options.caltech, folder, 60)
    runs = [(f"{data.name}, {ipc}", data.made(ipc)) for data, ipc in ((flowers, 2), (caltech, 1))]
    costs = [(name, f"{run['seconds']:.0f}", f"{run['peak_gb']:.1f}") for name, run in runs]
    publish("painting", ("Data, images a class", "Seconds", "Peak GB"), costs)
    rows = [
        row for data, sizes in ((flowers, (1, 2, 10)), (caltech, (1, 2))) for ipc in sizes for row in data.rows(ipc)
    ]
    once = [row for row in rows if row[1] != "All photos" or row[0] in ("Flowers, 10", "Caltech-101, 2")]
    once = [(row[0].partition(",")[0], *row[1:]) if row[1] == "All photos" else row for row in once]
    publish("photos", ("Data, images a class", "Trained on", *MODELS), once)


def tuning(options: Namespace, scratch: Path) -> None:
    """All of ResNet-18 fine-tuned on default sets for the flowers, on herding's picks and on random photos."""
    flowers = Photos("Flowers", options.flowers, Path(options.keep or scratch))
    rows = [(ipc, *flowers.fine_tuning(ipc)) for ipc in (2, 10)]
    publish("tuning", ("Images a class", "The set", "Herding", "Random"), rows)


def crowd(options: Namespace, scratch: Path) -> None:
    """The peak memory of a short run on generated photos, and on ten times as many."""
    rows, rng = [], np.random.default_rng(0)
    for count in (2000, 20_000):
        for i in range(count):
            (folder := scratch / str(count) / str(i % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).resize((224, 224)).save(
                folder / f"{i}.jpg"
            )
        arguments = "-o", scratch / f"{count}.safetensors", "--ipc", 4, "--time", 30, "--no-check"
        run = command("distill", scratch / str(count), *arguments, env={"BOILDOWN_CACHE": str(scratch / "cache")})
        rows.append((f"{count:,}", f"{run['peak_gb']:.2f}"))
    publish("crowd", ("Photos", "Peak GB"), rows)


BENCHMARKS = {"photos": photos, "tuning": tuning, "crowd": crowd}

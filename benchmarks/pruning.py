"""What `prune` keeps, and what that costs."""

import csv
import shutil
import statistics
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import boildown
from benchmarks import probes
from benchmarks.generated import idx_noise
from benchmarks.harness import command, publish, yard
from benchmarks.photos import Photos
from benchmarks.scale import with_private_peak
from boildown.core.files import cache_folder
from boildown.core.hardware import Hardware
from boildown.evaluation.scoring import SoftLabels
from boildown.evaluation.sizes import SizeScores, size_matching
from boildown.training.teacher import Teacher

_DRAWS = 5


def _pruned(source: str, path: Path, *options: object) -> dict[str, Any]:
    """From an empty cache, unless the source would have to be downloaded."""
    cache = path.with_suffix(".cache")
    env = {"BOILDOWN_CACHE": str(cache)} if Path(source).exists() else None
    run = command("prune", source, "-o", path, "--no-check", "--overwrite", *options, env=env)
    if env:  # The soft labels of random images need the teacher too.
        shutil.copytree(cache / "teachers", cache_folder("teachers"), dirs_exist_ok=True)
    return run


def pruned_row(name: str, source: str, folder: Path, option: str, value: object, labels: str) -> tuple:
    path, data, hardware = folder / f"{name} {value} {labels}.safetensors", boildown.read(source), Hardware.detect()
    run = _pruned(source, path, option, value, *(["--soft-labels"] if labels == "soft" else []))
    small, soft = boildown.load(path), None
    if labels == "soft":
        teacher = Teacher.of(data.train, small.protocol, hardware, 0, {}, len(small))
        soft = SoftLabels(teacher.fingerprint, teacher.soft_labels)
    scores = SizeScores(data, small.protocol, hardware, 0, {})
    ours, random = scores.of([small], [(len(small), soft)], ceiling=True)
    figures = (f"{100 * share:.1f}" for share in (ours, random, ours / scores.known_full()))
    return name, f"`{option} {value}`", labels, f"{len(small):,}", *figures, f"{run['wall'] / yard():.0f}"


HEADER = ("Data", "Size", "Labels", "Images", "Accuracy", "Random", "Share kept, %", "Yards")


def pruning(options: Namespace, scratch: Path) -> None:
    """CIFAR-10 and CIFAR-100, beside random images with the same kind of labels."""
    folder, sizes = Path(options.keep or scratch), [("--ipc", 50), ("--ipc", 200), ("--keep", "95%")]
    rows = [pruned_row("CIFAR-10", options.cifar, folder, *size, kind) for size in sizes for kind in ("hard", "soft")]
    publish("pruning", HEADER, [*rows, pruned_row("CIFAR-100", options.cifar100, folder, "--ipc", 50, "soft")])


def mislabelled(options: Namespace, scratch: Path) -> None:
    """CIFAR-10 with a tenth of its training labels changed, at ipc 50."""
    clean, rng = boildown.read(options.cifar), np.random.default_rng(0)
    wrong, labels = rng.random(len(clean.train)) < 0.1, clean.train.labels.numpy()
    labels = np.where(wrong, (labels + rng.integers(1, 10, len(labels))) % 10, labels)
    data = boildown.read((clean.train.part.pixels, labels), test=(clean.test.part.pixels, clean.test.labels))
    small = boildown.prune(data, ipc=50, check=False)
    ours, random = SizeScores(data, small.protocol, Hardware.detect(), 0, {}).of([small], [(len(small), None)])
    row = f"{wrong.mean():.1%}", f"{wrong[small.indices].mean():.1%}", f"{100 * ours:.1f}", f"{100 * random:.1f}"
    publish("mislabelled", ("Wrong labels in the data", "Among 500 picks", "Accuracy", "Random"), [row])


def _judged(photos: Photos, files: list[str]) -> tuple[float, float, int | None]:
    """On ResNet-50: the picks' balanced accuracy, all the photos', and how many random ones match the picks."""
    train, test = photos.features("ResNet-50")
    rows = {file.relative_to(photos.source).as_posix(): row for row, file in enumerate(photos.train)}

    def score(picked: Any) -> float:
        return probes.probed(train[picked], photos.labels[picked], test, photos.truth, balanced=True)

    ours, curve, ipc = score([rows[file] for file in files]), {}, max(1, len(files) // len(photos.members) // 2)
    while len(train) not in curve and all(accuracy < ours for accuracy in curve.values()):
        draws = [photos.drawn(ipc, seed) for seed in range(_DRAWS)]
        curve[len(draws[0])], ipc = statistics.fmean(map(score, draws)), 2 * ipc
    return ours, score(slice(None)), size_matching(curve, ours)


def pruned_photos(options: Namespace, scratch: Path) -> None:
    """--keep 97% of the flowers and Caltech-101, judged by a model that took no part."""
    folder, rows = Path(options.keep or scratch), []
    for name, source in (("Flowers", options.flowers), ("Caltech-101", options.caltech)):
        run = command("prune", source, "--keep", "97%", "-o", path := folder / f"{name}.csv", "--overwrite")
        files = [row["file"] for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())]
        ours, full, needed = _judged(Photos(name, source, folder), files)
        own = f"{run['kept']:.1%}", f"{run['check']['kept']:.1%}", run["check"]["random_needed"]
        rows.append((name, f"{len(files):,} of {run['training_images']:,}", *own, f"{ours / full:.1%}", needed))
        print(*rows[-1], run, flush=True)
    header = "Data", "Photos", "Kept, validation", "Kept, test", "Random needs", "Kept, ResNet-50", "Random needs there"
    publish("pruned-photos", header, rows)


def pruned_memory(options: Namespace, scratch: Path) -> None:
    """The memory of pruning generated images, and ten times as many."""
    rows = []
    for count in (50_000, 500_000):
        source, output = idx_noise(scratch / str(count), count, 32, 10), scratch / f"{count}.csv"
        run = with_private_peak("prune", source, "-o", output, "--ipc", 10, "--no-check", cache=scratch / "cache")
        rows.append((f"{count:,}", f"{run['seconds']:.0f}", f"{run['private_gib']:.2f}"))
    publish("pruned-memory", ("Images of 32 px", "Seconds", "Private GiB"), rows)


BENCHMARKS = {
    "pruning": pruning,
    "mislabelled": mislabelled,
    "pruned-photos": pruned_photos,
    "pruned-memory": pruned_memory,
}

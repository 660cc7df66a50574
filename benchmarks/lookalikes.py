"""Look-alike groups: what they miss, what they merge and what they cost."""

import io
import os
import resource
import tracemalloc
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

import boildown
from benchmarks.generated import idx_header
from benchmarks.harness import publish
from boildown.data import lookalikes
from boildown.data.holdout import rejoin
from boildown.data.source import open_source

_PLANTED = 200  # Copies of each kind.
_RANDOM = np.random.default_rng(0)


def _shifted(picture: Image.Image, pixels: float) -> Image.Image:
    across, down = pixels * _RANDOM.choice([-1, 1]), _RANDOM.uniform(-pixels, pixels)
    return picture.transform(picture.size, Image.AFFINE, (1, 0, across, 0, 1, down), Image.BICUBIC)


def _noisy(picture: Image.Image, levels: float) -> Image.Image:
    pixels = np.asarray(picture)
    return Image.fromarray(np.rint(pixels + _RANDOM.normal(0, levels, pixels.shape)).clip(0, 255).astype(np.uint8))


def _jpeg(picture: Image.Image) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Frame: 0.5 px, noise of 3 levels": lambda picture: _noisy(_shifted(picture, 0.5), 3),
    "Shift of 1 px": lambda picture: _shifted(picture, 1),
    "Shift of 2 px": lambda picture: _shifted(picture, 2),
    "Noise of 8 levels": lambda picture: _noisy(picture, 8),
    "Mirrored": lambda picture: picture.transpose(Image.FLIP_LEFT_RIGHT),
    "20% brighter, clipped": lambda picture: picture.point(lambda level: min(255, round(1.2 * level))),
    "JPEG at quality 75": _jpeg,
}


def _errors(source: str) -> dict[str, str]:
    corpus = rejoin(open_source(source, None))
    train, count = corpus.parts["train"], len(corpus.parts["train"])
    images = train.pixels.transpose(0, 2, 3, 1).squeeze()
    originals = _RANDOM.choice(count, (len(CHANGES), _PLANTED), replace=False)
    copies = [
        np.asarray(change(Image.fromarray(images[i])))
        for change, chosen in zip(CHANGES.values(), originals, strict=True)
        for i in chosen
    ]
    planted = np.concatenate([images, copies]), np.concatenate([train.labels, train.labels[originals.ravel()]])
    groups = boildown.read(planted).train.part.shelf.groups
    found = (groups[count:].reshape(originals.shape) == groups[originals]).mean(axis=1)
    exact = count - len(np.unique(train.hashes))
    return {
        "Training images": f"{count:,}",
        **{f"{name}: found": f"{share:.1%}" for name, share in zip(CHANGES, found, strict=True)},
        "Untouched data: exact copies": str(exact),
        "Other images merged": f"{(count - len(np.unique(train.groups)) - exact) / count:.2%}",
        "Merged across classes": str((train.labels != train.labels[train.groups]).sum()),
        "Largest group": str(train.group_counts()["largest"]),
        "Test images that overlap": f"{corpus.test.also_in(train).mean():.2%}" if corpus.test else "",
    }


def lookalike_errors(options: Namespace, scratch: Path) -> None:
    """Planted copies that are found, and images of untouched data that are merged."""
    sources = {"MNIST": options.mnist, "Fashion-MNIST": options.fashion, "Chest X-rays": options.xrays}
    sources |= {"CIFAR-10": options.cifar, "Photos": options.photos}
    columns = {name: _errors(source) for name, source in sources.items() if source}
    rows = [(key, *(column[key] for column in columns.values())) for key in columns["MNIST"]]
    publish("lookalikes", ("", *columns), rows)


def _cpu_seconds(work: Callable[[], object]) -> float:
    def spent() -> float:
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    start = spent()
    work()
    return spent() - start


def _write_collages(folder: Path, grey: np.ndarray, count: int) -> Path:
    """IDX files of 32 px images, each made of quarters of four others."""
    folder.mkdir()
    with (folder / "train-images-idx3-ubyte").open("wb") as file:
        file.write(idx_header((count, 32, 32)))
        for _ in range(count // 10_000):
            a, b, c, d = grey[_RANDOM.integers(0, len(grey), (4, 10_000))]
            file.write(np.block([[a[:, :16, :16], b[:, :16, 16:]], [c[:, 16:, :16], d[:, 16:, 16:]]]).tobytes())
    labels = (np.arange(count) % 100).astype(np.uint8)
    (folder / "train-labels-idx1-ubyte").write_bytes(idx_header((count,)) + labels.tobytes())
    return folder


def _cost(source: str | Path, scratch: Path, repeats: int) -> tuple[str, ...]:
    """The baseline is a read in which every image is a group of its own."""
    times = []

    def read() -> None:
        open_source(source, None)

    for repeat in range(repeats):
        with (
            patch.dict(os.environ, BOILDOWN_CACHE=str(scratch / f"without-{repeat}")),
            patch.object(lookalikes, "find_groups", lambda stack: np.arange(len(stack.labels))),
        ):
            without = _cpu_seconds(read)
        with patch.dict(os.environ, BOILDOWN_CACHE=str(scratch / f"with-{repeat}")):
            times.append((without, _cpu_seconds(read), _cpu_seconds(read)))
            shelf = open_source(source, None).parts["train"].shelf
    stack = lookalikes.Stack(shelf.pixels.__getitem__, shelf.pixels.shape[1:], shelf.labels, shelf.hashes, shelf.named)
    tracemalloc.start()
    alone = _cpu_seconds(lambda: lookalikes.find_groups(stack))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    without, first, second = np.median(times, axis=0)
    seconds = (f"{value:.2f}" for value in (without, first, second, alone))
    return f"{len(shelf.labels):,}", *seconds, f"{peak / 2**20:.0f}"


def lookalike_cost(options: Namespace, scratch: Path) -> None:
    """CPU time of a first read with and without look-alike groups, up to 1.28 million images."""
    grey = open_source(options.cifar, None).parts["train"].pixels[:, 1]
    rows = [
        ("JPEG photos", *_cost(options.photos, scratch, 5)),
        ("Fashion-MNIST, with a test split", *_cost(options.fashion, scratch, 3)),
    ]
    for count in (80_000, 1_280_000):
        rows.append(("Raw 32 px arrays", *_cost(_write_collages(scratch / str(count), grey, count), scratch, 1)))
    header = ("Source", "Training images", "Read without groups, s", "First read, s", "Second read, s")
    publish("grouping", (*header, "Grouping alone, s", "Its memory, MiB"), rows)


BENCHMARKS = {"lookalikes": lookalike_errors, "grouping": lookalike_cost}

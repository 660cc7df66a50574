"""Data that arrives in instalments, each seen once, and sets from several places."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import boildown
from benchmarks.harness import kept, percent, publish
from boildown.core.hardware import Hardware
from boildown.core.randomness import stream
from boildown.ops.clustering import kmeans, squared_distances
from boildown.training.teacher import Teacher

PARTS = 5


def _in_kinds(features: torch.Tensor) -> torch.Tensor:
    """Each row's cluster. The rows nearest to a centre choose first, and a full cluster takes no more."""
    distances = squared_distances(features, kmeans(features, PARTS, stream(0, "kinds"))[0])
    parts, room = torch.full((len(features),), -1), [-(-len(features) // PARTS)] * PARTS
    for place in distances.flatten().argsort().tolist():
        row, part = divmod(place, PARTS)
        if parts[row] < 0 and room[part]:
            parts[row], room[part] = part, room[part] - 1
    return parts


def instalments(data: boildown.Data, teacher: Teacher | None = None) -> list[boildown.Data]:
    """Equal parts of each class: alike, or else clusters of the teacher's features."""
    parts = torch.empty_like(data.train.labels)
    for rows in data.train.members:
        features = teacher and teacher.ensemble.features(teacher.learners.train, rows)
        parts[rows] = torch.arange(len(rows)) % PARTS if features is None else _in_kinds(features)
    splits = (
        {"train": data.train.part.subset(np.flatnonzero(parts == k)), "test": data.test.part} for k in range(PARTS)
    )
    return [boildown.Data(replace(data.corpus, parts=own)) for own in splits]


def _row(title: str, data: boildown.Data, folder: Path, **choices: object) -> tuple[str, ...]:
    def made(name: str, source: boildown.Data, **more: object) -> boildown.DistilledSet:
        path = folder / f"{title} {name}.safetensors"
        return kept(path, lambda: boildown.distill(source, check=False, **choices | more))

    def folded(name: str, parts: list[boildown.Data]) -> boildown.DistilledSet:
        memory = None
        for k, part in enumerate(parts):
            memory = made(f"{name} {k}", part, memory=memory, seed=k)
        return memory

    def scored(small: boildown.DistilledSet) -> str:
        found = boildown.evaluate(small, data, runs=1, baseline=False)
        print(title, [round(100 * result["mean"], 1) for result in found["results"]], flush=True)
        return f"{100 * found['overall']['mean']:.1f}"

    whole = made("all", data)
    scores = [scored(whole), scored(folded("alike", instalments(data)))]
    kinds = instalments(data, Teacher.of(data.train, whole.protocol, Hardware.detect(), 0, {}, len(whole)))
    return title, *scores, scored(folded("kinds", kinds)), scored(made("last", kinds[-1]))


def _flowers(source: str, folder: Path) -> tuple[str, ...]:
    """200 photos of each class, and short runs."""
    data = boildown.read(source, size=224)
    some = data.train.subset(data.train.in_turns(stream(0, "photos"))[:1000].sort().values)
    data = boildown.Data(replace(data.corpus, parts={"train": some.part, "test": data.test.part}))
    return _row("Flowers, ipc 2", data, folder, ipc=2, protocol="pretrained", steps=40)


def folding(options: Namespace, scratch: Path) -> None:
    """Five instalments of CIFAR-10 and of the flowers, beside a run on all the data and one on the last of them."""
    folder = Path(options.keep or scratch)
    rows = [_row("CIFAR-10, ipc 10", boildown.read(options.cifar), folder, ipc=10), _flowers(options.flowers, folder)]
    publish("folding", ("Data", "All at once", "Five alike", "Five kinds", "The last kind alone"), rows)


def merging(options: Namespace, scratch: Path) -> None:
    """Sets of ipc 10 from two clusters of each CIFAR-10 class, joined whole and at the size of one. Scored by vgg."""
    data, folder, title = boildown.read(options.cifar), Path(options.keep or scratch), "CIFAR-10, ipc 10"
    protocol = boildown.distill(data, method="random", check=False).protocol
    kinds = instalments(data, Teacher.of(data.train, protocol, Hardware.detect(), 0, {}, 100))
    sets = [
        kept(folder / f"{title} {name}.safetensors", partial(boildown.distill, part, check=False))
        for name, part in (("kinds 0", kinds[0]), ("last", kinds[-1]))
    ]
    sets += [
        boildown.merge(sets),
        kept(folder / f"{title} merged.safetensors", partial(boildown.merge, sets[:2], ipc=10)),
    ]
    scores = (boildown.evaluate(small, data, network="vgg", runs=1, baseline=False)["overall"] for small in sets)
    publish("merging", ("One set", "The other", "`merge`", "`merge --ipc 10`"), [list(map(percent, scores))])


BENCHMARKS = {"merging": merging, "folding": folding}

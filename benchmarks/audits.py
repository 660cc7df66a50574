"""How often the audit raises a false alarm, and how many planted copies it finds."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

import boildown
from benchmarks.harness import publish
from benchmarks.lookalikes import CHANGES
from boildown.apps.audit import Audit
from boildown.apps.candidates import shuffled
from boildown.apps.lookalikes import near_copies
from boildown.core.findings import caught
from boildown.core.hardware import Hardware
from boildown.core.randomness import stream
from boildown.data.dataset import Data, Split
from boildown.evaluation.scoring import Scorer
from boildown.sets.distilled import DistilledSet

Pair = tuple[Tensor, Tensor]
_SEEDS, _PLANTED, _FRAMES = 12, 60, 10
_SHIFTS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda images: 0.8 * images,
    lambda images: images.lerp(functional.avg_pool2d(images, 3, 1, 1), 0.4),
    lambda images: images**0.7,
    lambda images: images.lerp(images.roll(1, 2), 0.4),
)


def _auditor(small: DistilledSet, data: Data, seed: int) -> Audit:
    protocol = small.protocol.changed(network="cnn").shortened(50, len(small))
    return Audit(small, Scorer.of(data, protocol, Hardware.detect("cpu"), seed, {}), protocol)


def _drawn(split: Split, seed: int, *counts: int) -> list[Pair]:
    """Separate samples, at half the size."""
    rows = torch.randperm(len(split), generator=torch.Generator().manual_seed(seed))[: sum(counts)]
    return [(functional.avg_pool2d(split.images(some), 2), split.labels[some]) for some in rows.split(counts)]


def _shifted(data: Data, own: bool, seed: int) -> tuple[Pair, Pair, Pair]:
    source, strangers, (images, labels) = _drawn(data.train, seed, 1200, 1200, 600)
    return source, source if own else strangers, (_SHIFTS[seed % len(_SHIFTS)](images), labels)


def _official(data: Data, seed: int) -> tuple[Pair, Pair, Pair]:
    source, strangers = _drawn(data.train, seed, *[min(1200, len(data.train) // 2)] * 2)
    return source, strangers, _drawn(data.test, seed, min(600, len(data.test)))[0]


def _alarms(case: Callable[[int], tuple[Pair, Pair, Pair]]) -> tuple[int, int, str]:
    """`case` gives the set's source, the members and the non-members."""
    alarms, above_chance, best = 0, 0, []
    for seed in range(_SEEDS):
        source, members, others = case(seed)
        small = boildown.distill(source, test=others, ipc=5, steps=15, seed=seed, check=False)
        found = _auditor(small, boildown.read(members, test=others), seed).of_set()[0]
        alarms += caught(found)
        above_chance += any(attack["beats_chance"] for attack in found["attacks"].values())
        best.append(max(attack["auc"] for attack in found["attacks"].values()))
    return alarms, above_chance, f"{min(best):.2f} to {max(best):.2f}"


def audits(options: Namespace, scratch: Path) -> None:
    """False alarms of the audit when the test split differs from the training split."""
    fashion = boildown.read(options.fashion)
    cases = {
        "Fashion-MNIST, members that the set never saw": partial(_shifted, fashion, False),
        "Fashion-MNIST, the set's own members": partial(_shifted, fashion, True),
    }
    if options.xrays:
        cases["Chest X-rays, members that the set never saw"] = partial(_official, boildown.read(options.xrays))
    rows = []
    for title, case in cases.items():
        rows.append((title, *_alarms(case)))
        print(*rows[-1], flush=True)
    publish("audits", (f"Shifted splits, {_SEEDS} seeds each", "Alarms", "Some attack beat chance", "Best AUC"), rows)


def _changed(images: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    pixels = images.mul(255).round().byte().permute(0, 2, 3, 1).squeeze(3).numpy()
    changed = np.stack([np.atleast_3d(change(Image.fromarray(picture))) for picture in pixels])
    return torch.from_numpy(changed).permute(0, 3, 1, 2) / 255


def _found(data: Data, clips: bool) -> list[str]:
    """Each copy is planted alone in a set, which is the hardest case for the false discovery rate."""
    train, test = (
        (split.images(rows := shuffled(split.spread(600), stream(0, "planted"))), split.labels[rows])
        for split in (data.train, data.test)
    )
    members = train
    if clips:
        train, frame = (train[0][:_PLANTED], train[1][:_PLANTED]), next(iter(CHANGES.values()))
        members = _changed(train[0].repeat(_FRAMES, 1, 1, 1), frame), train[1].repeat(_FRAMES)
    small = boildown.distill(source := boildown.read(members, test=test), steps=0, check=False)
    auditor, shares = _auditor(small, source, 0), []
    search, labels = auditor.search, train[1][:_PLANTED]
    rest = search.nearest(small.images, small.labels)[0]
    for change in (lambda picture: picture, *CHANGES.values()):
        images = _changed(train[0][:_PLANTED], change)
        ratios = search.nearest(images, labels)[0].split(1)
        close = torch.stack([near_copies(torch.cat([ratio, rest]), auditor.innocent)[0] for ratio in ratios])
        shares.append(f"{(close | (search.same_pictures(images, labels) >= 0)).float().mean():.0%}")
    shares.append(f"{int(search.copies(small.images, small.labels, auditor.innocent)[0].sum())} of {len(small)}")
    return shares


def planted(options: Namespace, scratch: Path) -> None:
    """The share of planted copies that the audit finds."""
    sources = {"Fashion-MNIST": boildown.read(options.fashion), "Photos": boildown.read(options.photos, size=32)}
    sources |= {"Chest X-rays": boildown.read(options.xrays)} if options.xrays else {}
    columns = {name: _found(data, False) for name, data in sources.items()}
    columns["Frames of photos"] = _found(sources["Photos"], True)
    rows = zip(("Exact", *CHANGES, "Wrongly, among the set's own images"), *columns.values(), strict=True)
    publish("planted", (f"Found, of {_PLANTED} each", *columns), rows)


BENCHMARKS = {"audits": audits, "planted": planted}

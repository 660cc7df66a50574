"""The evaluator: is it right, and is it fast?"""

import statistics
import time
from argparse import Namespace
from pathlib import Path

import torch
from torch import nn

import boildown
from benchmarks.harness import percent, publish
from boildown.core.hardware import Hardware
from boildown.core.protocol import Sizes, named
from boildown.evaluation.protocols import protocol_for
from boildown.evaluation.scoring import Scorer
from boildown.ops.augment import augment
from boildown.ops.whitening import Whitening


def ruler(options: Namespace, scratch: Path) -> None:
    """Random subsets under the dc protocol, beside the published figures."""
    rows = []
    for name, source, ipc, runs, early, published in (
        ("Fashion-MNIST", options.fashion, 1, 12, False, ""),
        ("Fashion-MNIST", options.fashion, 1, 12, True, "51.4 ± 3.8"),
        ("CIFAR-10", options.cifar, 10, 2, False, "31.0 ± 0.5"),
    ):
        data = boildown.read(source)
        small = boildown.distill(data, ipc=ipc, method="random", check=False)
        protocol = protocol_for("dc", small)
        if early:
            protocol = protocol.changed(epochs=300, augment="none")
        score = Scorer.of(data, protocol, Hardware.detect(), 0, {}).score_random(small, protocol, runs)
        rows.append((name, ipc, "300 epochs, no augmentation" if early else "`dc`", runs, percent(score), published))
    publish("ruler", ("Data", "ipc", "Training", "Subsets", "Here", "Published"), rows)


def _plain_run(x: torch.Tensor, y: torch.Tensor, test_x: torch.Tensor, test_y: torch.Tensor) -> float:
    """The quick protocol for grey 28 px images, in float32 with torch's own layers and optimiser."""
    model = nn.Sequential()
    for before, after in ((1, 32), (32, 64), (64, 128)):
        model.extend([nn.Conv2d(before, after, 3, padding=1 if before > 1 else 3), nn.ReLU(), nn.AvgPool2d(2)])
    model.extend([nn.Flatten(), nn.Linear(2048, y.shape[1])])
    for weight, bias in zip(*[iter(model.parameters())] * 2, strict=True):
        std = weight[0].numel() ** -0.5 / 0.8796
        nn.init.trunc_normal_(weight, std=std, a=-2 * std, b=2 * std)
        nn.init.zeros_(bias)
    optimiser, recipe = torch.optim.Adam(model.parameters()), named("quick", Sizes(1, 10, 10)).recipe
    for step in range(500):
        optimiser.param_groups[0]["lr"] = recipe.rate(step, len(x))
        optimiser.zero_grad()
        (model(augment(x, "frepo", False, torch.default_generator)) - y).square().sum(1).mean().div(2).backward()
        optimiser.step()
    with torch.no_grad():
        return float((torch.cat([model(part).argmax(1) for part in test_x.split(100)]) == test_y).float().mean())


def quick(options: Namespace, scratch: Path) -> None:
    """Five quick runs on a Fashion-MNIST set at ipc 10, beside five plain PyTorch loops."""
    data = boildown.read(options.fashion)
    small = boildown.distill(data, steps=200, protocol="quick", check=False)
    start = time.perf_counter()
    (ours,) = boildown.evaluate(small, data, runs=5, baseline=False)["results"]
    middle, whiten = time.perf_counter(), Whitening(small.whitening)
    torch.manual_seed(0)
    test_x = whiten(torch.cat(list(data.test.chunks())))
    plain = [_plain_run(whiten(small.images), small.targets, test_x, data.test.labels) for _ in range(5)]
    summary = {"mean": statistics.fmean(plain), "std": statistics.stdev(plain), "runs": 5}
    rows = [
        ("Plain PyTorch", f"{time.perf_counter() - middle:.0f}", percent(summary)),
        ("boildown", f"{middle - start:.0f}", percent(ours)),
    ]
    publish("quick", ("Five runs", "Seconds", "Accuracy"), rows)


BENCHMARKS = {"ruler": ruler, "quick": quick}

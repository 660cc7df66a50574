"""How fast small networks train, and the two commands that do little else."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.harness import command, median_seconds, publish, yard
from boildown.core.hardware import Hardware
from boildown.core.protocol import Sizes, named
from boildown.core.task import Batch, centred_targets
from boildown.training.model import train_model
from boildown.training.parallel import side_by_side

_UPDATES = 200


def _ordinary_vgg(images: Tensor, labels: Tensor, bf16: bool) -> None:
    """torch's own layers and optimiser, channels-last and under autocast. It is spared the crops."""
    model = nn.Sequential()
    for inputs, outputs in ((3, 32), (32, 64), (64, 128), (128, 128)):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        model.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), nn.MaxPool2d(2)])
    model.extend([nn.Flatten(), nn.Linear(512, 10)]).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(_UPDATES):
        rows = torch.randperm(len(images))[:50]
        with torch.autocast("cpu", enabled=bf16):
            scores = model(images[rows].contiguous(memory_format=torch.channels_last))
        optimiser.zero_grad()
        functional.cross_entropy(scores.float(), labels[rows]).backward()
        optimiser.step()


def training(options: Namespace, scratch: Path) -> None:
    """An update of vgg beside an ordinary loop's, and report and audit on CIFAR-10 with no scores in the cache."""
    images, labels, hardware = torch.rand(100, 3, 32, 32), torch.arange(100) % 10, Hardware.detect("cpu")
    take, protocol = Batch.of(images, labels, centred_targets(labels, 10)).__getitem__, named("plain", Sizes(3, 10, 10))

    def ours() -> None:
        train_model(protocol.changed(steps=_UPDATES), take, 100, 10, hardware, torch.Generator(), {})

    cores = torch.get_num_threads()
    seconds = {
        "An ordinary loop": median_seconds(partial(_ordinary_vgg, images, labels, hardware.bf16)),
        "One training": median_seconds(ours),
        "Trainings side by side": median_seconds(partial(side_by_side, [ours] * cores, hardware)) / cores,
    }
    rows = [
        (f"{name}, each update", f"{1000 * taken / _UPDATES:.1f} ms", f"{seconds['An ordinary loop'] / taken:.2f} x")
        for name, taken in seconds.items()
    ]
    cache = {"BOILDOWN_CACHE": str(scratch / "cache")} if Path(options.cifar).exists() else None
    for ipc in (1, 5):
        path = scratch / f"{ipc}.safetensors"
        command("distill", options.cifar, "-o", path, "--ipc", ipc, "--steps", 20, "--no-check", env=cache)
    report = "report", scratch / "5.safetensors", "--data", options.cifar, "-o", scratch / "page.html", "--overwrite"
    for name, arguments in {
        "`audit` of 10 images": ("audit", scratch / "1.safetensors", options.cifar),
        "`report` on 50 images, without the ceiling": (*report, "--full-epochs", 0),
        "The ceiling, once for each dataset": report,
        "The same `report` again": report,
    }.items():
        taken = command(*arguments, env=cache)["wall"]
        rows.append((name, f"{taken:.0f} s", f"{taken / yard():.0f} yards"))
    publish("training", ("Work", "Time", "Against the baseline"), rows)


BENCHMARKS = {"training": training}

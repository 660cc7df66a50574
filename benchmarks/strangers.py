"""A training loop that boildown has no part in: other architectures, norms and activations, and another optimiser."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from boildown.core.hardware import Hardware

_STEPS, _BATCH = 400, 50


def lenet(channels: int) -> list[nn.Module]:
    """5 x 5 filters, group norm, SiLU and dropout."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((channels, 24), (24, 48)):
        layers += [nn.Conv2d(inputs, outputs, 5, padding=2), nn.MaxPool2d(2), nn.GroupNorm(4, outputs), nn.SiLU()]
    return [*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.2), nn.LazyLinear(200), nn.SiLU()]


class _Mix(nn.Sequential):
    def __init__(self, width: int) -> None:
        across = nn.Conv2d(width, width, 3, padding=1, groups=width)
        super().__init__(across, nn.Conv2d(width, width, 1), nn.GELU(), nn.BatchNorm2d(width))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def convmixer(channels: int) -> list[nn.Module]:
    """Patches of 4 x 4, depthwise convolutions and GELU."""
    stem = nn.Conv2d(channels, 96, 4, 4), nn.GELU(), nn.BatchNorm2d(96)
    return [*stem, *(_Mix(96) for _ in range(3)), nn.AdaptiveAvgPool2d(1), nn.Flatten()]


NETWORKS = {"LeNet": lenet, "ConvMixer": convmixer}


def read_folder(folder: Path) -> tuple[Tensor, Tensor]:
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    files = [(file, label) for label, path in enumerate(classes) for file in sorted(path.glob("*.png"))]
    pixels = np.stack([np.atleast_3d(Image.open(file)) for file, _ in files])
    return torch.tensor(pixels).permute(0, 3, 1, 2) / 255, torch.tensor([label for _, label in files])


def _crops(images: Tensor) -> Tensor:
    """Black borders, where `plain` reflects."""
    _, channels, height, width = images.shape
    corners = torch.randint(7, (len(images), 2)).tolist()
    padded = functional.pad(images, (3,) * 4)
    crops = [image[:, y : y + height, x : x + width] for image, (y, x) in zip(padded, corners, strict=True)]
    return torch.stack([crop.flip(2) if channels == 3 and torch.rand(()) < 0.5 else crop for crop in crops])


def accuracy(folder: Path, test: Tensor, answers: Tensor, network: str, seed: int = 0) -> float:
    """Of one fresh network, trained on a folder of PNGs by SGD with Nesterov's momentum."""
    torch.manual_seed(seed)
    images, labels = read_folder(folder)
    model = nn.Sequential(*NETWORKS[network](images.shape[1]), nn.LazyLinear(int(labels.max()) + 1))
    model(images[:2])
    model.to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9, weight_decay=5e-4, nesterov=True)
    schedule, bf16 = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS), Hardware.detect("cpu").bf16

    def scores(x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=bf16):
            return model((4 * x - 2).contiguous(memory_format=torch.channels_last)).float()

    for _ in range(_STEPS):
        batch = torch.randperm(len(images))[:_BATCH]
        optimiser.zero_grad()
        functional.cross_entropy(scores(_crops(images[batch])), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    model.eval()
    with torch.no_grad():
        return float((torch.cat([scores(x) for x in test.split(200)]).argmax(1) == answers).float().mean())

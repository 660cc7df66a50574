"""Generated data for the tests."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from boildown.core.hardware import Hardware
from boildown.core.protocol import Sizes, named
from boildown.core.task import Task

CPU = Hardware(torch.device("cpu"), bf16=False)


def rng(seed=0):
    return torch.Generator().manual_seed(seed)


def task(shape=(1, 8, 8), classes=3, ipc=2, protocol="plain"):
    return Task(
        shape, (20,) * classes, ipc, CPU, named(protocol, Sizes(shape[0], classes, ipc)), start_images=classes * ipc
    )


def patterns(counts, shape=(8, 8, 3), seed=0):
    """uint8 images, each a blend of its class's pattern and its own noise."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(counts)), counts)
    cells = ((shape[0] + 1) // 2, (shape[1] + 1) // 2, *shape[2:])
    templates = np.random.default_rng(99).random((len(counts), *cells))
    coarse = 0.7 * templates[labels] + 0.27 * random.random((len(labels), *cells[:2], *[1] * len(shape[2:])))
    blocky = coarse.repeat(2, 1).repeat(2, 2)[:, : shape[0], : shape[1]]
    return (255 * (blocky + 0.03 * random.random(blocky.shape))).astype(np.uint8), labels


def encoded(picture, form="PNG", **options):
    file = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, form, **options)
    return file.getvalue()


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def class_folders(root, names, each=5, seed=0):
    images, labels = patterns([each] * len(names), seed=seed)
    for i, (image, label) in enumerate(zip(images, labels, strict=True)):
        write(f"{root}/{names[label]}/{i:03}.png", encoded(image))
    return images, [names[label] for label in labels]


def contents(data, *splits):
    """Every (class name, 8-bit pixels) of some splits, whatever their order."""
    pairs = [split[i] for split in splits or (data.train, data.test) for i in range(len(split))]
    return sorted(
        (data.classes[label], (255 * image).round().byte().permute(1, 2, 0).numpy().tobytes()) for image, label in pairs
    )


def expected(images, names):
    return sorted((str(name), image.tobytes()) for image, name in zip(images, names, strict=True))

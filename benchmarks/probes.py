"""What a stranger does with a folder of photos and a pretrained model. Nothing here comes from boildown."""

import random
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from torch.nn import functional
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification, get_cosine_schedule_with_warmup

_BF16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
_TUNING_STEPS, _TUNING_BATCH = 50, 32
warnings.filterwarnings("ignore", "The number of unique classes")


@cache
def _processor(name: str):
    return AutoImageProcessor.from_pretrained(name)


def _opened(file: Path) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(file)).convert("RGB")


def _processed(name: str, images: list[Image.Image]) -> torch.Tensor:
    return _processor(name)(images, return_tensors="pt").pixel_values.contiguous(memory_format=torch.channels_last)


def _pixels(name: str, files: list[Path]) -> torch.Tensor:
    return _processed(name, list(map(_opened, files)))


def _batches(files: list[Path]) -> list[list[Path]]:
    return [files[start : start + 8] for start in range(0, len(files), 8)]


@torch.no_grad()
def features(name: str, files: list[Path]) -> np.ndarray:
    """Pooled features of unit length."""
    model = AutoModel.from_pretrained(name, dtype=torch.bfloat16 if _BF16 else torch.float32)
    model = model.eval().to(memory_format=torch.channels_last)
    pooled = [model(_pixels(name, some).to(model.dtype)).pooler_output.flatten(1).float() for some in _batches(files)]
    return functional.normalize(torch.cat(pooled)).numpy()


def probed(train: np.ndarray, labels: np.ndarray, test: np.ndarray, truth: np.ndarray, balanced: bool = False) -> float:
    weights = 1 / np.bincount(truth)[truth] if balanced else None
    return 100 * LogisticRegression(alpha=0.01, max_iter=2000).fit(train, labels).score(test, truth, weights)


def herded(rows: np.ndarray, count: int) -> list[int]:
    picks: list[int] = []
    for _ in range(count):
        gaps = np.square((rows[picks].sum(0) + rows) / (len(picks) + 1) - rows.mean(0)).sum(1)
        gaps[picks] = np.inf
        picks.append(int(gaps.argmin()))
    return picks


def _cropped(picture: Image.Image) -> Image.Image:
    side = random.uniform(0.35, 1) ** 0.5
    left, top = (random.uniform(0, 1 - side) * length for length in picture.size)
    picture = picture.crop((left, top, left + side * picture.width, top + side * picture.height))
    return ImageOps.mirror(picture) if random.random() < 0.5 else picture


def fine_tuned(
    name: str, files: list[Path], labels: np.ndarray, test: list[Path], truth: np.ndarray, seed: int
) -> float:
    """Train every weight by the manual's recipe."""
    random.seed(seed)
    torch.manual_seed(seed)
    classes, pictures = int(truth.max()) + 1, list(map(_opened, files))
    model = AutoModelForImageClassification.from_pretrained(name, num_labels=classes, ignore_mismatched_sizes=True)
    model.train().to(memory_format=torch.channels_last)
    head = [torch.nn.init.zeros_(weights) for weights in model.classifier.parameters()]
    optimiser = torch.optim.Adam([{"params": model.base_model.parameters()}, {"params": head, "lr": 1e-3}], 1e-4)
    schedule = get_cosine_schedule_with_warmup(optimiser, _TUNING_STEPS // 10, _TUNING_STEPS)
    for _ in range(_TUNING_STEPS):
        rows = random.sample(range(len(files)), min(_TUNING_BATCH, len(files)))
        pixels = _processed(name, [_cropped(pictures[row]) for row in rows])
        with torch.autocast("cpu", torch.bfloat16, enabled=_BF16):
            loss = model(pixels, labels=torch.tensor(labels[rows])).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=_BF16):
        answers = torch.cat([model.eval()(_pixels(name, some)).logits.argmax(1) for some in _batches(test)])
    return 100 * float((answers.numpy() == truth).mean())

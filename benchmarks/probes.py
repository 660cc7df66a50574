"""What a stranger does with a folder of photos and a pretrained model. Nothing here comes from boildown."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from torch.nn import functional
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification

_BF16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
_TUNING_STEPS = 50
warnings.filterwarnings("ignore", "The number of unique classes")


@cache
def _processor(name: str):
    return AutoImageProcessor.from_pretrained(name)


def _pixels(name: str, files: list[Path]) -> torch.Tensor:
    images = [ImageOps.exif_transpose(Image.open(file)).convert("RGB") for file in files]
    return _processor(name)(images, return_tensors="pt").pixel_values.contiguous(memory_format=torch.channels_last)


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
    return 100 * LogisticRegression(C=100, max_iter=2000).fit(train, labels).score(test, truth, weights)


def herded(rows: np.ndarray, count: int) -> list[int]:
    picks: list[int] = []
    for _ in range(count):
        gaps = np.square((rows[picks].sum(0) + rows) / (len(picks) + 1) - rows.mean(0)).sum(1)
        gaps[picks] = np.inf
        picks.append(int(gaps.argmin()))
    return picks


def fine_tuned(name: str, files: list[Path], labels: np.ndarray, test: list[Path], truth: np.ndarray) -> float:
    """Train every weight with AdamW, on random crops and mirror images."""
    torch.manual_seed(0)
    classes, x, y = int(truth.max()) + 1, _pixels(name, files), torch.tensor(labels)
    model = AutoModelForImageClassification.from_pretrained(name, num_labels=classes, ignore_mismatched_sizes=True)
    optimiser = torch.optim.AdamW(model.train().to(memory_format=torch.channels_last).parameters(), 1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _TUNING_STEPS)
    for _ in range(_TUNING_STEPS):
        views = []
        for image in x:
            side = int(torch.randint(130, 225, ()))
            top, left = torch.randint(225 - side, (2,)).tolist()
            view = functional.interpolate(image[None, :, top : top + side, left : left + side], 224, mode="bilinear")
            views.append(view.flip(3) if torch.rand(()) < 0.5 else view)
        with torch.autocast("cpu", torch.bfloat16, enabled=_BF16):
            model(torch.cat(views), labels=y).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=_BF16):
        answers = torch.cat([model.eval()(_pixels(name, some)).logits.argmax(1) for some in _batches(test)])
    return 100 * float((answers.numpy() == truth).mean())

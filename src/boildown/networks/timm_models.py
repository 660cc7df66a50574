"""Checkpoints in timm's layout. Its ResNets load without timm, which needs torchvision."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors.torch import load_file

from boildown.networks.framing import Preprocessing

_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
    "resnet152": ("bottleneck", [3, 8, 36, 3]),
}
_LAYERS = {"conv": "convolution", "bn": "normalization"}


def is_plain_resnet(config: Mapping[str, Any]) -> bool:
    return config.get("architecture") in _RESNETS and not config.get("model_args")


def as_resnet(config: Mapping[str, Any], weights: Path) -> Any:
    """The same network in transformers, without its classifier."""
    from transformers import ResNetConfig, ResNetModel

    kind, depths = _RESNETS[config["architecture"]]
    widths = [width * (1 if kind == "basic" else 4) for width in (64, 128, 256, 512)]
    model = ResNetModel(ResNetConfig(layer_type=kind, depths=depths, hidden_sizes=widths))
    state = {_renamed(key): value for key, value in load_file(weights).items() if not key.startswith("fc.")}
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise ValueError(f"its weights are not those of a {config['architecture']}") from error
    return model


def _renamed(key: str) -> str:
    key = re.sub(r"^(conv|bn)1", lambda found: f"embedder.embedder.{_LAYERS[found[1]]}", key)
    key = re.sub(r"^layer(\d)", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers", key)
    key = re.sub(r"\.(conv|bn)(\d)", lambda found: f".layer.{int(found[2]) - 1}.{_LAYERS[found[1]]}", key)
    return key.replace("downsample.0", "shortcut.convolution").replace("downsample.1", "shortcut.normalization")


def preprocessing(settings: Mapping[str, Any]) -> Preprocessing:
    return Preprocessing(partial(_prepared, settings), settings.get("interpolation") == "bicubic")


def _prepared(settings: Mapping[str, Any], image: Image.Image) -> np.ndarray:
    """timm scales the shorter side to the input's over `crop_pct`, or with `squash` both, and cuts out the centre."""
    _, height, width = settings["input_size"]
    scaled = np.floor(np.divide([width, height], settings.get("crop_pct", 0.875)))
    if settings.get("crop_mode") != "squash":
        scaled = np.floor(np.multiply(image.size, (scaled / image.size).max()) + 1e-6)
    left, top = ((scaled - (width, height)) / 2).round().tolist()
    cut = image.resize((int(scaled[0]), int(scaled[1]))).crop((left, top, left + width, top + height))
    return ((np.asarray(cut) / 255 - settings["mean"]) / settings["std"]).transpose(2, 0, 1)

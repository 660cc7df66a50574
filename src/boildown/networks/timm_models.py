"""Checkpoints in timm's layout. Its ResNets load without timm, which needs torchvision."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors.torch import load_file, save_file
lazy from transformers import ResNetConfig, ResNetForImageClassification, ResNetModel

from boildown.networks.framing import Preprocessing

_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
    "resnet152": ("bottleneck", [3, 8, 36, 3]),
}
_LAYERS = {"conv": "convolution", "bn": "normalization"}
_OF_OLD_CLASSES = ("num_classes", "num_labels", "label_names", "label_descriptions", "label_offset")


def is_plain_resnet(config: Mapping[str, Any]) -> bool:
    return config.get("architecture") in _RESNETS and not config.get("model_args")


def as_resnet(config: Mapping[str, Any], weights: Path, classes: int | None) -> Any:
    """The same network in transformers, with a new classifier for `classes`, or with none."""

    kind, depths = _RESNETS[config["architecture"]]
    widths = [width * (1 if kind == "basic" else 4) for width in (64, 128, 256, 512)]
    layout = ResNetConfig(layer_type=kind, depths=depths, hidden_sizes=widths)
    layout.num_labels = classes or 0
    model = ResNetModel(layout) if classes is None else ResNetForImageClassification(layout)
    state = {_renamed(key): value for key, value in load_file(weights).items() if not key.startswith("fc.")}
    try:
        model.base_model.load_state_dict(state)
    except RuntimeError as error:
        raise ValueError(f"its weights are not those of a {config['architecture']}") from error
    return model


def _renamed(key: str) -> str:
    key = re.sub(r"^(conv|bn)1", lambda found: f"embedder.embedder.{_LAYERS[found[1]]}", key)
    key = re.sub(r"^layer(\d)", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers", key)
    key = re.sub(r"\.(conv|bn)(\d)", lambda found: f".layer.{int(found[2]) - 1}.{_LAYERS[found[1]]}", key)
    return key.replace("downsample.0", "shortcut.convolution").replace("downsample.1", "shortcut.normalization")


def _as_timm_names_it(key: str) -> str:
    """Undoes `_renamed`, for a whole classifier."""
    for short, long in _LAYERS.items():
        key = re.sub(rf"^resnet\.embedder\.embedder\.{long}", f"{short}1", key)
        for number in range(3):
            key = key.replace(f".layer.{number}.{long}", f".{short}{number + 1}")
    key = re.sub(r"^resnet\.encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}", key)
    key = key.replace("shortcut.convolution", "downsample.0").replace("shortcut.normalization", "downsample.1")
    return key.replace("classifier.1", "fc")


def write(config: Mapping[str, Any], model: Any, folder: Path, classes: Sequence[str]) -> None:
    """Save a classifier that was loaded with `config` as timm would."""
    if is_plain_resnet(config):
        state = {_as_timm_names_it(key): value for key, value in model.state_dict().items()}
    else:
        state = model.timm_model.state_dict()
    save_file({key: value.contiguous() for key, value in state.items()}, folder / "model.safetensors", {"format": "pt"})
    outer, inner = (
        {key: value for key, value in part.items() if key not in _OF_OLD_CLASSES} | {"num_classes": len(classes)}
        for part in (config, config["pretrained_cfg"])
    )
    described = outer | {"label_names": list(classes), "pretrained_cfg": inner}
    (folder / "config.json").write_text(json.dumps(described, indent=2), "utf-8")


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

"""Untrained models in the hub's layout, small enough to make in a test."""

import json

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from samples import rng
from torch.nn import functional

VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
VIT |= {"image_size": 16, "patch_size": 8, "initializer_range": 0.3}


def saved(path, make, processor, seed=0, **processing):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        make().save_pretrained(path)
    (path / "preprocessor_config.json").write_text(json.dumps({"image_processor_type": processor, **processing}))
    return path


def vit(path, seed=0, processor="ViTImageProcessor", **processing):
    """A classifier, whose checkpoint has no pooling layer."""
    processing = processing or {"size": 16, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.2, 0.1]}
    config = transformers.ViTConfig(**VIT)
    return saved(path, lambda: transformers.ViTForImageClassification(config), processor, seed, **processing)


def resnet(path, seed=0):
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1], layer_type="basic")
    return saved(path, lambda: transformers.ResNetModel(config), "ConvNextImageProcessor", seed, size=32)


def timm_resnet18():
    """Weights under timm's names, and the network written out."""
    weights, generator = {"fc.weight": torch.zeros(2, 512)}, rng()

    def layer(x, convolution, norm, width, side, stride):
        if f"{norm}.bias" not in weights:
            shape = (width, x.shape[1], side, side)
            weights[f"{convolution}.weight"] = torch.randn(shape, generator=generator) / np.prod(shape[1:]) ** 0.5
            for name, least in (("running_mean", 0), ("running_var", 1), ("weight", 1), ("bias", 0)):
                weights[f"{norm}.{name}"] = least + torch.rand(width, generator=generator) / 10
            weights[f"{norm}.num_batches_tracked"] = torch.tensor(1)
        x = functional.conv2d(x, weights[f"{convolution}.weight"], stride=stride, padding=side // 2)
        return functional.batch_norm(
            x, *(weights[f"{norm}.{n}"] for n in ("running_mean", "running_var", "weight", "bias"))
        )

    def features(x):
        x = functional.max_pool2d(layer(x, "conv1", "bn1", 64, 7, 2).relu(), 3, 2, 1)
        for stage, block in np.ndindex(4, 2):
            name, width, stride = f"layer{stage + 1}.{block}", 64 << stage, 1 + (stage > 0 and block == 0)
            y = layer(x, f"{name}.conv1", f"{name}.bn1", width, 3, stride).relu()
            y = layer(y, f"{name}.conv2", f"{name}.bn2", width, 3, 1)
            x = (
                y + (x if stride == 1 else layer(x, f"{name}.downsample.0", f"{name}.downsample.1", width, 1, 2))
            ).relu()
        return x.mean((2, 3))

    return weights, features


def write_timm(folder, architecture, weights):
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.8, "mean": [0.5] * 3, "std": [0.25] * 3}
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "pretrained_cfg": settings}))
    save_file(weights, folder / "model.safetensors")
    return str(folder)

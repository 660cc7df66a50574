"""Untrained models in the hub's layout, small enough to make in a test."""

import json

import torch
import transformers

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

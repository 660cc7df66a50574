"""Loading pretrained models, and showing them pictures as their makers do."""

import json
from functools import partial
from pathlib import Path

import pytest
import tiny_models
import torch
import transformers
from huggingface_hub.utils import httpx
from PIL import Image
from safetensors.torch import load_file, save_file
from samples import rng
from tiny_models import timm_resnet18, write_timm
from torch.nn import functional
from transformers import modeling_utils

import boildown
from boildown.core.hardware import Hardware
from boildown.networks import hub
from boildown.networks.pretrained import Pretrained, resolve_backbones
from boildown.training.describing import Describer


def smooth_picture(height, width):
    patches = torch.rand(1, 3, 4, 4, generator=rng())
    return (functional.interpolate(patches, (height, width), mode="bilinear") * 255).round() / 255


def as_pillow(picture):
    return Image.fromarray((picture[0].permute(1, 2, 0) * 255).round().byte().numpy())


@pytest.mark.parametrize("size", [(64, 64), (48, 96), (12, 12)])
@pytest.mark.parametrize(
    ("processor", "processing"),
    [
        ("ViTImageProcessor", {"size": 16, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.2, 0.1]}),
        ("BitImageProcessor", {"size": {"shortest_edge": 24}, "crop_size": 16}),
        ("DeiTImageProcessor", {"size": {"height": 16, "width": 16}, "crop_size": 8, "do_center_crop": False}),
        ("ConvNextImageProcessor", {"size": 16, "crop_pct": 0.8}),
        ("MobileViTImageProcessor", {"size": 20, "crop_size": 16, "do_flip_channel_order": True}),
    ],
)
def test_a_model_is_given_what_its_own_processor_would_give_it(tmp_path, processor, processing, size):
    folder, picture, given = tiny_models.vit(tmp_path, processor=processor, **processing), smooth_picture(*size), []
    wanted = transformers.AutoImageProcessor.from_pretrained(folder)(as_pillow(picture), return_tensors="pt")
    ours = Pretrained(str(folder))
    ours.model.register_forward_pre_hook(lambda _, __, named: given.append(named["pixel_values"]), with_kwargs=True)
    ours(picture)
    assert (given[0] - wanted.pixel_values).abs().max() < 0.05 * wanted.pixel_values.std()


def test_features_are_what_the_models_own_classifier_sees(tmp_path):
    folder, images = tiny_models.vit(tmp_path), torch.rand(2, 3, 16, 16, generator=rng())
    model = transformers.ViTForImageClassification.from_pretrained(folder)
    normalised = (images - torch.tensor([0.5, 0.4, 0.3])[:, None, None]) / torch.tensor([0.2, 0.2, 0.1])[:, None, None]
    ours = model.classifier(Pretrained(str(folder))(images))
    torch.testing.assert_close(ours, model(normalised).logits, atol=1e-4, rtol=1e-4)


def test_a_masked_autoencoder_sees_every_patch_and_leaves_torchs_generator_alone(tmp_path):
    config = transformers.ViTMAEConfig(**tiny_models.VIT)
    model = Pretrained(
        str(tiny_models.saved(tmp_path, lambda: transformers.ViTMAEModel(config), "ViTImageProcessor", size=16))
    )
    picture, before = smooth_picture(16, 16).requires_grad_(), torch.get_rng_state()
    model(picture)[0, 0].backward()
    assert functional.avg_pool2d(picture.grad.abs(), 8).min() > 0 and torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("make", [tiny_models.vit, tiny_models.resnet])
def test_the_quick_route_gives_the_same_features(tmp_path, make):
    folder, images = str(make(tmp_path)), torch.rand(5, 3, 20, 20, generator=rng())
    plain, quick = Pretrained(folder), Pretrained(folder)
    for model in (plain, quick):
        for i, norm in enumerate(layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)):
            for values in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
                values.add_(torch.rand(len(values), generator=rng(i)) / 4)
    describer = Describer(quick, Hardware.detect("cpu", "float32"), (-1.0, 1.0))
    torch.testing.assert_close(
        describer.features(2 * images - 1), functional.normalize(plain(images)), atol=1e-4, rtol=0
    )


def test_timms_resnets_load_without_timm(tmp_path):
    (weights, features), picture = timm_resnet18(), smooth_picture(40, 60)
    wanted = features((picture[..., 4:36, 14:46] - 0.5) / 0.25)
    torch.testing.assert_close(
        Pretrained(write_timm(tmp_path, "resnet18", weights))(picture), wanted, atol=1e-3, rtol=1e-3
    )
    with pytest.raises(boildown.InputError, match="not those of a resnet50"):
        Pretrained(write_timm(tmp_path, "resnet50", weights))


@pytest.mark.skipif(transformers.utils.is_timm_available(), reason="timm is installed")
def test_timms_other_models_ask_for_it(tmp_path):
    with pytest.raises(boildown.InputError, match=r"package that is missing: .*timm"):
        Pretrained(write_timm(tmp_path, "convnext_atto", {"stem": torch.zeros(1)}))


def test_pickled_weights_are_refused(toy, tmp_path):
    (tiny_models.vit(tmp_path / "old") / "model.safetensors").unlink()
    torch.save({}, "old/pytorch_model.bin")
    with pytest.raises(boildown.InputError, match="safetensors"):
        boildown.distill(toy, network="hf:old")


def test_lists_of_models_keep_folders_apart_and_take_nothing_else():
    for name in ("a/model", "b/model", "one, two"):
        Path(name).mkdir(parents=True)
    assert resolve_backbones("hf:a/model, hf:b/model,hf:x/y")[0] == "hf:own:model,hf:own:model 2,hf:x/y"
    assert len(resolve_backbones("hf:one, two")[0].split(",")) == 1
    with pytest.raises(boildown.InputError, match="hf:OWNER/MODEL"):
        resolve_backbones("hf:x/y,conv")


def _edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def _edit_values(folder, ending):
    weights = load_file(folder / "model.safetensors")
    values = weights[max(key for key in weights if key.endswith(ending))].view(-1)
    values[1::2] += 1  # A sample of the values might pass over these.
    save_file({key: part.clone() for key, part in weights.items()}, folder / "other", {"format": "pt"})
    (folder / "other").replace(folder / "model.safetensors")


@pytest.mark.parametrize(
    "edit",
    [
        lambda folder: _edit_values(folder, "running_var"),
        lambda folder: _edit_values(folder, "0.convolution.weight"),
        lambda folder: _edit_json(folder / "config.json", hidden_act="gelu"),
        lambda folder: _edit_json(folder / "preprocessor_config.json", do_normalize=True, image_mean=[0.1] * 3),
    ],
    ids=["buffer", "weight", "configuration", "preprocessing"],
)
def test_cached_features_do_not_outlive_a_change_to_the_model(tmp_path, edit):
    folder, images = tiny_models.resnet(tmp_path / "model"), torch.rand(2, 3, 32, 32, generator=rng())

    def cached():
        return Describer(Pretrained(str(folder)), Hardware.detect("cpu", "float32"), (0.0, 1.0)).features(images)

    before = cached()
    edit(folder)
    wanted = functional.normalize(Pretrained(str(folder))(images))
    assert not torch.allclose(before, wanted, atol=1e-4) and torch.allclose(cached(), wanted, atol=1e-4)


def test_features_need_no_cache(tmp_path, monkeypatch):
    describer = Describer(Pretrained(str(tiny_models.vit(tmp_path / "model"))), Hardware.detect("cpu"), (0.0, 1.0))
    wanted = describer.features(smooth_picture(16, 16))
    monkeypatch.setenv("BOILDOWN_CACHE", "model/config.json")
    assert torch.equal(describer.features(smooth_picture(16, 16)), wanted)


def test_a_model_that_takes_patches_in_place_of_a_picture_is_refused(tmp_path):
    config = transformers.Siglip2VisionConfig(**tiny_models.VIT, num_patches=4)
    folder = tiny_models.saved(tmp_path, lambda: transformers.Siglip2VisionModel(config), "Siglip2ImageProcessor")
    with pytest.raises(boildown.InputError, match="does not turn a whole picture into features"):
        Pretrained(str(folder))


def test_a_proxy_that_refuses_makes_a_model_unavailable(monkeypatch):
    def refuse(*_, **__):
        raise httpx.ProxyError("403 Forbidden")

    monkeypatch.setattr(hub, "_file", refuse)
    with pytest.raises(hub.Unavailable, match="403 Forbidden"):
        Pretrained("someone/model")


def test_no_service_is_asked_to_convert_pickled_weights(tmp_path, monkeypatch):
    folder, asked = tiny_models.vit(tmp_path), []
    config, load = transformers.AutoConfig.from_pretrained(folder), transformers.ViTModel.from_pretrained
    monkeypatch.setattr(hub, "_file", lambda _, name: folder / name)
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", partial(load, config=config))
    monkeypatch.setattr(modeling_utils, "cached_file", lambda *_, **__: None)  # The hub has no safetensors file.
    monkeypatch.setattr(modeling_utils, "is_offline_mode", lambda: False)
    monkeypatch.setattr(modeling_utils, "auto_conversion", lambda *_, **__: asked.append(1) or (None, None, False))
    with pytest.raises(hub.Unavailable, match="does not appear to have a file"):
        Pretrained("someone/model")
    assert not asked

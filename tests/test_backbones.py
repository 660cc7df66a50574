from pathlib import Path

import pytest
import torch
from learning import assert_learns, ten_patterns
from samples import patterns

import boildown
from boildown.methods import METHODS
from boildown.networks.pretrained import Pretrained

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny ViT classifier, whose checkpoint has no pooling layer."""
    path = tmp_path_factory.mktemp("secret") / "tiny"
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=16, patch_size=16, initializer_range=0.3, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained(path)
    processing = '{"size": {"height": 16, "width": 16}, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.2, 0.1]}'
    (path / "preprocessor_config.json").write_text(processing)
    return path


def test_features_are_what_the_models_own_classifier_sees(folder):
    images, model = torch.rand(2, 3, 16, 16), transformers.ViTForImageClassification.from_pretrained(folder)
    normalised = (images - torch.tensor([0.5, 0.4, 0.3])[:, None, None]) / torch.tensor([0.2, 0.2, 0.1])[:, None, None]
    torch.testing.assert_close(model.classifier(Pretrained(str(folder))(images)), model(normalised).logits)


@pytest.mark.parametrize("method", [*METHODS, "kmeans"])
def test_every_method_distils_for_a_frozen_backbone(toy, folder, method, hurried):
    options = {"ipc": 2, "method": method, "network": f"hf:{folder}"}
    small = boildown.distill(toy, steps=3, **options)
    assert small.summary["check"]["protocol"] == small.protocol.name == "probe"
    assert torch.equal(small.images, boildown.distill(toy, steps=0, check=False, **options).images) == (
        method == "kmeans"
    )


def test_a_set_learns_through_a_frozen_backbone(folder):
    def score(small):
        return boildown.evaluate(small, ten_patterns(), network=f"hf:{folder}", runs=1, baseline=False)["overall"][
            "mean"
        ]

    assert_learns(score, network=f"hf:{folder}", ipc=3)


def test_real_features_are_computed_once_and_the_file_holds_no_path(folder):
    data, reports = boildown.read(patterns([21, 21], (10, 12), seed=7)), []
    for name in "ab":
        with boildown.watch(reports.append):
            boildown.distill(data, f"{name}.safetensors", ipc=1, steps=2, network=f"hf:{folder}", check=False)
    assert sum(report.stage == "Backbone features" and report.fraction == 0 for report in reports) == 1
    content = Path("a.safetensors").read_bytes()
    assert content == Path("b.safetensors").read_bytes() and b"secret" not in content
    small = boildown.load("a.safetensors")
    with pytest.raises(boildown.InputError, match="hf:FOLDER"):
        small.fit()
    assert (small.fit(f"hf:{folder}")(next(data.test.chunks())).argmax(1) == data.test.labels).float().mean() > 0.8
    results = boildown.evaluate(small, data, network=[f"hf:{folder}", "mlp"], runs=1, baseline=False)["results"]
    assert [result["protocol"] for result in results] == ["probe", "quick"]


def test_pickled_weights_are_refused(toy, folder):
    Path("old").mkdir()
    for name in ("config.json", "preprocessor_config.json"):
        Path("old", name).write_bytes((folder / name).read_bytes())
    torch.save({}, "old/pytorch_model.bin")
    with pytest.raises(boildown.InputError, match="safetensors"):
        boildown.distill(toy, network="hf:old")

"""Fine-tuning a pretrained model on a set, and taking its weights away."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny_models
import torch
import transformers
from safetensors.torch import load_file
from samples import rng
from tiny_models import timm_resnet18, write_timm
from torch.nn import functional
from torch.testing import assert_close

import boildown
from boildown.api import assessing
from boildown.core import protocol
from boildown.evaluation import scoring
from boildown.networks import pretrained
from boildown.networks.pretrained import Pretrained
from boildown.ops.augment import augment

NAMES = ["=1+1", "größe", '"}, <b>']


def dinov2(path):
    """Its classifier sees more than the pooled features."""
    config = transformers.Dinov2Config(**tiny_models.VIT)
    return tiny_models.saved(path, lambda: transformers.Dinov2Model(config), "ViTImageProcessor", size=16)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return tiny_models.resnet(tmp_path_factory.mktemp("secret") / "resnet")


@pytest.fixture(scope="module")
def picks(toy):
    return boildown.distill(toy, ipc=3, method="random", check=False)


@pytest.fixture
def steps(monkeypatch):
    return lambda count: monkeypatch.setattr(protocol, "_TUNING", replace(protocol._TUNING, steps=count, warmup=0))


def test_tuning_is_scored_beside_random_images_and_herding(resnet, command, monkeypatch):
    """Classes differ in colour, which even an untrained model's features show."""
    asked, labels = [], torch.arange(120) % 3
    images = 0.8 * torch.rand(120, 8, 8, 3, generator=rng()) + 0.2 * torch.eye(3)[labels, None, None]
    np.savez("tinted.npz", images=(255 * images).byte(), labels=labels)
    monkeypatch.setattr(pretrained, "_hub_model", lambda name: asked.append(name) or Pretrained(str(resnet)))
    boildown.distill("tinted.npz", "set.safetensors", ipc=3, method="random", check=False)
    found = command("evaluate", "set.safetensors", "tinted.npz", "--protocol", "finetune", "--runs", 1, "--json")
    (result,) = found["results"]
    assert (result["protocol"], result["network"]) == ("finetune", "hf:microsoft/resnet-18")
    assert set(asked) == {"microsoft/resnet-18"} and found["overall"]["selector"]["name"] == "herding"
    assert min(result["mean"], result["random"]["mean"], result["selector"]["mean"]) > 0.8


def test_each_model_is_tuned_from_its_own_weights_and_only_once(toy, picks, tmp_path, steps, monkeypatch):
    trained, train = [], scoring.train_model
    monkeypatch.setattr(scoring, "train_model", lambda *given: trained.append(given) or train(*given))
    steps(2)
    for seed, trainings in ((0, 2), (0, 2), (1, 3)):
        networks = [f"hf:{tiny_models.vit(tmp_path / 'a')}", f"hf:{tiny_models.vit(tmp_path / 'b', seed)}"]
        boildown.evaluate(picks, toy, protocol="finetune", network=networks, runs=1, baseline=False)
        assert len(trained) == trainings


@pytest.mark.parametrize(("make", "rate"), [(tiny_models.resnet, 1e-4), (dinov2, 1e-5)])
def test_every_weight_is_trained_at_a_rate_that_suits_it(picks, tmp_path, steps, make, rate):
    """Adam's first step moves a weight by the rate. The body's comes second, as a head of zeros passes nothing on."""
    source, tuned = make(tmp_path), []
    for count in (1, 2):
        steps(count)
        tuned.append(picks.fit(f"hf:{source}", protocol="finetune").own_network().model)
    assert_close(next(tuned[0].classifier.parameters()).abs().median(), torch.tensor(1e-3), atol=2e-5, rtol=0)
    before, after = Pretrained(str(source)).model.state_dict(), tuned[1].base_model.state_dict()
    moved = [(after[key] - old).abs().max() for key, old in before.items() if key.endswith("weight")]
    assert rate / 10 < min(moved) <= max(moved) < rate


@pytest.mark.parametrize("make", [tiny_models.vit, tiny_models.resnet, dinov2])
def test_transformers_loads_the_tuned_model_and_gives_the_same_scores(tmp_path, make, steps):
    steps(10)
    source = make(tmp_path / "secret")
    size = 16 if make is not tiny_models.resnet else 36  # No resampling, in which Pillow would round.
    images = functional.interpolate(torch.rand(30, 3, 4, 4, generator=rng()), size).mul(255).round() / 255
    small = boildown.distill((images, torch.arange(30) % 3), ipc=2, method="random", check=False)
    ours = replace(small, classes=NAMES).fit(f"hf:{source}", protocol="finetune")
    ours.save_pretrained("tuned")
    theirs, about = transformers.AutoModelForImageClassification.from_pretrained("tuned", output_loading_info=True)
    pixels = transformers.AutoImageProcessor.from_pretrained("tuned")(
        list(map(small.picture, range(6))), return_tensors="pt"
    )
    assert not any(about.values()) and theirs.config.id2label == dict(enumerate(NAMES))
    assert theirs.config.label2id[NAMES[2]] == 2 and ours(small.images).std(0).min() > 1e-3
    assert_close(theirs(**pixels).logits, ours(small.images), atol=1e-5, rtol=1e-4)
    assert not any(b"secret" in file.read_bytes() for file in Path("tuned").iterdir())


def test_a_timm_model_is_written_under_timms_names(tmp_path, steps):
    steps(2)
    (weights, features), images = timm_resnet18(), torch.rand(20, 3, 40, 40, generator=rng())
    features(images[:1])  # That makes the weights.
    small = boildown.distill((images, torch.arange(20) % 3), ipc=1, method="random", check=False)
    ours = replace(small, classes=NAMES).fit(f"hf:{write_timm(tmp_path, 'resnet18', weights)}", protocol="finetune")
    ours.save_pretrained("tuned")
    tuned, config = load_file("tuned/model.safetensors"), json.loads(Path("tuned/config.json").read_text())
    assert tuned.keys() == weights.keys() | {"fc.bias"} and (config["num_classes"], config["label_names"]) == (3, NAMES)
    weights.update(tuned)
    wanted = functional.linear(features((images[..., 4:36, 4:36] - 0.5) / 0.25), tuned["fc.weight"], tuned["fc.bias"])
    assert_close(ours(images), wanted, atol=1e-4, rtol=1e-3)


def test_the_scale_of_the_pixels_does_not_matter(picks, resnet, steps):
    steps(3)
    wide = replace(picks, pixel_range=(-1.0, 1.0))
    wide.images = 2 * picks.images - 1
    first, second = (small.fit(f"hf:{resnet}", protocol="finetune")(small.images) for small in (picks, wide))
    assert_close(first, second, atol=1e-3, rtol=0)


def test_a_set_with_learned_labels_is_tuned_on_without_a_teacher_and_saved(whitened, resnet, steps):
    steps(3)
    ours, alone = (whitened.fit(f"hf:{resnet}", protocol="finetune", teacher=taught) for taught in (True, False))
    ours.save("model.pt2")
    assert_close(torch.export.load("model.pt2").module()(whitened.images), alone(whitened.images))


@pytest.mark.parametrize("flip", [False, True])
def test_tuning_mirrors_only_if_the_set_does(picks, flip):
    assert picks.protocol.changed(flip=flip).swapped_for("finetune", picks.sizes).recipe.flip == flip
    ramps = torch.linspace(0, 1, 64).expand(200, 1, 64, 64)
    rows = augment(ramps, "resized-crop", flip, rng())[:, 0, 0]
    spans = rows[:, -1] - rows[:, 0]
    assert 0.58 < spans.abs().min() < 0.62 and spans.abs().max() > 0.98 and rows.mean(1).std() > 0.03
    assert (spans < 0).float().mean() == pytest.approx(0.5 * flip, abs=0.1 * flip)


def test_no_draw_counts_twice_towards_the_spread(toy, picks, resnet, steps, monkeypatch):
    given, judge = [], assessing.judge_runs
    monkeypatch.setattr(
        assessing, "judge_runs", lambda *scores, **own: given.append(scores[2]) or judge(*scores, **own)
    )
    steps(2)
    boildown.evaluate(picks, toy, protocol="finetune", network=f"hf:{resnet}", runs=2)
    assert [score["runs"] for score in given[0]] == [4]


def test_soft_labels_reports_and_audits_work_under_tuning(toy, resnet, steps):
    steps(2)
    network = f"hf:{resnet}"
    small = boildown.distill(toy, ipc=1, method="random", network=network, soft_labels=True, check=False)
    (result,) = boildown.report(small, "page.html", data=toy, protocol="finetune", network=network)["results"]
    assert result["recipe"]["loss"] == "soft-ce" and result["hard_random"] and result["full"]
    assert "Protocol finetune" in Path("page.html").read_text()
    assert boildown.audit(small, toy, protocol="finetune", network=network)["protocol"] == "finetune"


@pytest.mark.parametrize(("named", "scored"), [(None, "pretrained"), ("finetune", "finetune")])
def test_compare_paints_for_a_pretrained_model_and_can_score_by_tuning_it(toy, resnet, steps, named, scored):
    steps(2)
    found = boildown.compare(toy, "out", network=f"hf:{resnet}", protocol=named, ipc=1, steps=1, runs=1)
    (row,), made = found["results"], boildown.load("out/paint-pixels-seed0.safetensors")
    alone = boildown.evaluate(made, toy, protocol=scored, network=f"hf:{resnet}", runs=1)["overall"]
    assert (found["protocol"], made.protocol.name, found["picks"][0]["method"]) == (scored, "pretrained", "herding")
    assert (row["per_class"], row["random"]) == (alone["per_class"], alone["random"])
    assert "secret" not in Path("out/table.json").read_text()


def test_what_cannot_be_tuned_or_written_is_refused(toy_file, picks, resnet, command, steps, tmp_path):
    steps(1)
    picks.save("set.safetensors")
    for maker in ("distill", "continual"):
        assert "--protocol pretrained" in command(maker, toy_file, "--protocol", "finetune", code=2)
    scoring = "evaluate", "set.safetensors", toy_file, "--protocol", "finetune", "--no-baseline", "--network"
    assert "hf:OWNER/MODEL" in command(*scoring, "cnn", code=2)
    config = transformers.ViTMAEConfig(**tiny_models.VIT)
    tiny_models.saved(tmp_path / "mae", lambda: transformers.ViTMAEModel(config), "ViTImageProcessor", size=16)
    refusal = command(*scoring, "hf:mae", code=2)
    assert "no classifier for mae" in refusal and "factory" not in refusal
    with pytest.raises(boildown.InputError, match="own protocol, plain, or by finetune"):
        picks.fit(protocol="dc")
    with pytest.raises(boildown.InputError, match="protocol='finetune'"):
        picks.fit(f"hf:{resnet}").save_pretrained("tuned")
    tuned = picks.fit(f"hf:{resnet}", protocol="finetune")
    for taken, problem in ((resnet, "not empty"), (toy_file, "is a file")):
        with pytest.raises(boildown.InputError, match=problem):
            tuned.save_pretrained(taken)

"""Sets for pretrained models."""

import signal
from pathlib import Path

import numpy as np
import pytest
import tiny_models
import torch
from learning import BAR, NOISE_BAR, ten_patterns
from PIL import Image
from samples import patterns, rng
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

import boildown
from boildown.api.protocols import default_ipc
from boildown.core.hardware import Hardware
from boildown.core.protocol import BACKBONES, WITNESSES
from boildown.engine.painting import blends, copies, maker
from boildown.engine.painting.aims import Aim
from boildown.networks import pretrained
from boildown.networks.pretrained import Pretrained
from boildown.ops.likeness import CROWD, copy_excess
from boildown.training import describing
from boildown.training.describing import Describer

NAMES = [*BACKBONES.split(","), WITNESSES[0]]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("secret")
    return [tiny_models.vit(root / "vit"), tiny_models.resnet(root / "resnet"), tiny_models.vit(root / "other", seed=1)]


@pytest.fixture
def hub(folders, monkeypatch):
    """Tiny models under the default names. Any other name is asked of the hub, which is offline."""
    held = {name.removeprefix("hf:"): str(folder) for name, folder in zip(NAMES, folders, strict=True)}
    monkeypatch.setattr(pretrained, "_hub_model", lambda name: Pretrained(held.get(name, f"{name}-absent")))
    return held


def write_photos(size=(150, 130), counts=(14, 14)):
    for i, (image, label) in enumerate(zip(*patterns(counts, (8, 8, 3)), strict=True)):
        Path("photos", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(image)).resize((size[0] - i % 5, size[1])).save(f"photos/{label}/{i}.png")
    return "photos"


def test_pictures_are_painted_from_noise_until_they_teach(folders, monkeypatch):
    network = f"hf:{folders[1]}"

    def score(steps):
        small = boildown.distill(ten_patterns(), ipc=1, steps=steps, network=network, init="noise", check=False)
        return boildown.evaluate(small, ten_patterns(), network=network, runs=1, baseline=False)["overall"]["mean"]

    learned, untouched, errors = score(120), score(0), Aim.errors
    monkeypatch.setattr(Aim, "errors", lambda *given: -errors(*given))
    assert learned > BAR and max(untouched, score(120)) < NOISE_BAR


@pytest.mark.parametrize(("photos", "pictures"), [(8, 3), (9, 9), (40, 5), (200, 1)])
def test_no_photo_has_more_than_its_share_of_a_blend(photos, pictures):
    features = [[torch.randn(photos, 6, generator=rng(c)) ** 3] for c in range(2)]
    for weights in blends.choose_blends(features, pictures, 0, fitted=True):
        assert weights.shape == (pictures, photos) and 0 < weights.min() <= weights.max() <= 1 / CROWD + 1e-6
        torch.testing.assert_close(weights.sum(1), torch.ones(pictures))


def test_fitted_blends_discount_a_direction_that_only_distracts():
    """The classes differ along both axes, but the second is mostly noise. Plain means lean on it."""
    signs = (-1, 1)
    features = [sign * 0.1 + torch.randn(200, 2, generator=rng(sign + 1)) * torch.tensor([0.05, 0.5]) for sign in signs]

    def accuracy(fitted):
        weights = blends.choose_blends([[own] for own in features], 1, 0, fitted)
        direction = (weights[1] @ features[1] - weights[0] @ features[0])[0]
        return torch.cat([sign * own @ direction > 0 for sign, own in zip(signs, features, strict=True)]).float().mean()

    assert accuracy(fitted=False) < 0.7 and accuracy(fitted=True) > 0.85


def test_photos_get_pretrained_pictures_by_default_and_a_verdict_from_another_model(hub, command):
    made = command("distill", write_photos(), "--steps", 2, "--json")
    small, check = boildown.load("photos-ipc1.safetensors"), made["check"]
    assert small.shape == (3, 224, 224) and small.learned is None and small.protocol.recipe.networks == NAMES[:2]
    assert torch.equal(small.images, (255 * small.images).round() / 255)
    assert (check["protocol"], check["selector"], check["networks"]) == ("pretrained", "herding", NAMES)
    assert check["selector_networks"] == NAMES and "resnet-50, which distilling did not use" in check["verdict"]
    assert [one["network"] for one in boildown.evaluate(small, "photos", runs=1)["results"]] == NAMES
    assert not small.run.needs_own_code


@pytest.mark.parametrize(
    ("size", "options"),
    [((128, 100), {}), ((150, 130), {"size": 32}), ((150, 130), {"network": "cnn", "protocol": "plain"})],
)
def test_small_pictures_and_a_named_protocol_stay_plain(hub, size, options):
    small = boildown.distill(write_photos(size), steps=1, check=False, **options)
    assert (small.protocol.name, small.shape) == ("plain", (3, 32, 32))


def test_missing_models_are_named_and_with_none_the_set_is_plain(hub, caplog):
    del hub[NAMES[0][3:]], hub[NAMES[2][3:]]
    small = boildown.distill(write_photos(), steps=1)
    assert small.summary["check"]["networks"] == [NAMES[1]] and "flatters" in caplog.text and "dinov2" in caplog.text
    hub.clear()
    small = boildown.distill("photos", steps=1, check=False)
    assert (small.protocol.name, small.shape) == ("plain", (3, 32, 32)) and "No pretrained model" in caplog.text
    with pytest.raises(boildown.InputError, match="Cannot load"):
        boildown.distill("photos", protocol="pretrained")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"form": "haba"}, "`ipc` alone"), ({"bytes": "90kB"}, "`ipc` alone"), ({"network": "conv"}, "hf:OWNER")],
)
def test_what_pictures_cannot_hold_is_refused(toy, hub, options, remedy):
    with pytest.raises(boildown.InputError, match=remedy):
        boildown.distill(toy, protocol="pretrained", **options)


@pytest.mark.parametrize(("counts", "ipc"), [([5000] * 10, 10), ([25, 40, 640], 4), ([3, 3], 1), ([2, 500, 500], 10)])
def test_the_default_set_is_far_smaller_than_its_source(counts, ipc):
    assert default_ipc(counts) == ipc


def test_selectors_compare_all_the_models_features(toy, folders):
    small = boildown.distill(toy, ipc=1, method="herding", network=f"hf:{folders[0]},hf:{folders[1]}", check=False)
    describers = [Describer(Pretrained(str(folder)), Hardware.detect("cpu"), (0.0, 1.0)) for folder in folders[:2]]
    for pick, rows in zip(small.indices, toy.train.members, strict=True):
        features = torch.cat([describer.features(toy.train.images(rows)) for describer in describers], 1)
        assert pick == rows[(features - features.mean(0)).norm(dim=1).argmin()]


def test_a_sample_is_described_once_however_large_the_data(folders, monkeypatch):
    described, computed = [], Describer._computed
    monkeypatch.setattr(describing, "_SAMPLE", 64)
    monkeypatch.setattr(Describer, "_computed", lambda *given: described.append(len(given[1])) or computed(*given))
    data, counts = boildown.read(patterns([200, 200], (10, 12), seed=7)), []
    for name in "ab":
        boildown.distill(data, f"{name}.safetensors", ipc=1, steps=2, network=f"hf:{folders[0]}", check=False)
        counts.append(sum(described))
    assert counts == [2 * 64 + 2] * 2  # At two scales, and the set itself.
    content = Path("a.safetensors").read_bytes()
    assert content == Path("b.safetensors").read_bytes() and b"secret" not in content


@pytest.mark.parametrize("counts", [[21, 21], [21] * 3])
def test_the_head_is_scikit_learns_logistic_regression(folders, counts):
    data, network = boildown.read(patterns(counts)), f"hf:{folders[0]}"
    small, test = boildown.distill(data, ipc=3, method="random", network=network, check=False), next(data.test.chunks())
    with pytest.raises(boildown.InputError, match="hf:FOLDER"):
        small.fit()
    ours, theirs = (functional.normalize(Pretrained(str(folders[0]))(images)) for images in (small.images, test))
    wanted = LogisticRegression(alpha=0.01).fit(ours, small.labels).predict_proba(theirs)
    assert np.abs(small.fit(network)(test).softmax(1).detach().numpy() - wanted).max() < 0.05
    results = boildown.evaluate(small, data, network=[network, "mlp"], runs=1, baseline=False)["results"]
    assert [result["protocol"] for result in results] == ["pretrained", "quick"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_one_picture_for_each_of_many_classes_draws_no_warning(hub):
    small = boildown.distill(patterns([2] * 25), ipc=1, method="random", protocol="pretrained", check=False)
    assert len(small.fit().classes) == 25


def test_an_interrupted_run_ends_in_the_same_file_without_studying_again(toy, folders, monkeypatch):
    def stop(report):
        if report.point and report.point[0] == 6:
            signal.raise_signal(signal.SIGINT)

    options = {"ipc": 3, "steps": 9, "network": f"hf:{folders[0]},hf:{folders[1]}", "check": False}
    whole = boildown.distill(toy, "whole.safetensors", **options)
    with pytest.raises(KeyboardInterrupt), boildown.watch(stop):
        boildown.distill(toy, "set.safetensors", **options)
    start = boildown.distill(toy, **options | {"steps": 0})
    monkeypatch.setattr(maker, "study", None)
    boildown.distill(toy, "set.safetensors", **options)
    assert Path("set.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()
    assert (whole.images - start.images).abs().mean((1, 2, 3)).min() > 0.01  # Both batches were painted.


@pytest.mark.parametrize("by", ["pixels", "features"])
def test_a_picture_that_copies_a_photo_is_disguised(folders, monkeypatch, by):
    images = torch.rand(60, 3, 16, 16, generator=rng())
    data, finish = boildown.read((images, torch.arange(60) % 2)), maker.PaintingRun.finish
    photo = data.train.images(data.train.members[0][:1])[0]

    def with_a_copy(painting):
        painting.stepper.pictures[0] = (255 * photo).round()
        return finish(painting)

    monkeypatch.setattr(maker.PaintingRun, "finish", with_a_copy)
    if by == "pixels":
        monkeypatch.setattr(copies, "near_one", lambda ours, _: torch.zeros(len(ours), dtype=torch.bool))
    else:
        monkeypatch.setattr("boildown.engine.copies.copy_excess", lambda images, _: -torch.ones(len(images)))
    small = boildown.distill(data, ipc=1, steps=0, network=f"hf:{folders[0]}", check=False)
    assert small.summary["near_copies_moved"] == 1
    assert torch.corrcoef(torch.stack([small.images[0].flatten(), photo.flatten()]))[0, 1] < 0.6


def test_a_picture_that_shares_only_its_layout_with_a_photo_keeps_its_detail():
    layouts = functional.interpolate(torch.rand(8, 3, 3, 3, generator=rng()), 56, mode="bilinear")
    photos, detail = (
        layouts + 0.05 * torch.randn(8, 3, 56, 56, generator=rng(1)),
        0.05 * torch.randn(3, 56, 56, generator=rng(2)),
    )
    pictures, near = torch.stack([layouts[0] + detail, photos[0], 0.5 + detail]), photos.expand(3, -1, -1, -1, -1)
    changed = copies.with_own_layout(pictures, near)
    assert (copy_excess(pictures, near) > 0).tolist() == [True, True, False]
    assert (copy_excess(changed, near) > 0).tolist() == [False, True, False] and torch.equal(changed[1:], pictures[1:])
    assert functional.cosine_similarity(changed[0].diff().flatten(), detail.diff().flatten(), dim=0) > 0.98


def test_new_classes_join_a_memory_even_one_at_a_time(hub):
    images, labels = patterns([20] * 3, (8, 8, 3))
    options = {"ipc": 1, "steps": 2, "check": False}
    first = boildown.distill((images[labels < 2], labels[labels < 2]), protocol="pretrained", growing=True, **options)
    grown = boildown.distill((images[labels == 2], labels[labels == 2]), memory=first, **options)
    assert len(grown) == 3 and torch.equal(grown.images[:2], first.images) and grown.images[2].std() > 0.05


def test_the_time_is_said_beforehand_and_a_dry_run_studies_nothing(toy, hub, caplog, monkeypatch):
    caplog.set_level("INFO", "boildown")
    boildown.distill(toy, protocol="pretrained", steps=1, check=False)
    assert "will take about" in caplog.text and "too short for pictures to form" in caplog.text
    monkeypatch.setattr(maker, "study", None)
    predicted = boildown.distill(toy, protocol="pretrained", ipc=2, steps=100, dry_run=True)
    assert predicted["examples"] == 6 and predicted["seconds"] > 100 * predicted["seconds_per_step"] > 0

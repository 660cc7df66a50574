"""The model that `fit` gives, and `predict`."""

import csv
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny_models
import torch
from PIL import Image
from samples import class_folders, encoded, patterns, rng, write
from torch import nn

import boildown
from boildown.core import tensorfile
from boildown.networks.catalogue import ARCHITECTURES
from boildown.training.trainer import Trainer


def briefly(small, steps=40):
    return replace(small, protocol=small.protocol.abridged(len(small)).shortened(steps, len(small)))


@pytest.fixture(scope="module")
def model(whitened):
    return briefly(whitened).fit()


def test_every_kind_of_image_gets_the_answer_that_the_readers_copy_gets(model):
    large = np.asarray(Image.fromarray(patterns([1, 1])[0][1]).resize((60, 40)))
    Image.fromarray(large).save("large.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(large).rotate(90, expand=True).save("sideways.png", exif=exif)
    read = boildown.read(([Image.fromarray(large)] * 2, [0, 1]), size=8).train[0][0]
    wanted = (model(read[None]) / model.temperature).softmax(1).detach().numpy()
    planes, opaque = torch.tensor(large).permute(2, 0, 1), np.dstack([large, np.full((40, 60), 255, np.uint8)])
    kinds = ["large.png", Path("sideways.png"), Image.fromarray(large), large, opaque, planes, planes / 255]
    kinds += [large.astype(np.float64), large.astype(np.int64), large.astype(np.uint16) * 257]
    for given in (*kinds, large[None], iter(kinds)):
        assert np.abs(model.predict_proba(given) - wanted).max() < 0.02
    assert model.predict(kinds) == [model.classes[wanted.argmax()]] * len(kinds) and model.predict([]) == []


def test_grey_sets_take_colour_flat_rows_and_batches():
    images, labels = patterns([20, 20], (8, 8))
    model = briefly(boildown.distill((images, labels), ipc=5, method="random", check=False)).fit()
    for given in (images, images.reshape(40, 64), images[..., None].repeat(3, 3), list(images)):
        assert model.predict(given) == list(map(str, labels))
    with pytest.raises(boildown.InputError, match="three grey images or one in colour"):
        model.predict(images[:3])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("missing.png", "missing.png"),
        (5, "int is not an image"),
        ([None], "not an image"),
        (np.full((8, 8), np.nan), "NaN"),
    ],
)
def test_what_is_no_image_is_refused(model, given, message):
    with pytest.raises(boildown.InputError, match=message):
        model.predict(given)


def test_calling_the_model_on_a_picture_points_to_predict(model):
    with pytest.raises(boildown.InputError, match="Use predict"):
        model(Image.new("RGB", (8, 8)))


@pytest.mark.parametrize("protocol", ["plain", "quick"])
def test_confidence_is_near_accuracy_whatever_the_loss(protocol):
    digits = boildown.read("digits")
    model = briefly(boildown.distill(digits, ipc=2, method="kmeans", protocol=protocol, check=False), 150).fit()
    probabilities = model.predict_proba(next(digits.test.chunks()))
    accuracy = (probabilities.argmax(1) == digits.test.labels.numpy()).mean()
    assert abs(probabilities.max(1).mean() - accuracy) < 0.15 and np.allclose(probabilities.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("network", ["vgg", "convnet", "conv-bn", "backbone"])
def test_a_saved_model_gives_the_same_scores_for_any_batch(whitened, network, tmp_path):
    assert network == "backbone" or network in ARCHITECTURES
    network = f"hf:{tiny_models.vit(tmp_path / 'tiny')}" if network == "backbone" else network
    model = briefly(whitened, 2).fit(network)
    model.save("model.pt2")
    loaded = torch.export.load("model.pt2").module()
    for count in (1, 37):
        images = torch.rand(count, 3, 8, 8, generator=rng())
        torch.testing.assert_close(loaded(images), model(images), atol=1e-4, rtol=1e-4)
    assert str(Path(boildown.__file__).parent).encode() not in Path("model.pt2").read_bytes()


def test_a_saved_model_loads_without_boildown(model):
    model.save("model.pt2")
    script = (
        "import json, sys, torch; sys.modules['boildown'] = None; about = {'about.json': ''};"
        "model = torch.export.load('model.pt2', extra_files=about).module();"
        "print(json.loads(about['about.json'])['classes'][model(torch.ones(1, 3, 8, 8)).argmax()])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == model.predict(torch.ones(3, 8, 8))


class Mine(nn.Module):
    def __init__(self, bias=True):
        super().__init__()
        self.last, self.first, self.norm = nn.Linear(144, 3, bias), nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

    def forward(self, x):
        return self.last(self.norm(self.first(x)).relu().flatten(1))


@pytest.mark.parametrize("bias", [True, False])
def test_trained_weights_load_into_the_users_own_class(small, toy, bias, model):
    trained, mine, images = briefly(small).fit(lambda: Mine(bias)), Mine(bias), next(toy.test.chunks())
    mine.load_state_dict(trained.own_network().state_dict())
    torch.testing.assert_close(mine.eval()(trained.prepare(images)), trained(images), atol=1e-4, rtol=1e-4)
    with pytest.raises(boildown.InputError, match="network of your own"):
        model.own_network()


class Untidy(Mine):
    def forward(self, x):
        return {"logits": self.last(self.norm(self.first(x)).relu().reshape(len(x), -1)).log_softmax(1)}


class Branching(Mine):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


@pytest.mark.parametrize(
    "factory",
    [Untidy, lambda: nn.Sequential(nn.Sequential(Mine())), lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten())],
    ids=["untidy", "nested", "headless"],
)
def test_a_model_with_a_network_of_ones_own_is_saved(small, factory):
    model, images = briefly(small, 2).fit(factory), torch.rand(5, 3, 8, 8, generator=rng())
    model.save("model.pt2")
    torch.testing.assert_close(torch.export.load("model.pt2").module()(images), model(images), atol=1e-4, rtol=1e-4)
    assert "len" not in globals()


def test_a_network_that_cannot_be_traced_is_refused_with_a_remedy(small):
    with pytest.raises(boildown.InputError, match=r"cannot trace.*state_dict"):
        briefly(small, 2).fit(Branching).save("model.pt2")


def test_predict_lists_a_folder_as_reading_does_and_names_the_rest(small, model, caplog):
    picture = encoded(patterns([1])[0][0])
    for file in ("new/a.png", "new/no_suffix", "elsewhere/b.png", "new/.cache/hidden.png", "new/__MACOSX/a.png"):
        write(file, picture if "else" not in file else encoded(patterns([1], seed=1)[0][0]))
    for file in ("empty.jpg", "phone.heic", "notes.txt"):
        write(f"new/{file}", b"")
    Path("new/linked").symlink_to("../elsewhere")
    Path("new/gone.png").symlink_to("nowhere")
    found = boildown.predict(briefly(small, 2), "new")["predictions"]
    assert [Path(row["file"]).as_posix() for row in found] == ["new/a.png", "new/linked/b.png", "new/no_suffix"]
    assert all(name in caplog.text for name in ("empty.jpg", "phone.heic", "notes.txt", "gone.png", "hidden or system"))
    with pytest.raises(boildown.InputError, match=r"is a folder.*boildown\.predict"):
        model.predict("new")


def test_predict_names_a_file_whose_further_pages_it_does_not_read(small, caplog):
    first, second = map(Image.fromarray, patterns([1, 1])[0])
    first.save("pages.tif", save_all=True, append_images=[second])
    boildown.predict(briefly(small, 2), "pages.tif")
    assert "pages.tif has further pages" in caplog.text


@pytest.mark.parametrize("fault", ["no folder", "full"])
def test_predict_answers_when_its_cache_cannot_be_written(small, monkeypatch, caplog, fault):
    def full_disk(*_):
        raise OSError("No space left on device")

    write("new.png", encoded(patterns([1])[0][0]))
    monkeypatch.setenv("BOILDOWN_CACHE", "new.png" if fault == "no folder" else "cache")
    monkeypatch.setattr(tensorfile, "write", full_disk)
    assert len(boildown.predict(briefly(small, 2), "new.png")["predictions"]) == 1 and "not be kept" in caplog.text


def test_the_command_prints_answers_or_writes_them_as_text(command):
    class_folders("data", ["=1+1", "cat"], each=10)
    Path("data/cat/notes.txt").write_text("not a picture")
    briefly(boildown.distill("data", ipc=4, method="random", check=False)).save("set.safetensors")
    assert "019.png: cat (" in command("predict", "set.safetensors", "data/cat/019.png")
    found = command("predict", "set.safetensors", "data", "-o", "answers.csv", "--json")["predictions"]
    assert [row["class"] for row in found] == ["=1+1"] * 10 + ["cat"] * 10
    rows = list(csv.DictReader(Path("answers.csv").read_text("utf-8-sig").splitlines()))
    assert rows[0]["class"] == "'=1+1" and float(rows[0]["probability"]) == round(found[0]["probability"], 4)
    assert "no file or folder" in command("predict", "set.safetensors", "nothing.png", code=2)
    assert "already exists" in command("predict", "set.safetensors", "data", "-o", "answers.csv", code=2)


@pytest.mark.parametrize(("kind", "network"), [("small", None), ("whitened", None), ("whitened", "vgg")])
def test_predict_trains_again_only_when_something_has_changed(request, monkeypatch, tmp_path, kind, network):
    def answer(**options):
        updates.clear()
        return boildown.predict(small, "new.png", network=network, **options)["predictions"], bool(updates)

    small, updates, update = briefly(request.getfixturevalue(kind), 5), [], Trainer.update
    monkeypatch.setenv("BOILDOWN_CACHE", str(tmp_path))
    monkeypatch.setattr(Trainer, "update", lambda *arguments: updates.append(update(*arguments)))
    Image.fromarray(patterns([1, 1])[0][1]).save("new.png")
    first, trained = answer()
    assert trained and answer() == (first, False)
    next((tmp_path / "models").glob("*.safetensors")).write_bytes(b"damaged")
    assert answer() == (first, True) and answer(seed=1)[1]
    small.images = small.images.flip(2)
    assert answer()[1]

"""Sets of each format version, made from `DATA`. Beside them, values.npz has what their writer read back.

Commit 57c0c1b made those in format1/, and the commits that added format2/ and format3/ made those.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from samples import encoded, patterns, write
from torch.testing import assert_close

import boildown
from boildown.core import tensorfile
from boildown.evaluation.pairing import data_for

FOLDER = Path(__file__).with_name("format1")
DATA = patterns([20, 20], (6, 6, 3))
# Each file's form, and its protocol's name, network, width, loss and whitening.
FILES = {
    "quick": ("tiles", "quick", "conv", 32, "mse", "zca"),
    "haba": ("haba", "quick", "conv", 32, "mse", "zca"),
    "basis": ("basis", "quick", "conv", 32, "mse", "zca"),
    "frepo": ("pixels", "frepo", "conv", 128, "mse", "zca"),
    "rfad": ("pixels", "rfad", "conv-rfad", 1024, "mse", "zca"),
    "dc": ("pixels", "dc", "convnet", 128, "ce", "none"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_set_of_format_1_keeps_its_values_and_protocol_when_opened_and_saved_again(name):
    opened = boildown.load(FOLDER / f"{name}.safetensors")
    opened.save("again.safetensors")
    for small in (opened, boildown.load("again.safetensors")):
        with np.load(FOLDER / "values.npz") as values:
            for part in ("images", "labels", "targets"):
                assert_close(getattr(small, part), torch.from_numpy(values[f"{name}_{part}"]))
        protocol, recipe = small.protocol, small.protocol.recipe
        assert (small.form, protocol.name, recipe.network, recipe.width, recipe.loss, protocol.whitening) == FILES[name]
        assert not protocol.eight_bit and protocol.hard_labels == (name == "dc")
        assert small.run.protocol == protocol.name and "recipe" not in [*small.run.settings, *small.run.changed]


def test_a_set_of_format_1_is_scored_under_its_own_protocol(hurried):
    (result,) = boildown.evaluate(FOLDER / "quick.safetensors", DATA, runs=1, baseline=False)["results"]
    assert result["protocol"] == "quick" and result["mean"] > 0.8


@pytest.mark.parametrize("name", ["plain", "bytes", "plain-bytes", "tiles", "haba", "basis", "merged"])
def test_a_set_of_format_2_keeps_its_values_to_the_bit(name):
    folder = FOLDER.with_name("format2")
    boildown.load(folder / f"{name}.safetensors").save("again.safetensors")
    for path in (folder / f"{name}.safetensors", "again.safetensors"):
        with np.load(folder / "values.npz") as values:
            for part in ("images", "labels", "targets"):
                assert torch.equal(getattr(boildown.load(path), part), torch.from_numpy(values[f"{name}_{part}"]))


@pytest.mark.parametrize("name", ["plain", "picked", "soft", "normalised"])
def test_a_set_of_format_3_keeps_its_values_and_what_it_knows_of_its_source(name):
    folder = FOLDER.with_name("format3")
    boildown.load(folder / f"{name}.safetensors").save("again.safetensors")
    for small in map(boildown.load, (folder / f"{name}.safetensors", "again.safetensors")):
        with np.load(folder / "values.npz") as values:
            for part in ("images", "labels", "targets"):
                assert torch.equal(getattr(small, part), torch.from_numpy(values[f"{name}_{part}"]))
        assert (small.real, small.soft_labels is not None) == (name == "picked", name == "soft")
        assert small.origin.fit == "whole" and small.origin.scale.ordinary == (name != "normalised")


def as_format_2(small):
    small.save(path := Path("old.safetensors"))
    content = tensorfile.read(path, "set", 3)
    del content["real"], content["protocol"]["recipe"]["steps_grow"]
    content["origin"] = {name: content["origin"][name] for name in ("fingerprints", "thresholds")}
    tensorfile.write(path, "set", 2, content, packed=True)
    return boildown.load(path)


def test_an_upgrade_finds_real_images_and_follows_the_ruler(small, toy, whitened):
    picked = boildown.distill(toy, method="kcenter", ipc=1, check=False)
    made, chosen, both, quick = map(as_format_2, (small, picked, boildown.merge(small, picked), whitened))
    assert (made.real, chosen.real, both.real, boildown.merge(made, chosen).real) == (False, True, True, True)
    assert made.protocol.recipe.steps_grow and not quick.protocol.recipe.steps_grow


def test_an_older_set_meets_pictures_that_are_cut_as_its_own_were():
    images, labels = patterns([20, 20], (8, 24, 3))
    for i, (image, label) in enumerate(zip(images, labels, strict=True)):
        write(f"wide/{label}/{i:02}.png", encoded(image))
    centres, options = boildown.read((images[:, :, 8:16], labels)), {"method": "random", "ipc": 2, "check": False}
    as_format_2(boildown.distill(centres, **options)).save("again.safetensors")
    old, new = boildown.load("again.safetensors"), boildown.distill("wide", size=8, **options)
    assert data_for(old, "wide").test.fingerprint == centres.test.fingerprint
    assert data_for(new, "wide").test.fingerprint == boildown.read("wide", size=8).test.fingerprint
    for small, cut in ((old, True), (new, False)):
        small.protocol = small.protocol.shortened(2, len(small))
        wide, centre = small.fit().predict_proba([images[0], images[0, :, 8:16]])
        assert np.allclose(wide, centre) == cut
    for small, data in ((old, boildown.read("wide", size=8)), (boildown.merge(old, new), "wide")):
        with pytest.raises(boildown.InputError, match="cut from the centre"):
            data_for(small, data)


@pytest.mark.parametrize("change", [lambda x: x * np.uint16(16), lambda x: x / np.float32(60) - 2])
def test_an_older_set_that_is_not_of_ordinary_pictures_refuses_them(change):
    old = as_format_2(boildown.distill((change(DATA[0]), DATA[1]), method="random", ipc=2, check=False))
    old.protocol = old.protocol.shortened(20, len(old))
    model = old.fit()
    assert model.predict(change(DATA[0])) == list(map(str, DATA[1]))
    with pytest.raises(boildown.InputError, match="not the set's scale"):
        model.predict(DATA[0])

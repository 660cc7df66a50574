"""Sets of each format version, made from `DATA`. Beside them, values.npz has what their writer read back.

Commit 57c0c1b made those in format1/, and the commit that added format2/ made those.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from samples import patterns
from torch.testing import assert_close

import boildown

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

"""A set has one scale. Later images are brought to it, or refused."""

import numpy as np
import pytest
import torch
from PIL import Image
from samples import patterns

import boildown
from boildown.evaluation.pairing import data_for
from boildown.sets.merging import on_scale_of

BYTES, LABELS = patterns([20, 20])
BYTES[:, 0, 0], BYTES[:, 0, 1] = 0, 255
UNIT = BYTES / np.float32(255)
KINDS = {
    "bytes": BYTES,
    "unit": UNIT,
    "levels": UNIT * 255,
    "16-bit": BYTES * np.uint16(257),
    "12-bit": BYTES * np.uint16(16) + np.arange(40, dtype=np.uint16)[:, None, None, None] % 16,
    "normalised": (UNIT - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225]),
    "centred": 2 * UNIT - 1,
    "blurred": 4 * (UNIT + np.random.default_rng(0).random(UNIT.shape, np.float32) / 255) - 2,
}
ORDINARY = ["bytes", "unit", "levels", "16-bit"]
SAME = [(one, other) for one in ORDINARY for other in ORDINARY] + [(kind, kind) for kind in list(KINDS)[4:]]
OTHER = [
    *(("bytes", kind) for kind in ("12-bit", "normalised", "centred")),
    *(("12-bit", kind) for kind in ("bytes", "unit", "16-bit", "normalised")),
    *(("blurred", kind) for kind in ("bytes", "unit", "levels", "12-bit")),
]


def made_from(kind, rows=slice(None)):
    boildown.distill((KINDS[kind][rows], LABELS[rows]), "s.safetensors", method="random", check=False, overwrite=True)
    return boildown.load("s.safetensors")


def wanted(kind):
    """What reading gives, with the rows in order."""
    return next(boildown.read((KINDS[kind], LABELS), test=(KINDS[kind], LABELS)).train.chunks())


@pytest.mark.parametrize(
    ("source", "later"), [*SAME, *((one, other) for one in ("normalised", "centred") for other in ("bytes", "unit"))]
)
def test_a_later_image_gets_the_values_that_it_would_have_had_in_the_source(source, later):
    read, values = made_from(source).reading.read, wanted(source)
    torch.testing.assert_close(torch.stack([read(image) for image in KINDS[later]]), values, atol=1e-5, rtol=0)
    torch.testing.assert_close(read(values[0]), values[0])


@pytest.mark.parametrize(("source", "later"), OTHER)
def test_what_cannot_be_brought_to_the_scale_is_refused_everywhere(source, later):
    small = made_from(source)
    with pytest.raises(boildown.InputError, match="not the set's scale"):
        small.reading.read(KINDS[later][0])
    with pytest.raises(boildown.InputError, match="not the set's scale"):
        data_for(small, (KINDS[later][::2], LABELS[::2]), test=(KINDS[later][1::2, ::-1], LABELS[1::2]))
    with pytest.raises(boildown.InputError, match="one scale"):
        boildown.merge(small, made_from(later))


@pytest.mark.parametrize(("source", "later"), SAME)
def test_data_and_sets_that_mean_the_same_are_taken(source, later):
    small, rows = made_from(source, slice(0, None, 2)), slice(1, None, 2)
    data = on_scale_of(small, boildown.read((KINDS[later][rows], LABELS[rows]), test=(KINDS[later], LABELS)))
    torch.testing.assert_close(next(data.test.chunks()), wanted(source))
    assert len(boildown.merge(small, made_from(later, rows))) == 2 * len(small)


@pytest.mark.parametrize("later", ["bytes", "centred"])
def test_a_normalised_set_is_not_scored_or_merged_on_another_normalisation(later):
    with pytest.raises(boildown.InputError, match="not the set's scale"):
        on_scale_of(made_from("normalised"), boildown.read((KINDS[later], LABELS)))
    with pytest.raises(boildown.InputError, match="one scale"):
        boildown.merge(made_from("normalised"), made_from(later))


def test_a_dark_image_or_a_hot_pixel_does_not_change_how_an_image_is_read():
    dark = np.minimum(KINDS["levels"][0], 6)
    assert float(made_from("levels").reading.read(dark).max()) == pytest.approx(6 / 255)
    hot, read = KINDS["12-bit"][0].copy(), made_from("12-bit").reading.read
    hot[3, 3] = 65535
    assert torch.equal(read(hot)[:, 4:], wanted("12-bit")[0, :, 4:]) and read(hot).max() < 0.1


def test_a_set_of_dim_pictures_takes_a_bright_one():
    small = boildown.distill((UNIT / 4, LABELS), method="random", check=False)
    torch.testing.assert_close(small.reading.read(BYTES[0]), wanted("bytes")[0])


def test_a_model_from_normalised_tensors_answers_for_files():
    small = made_from("normalised")
    small.protocol = small.protocol.shortened(10, len(small))
    Image.fromarray(BYTES[-1]).save("new.png")
    model = small.fit()
    assert np.allclose(model.predict_proba("new.png"), model.predict_proba(KINDS["normalised"][-1]), atol=1e-3)
    assert boildown.predict(small, "new.png")["predictions"][0]["class"] == "1"

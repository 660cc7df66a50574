import numpy as np
import pytest
import torch
from samples import encoded, patterns, write
from trees import refusal

import boildown
from boildown.api.planning import Request

BYTES, LABELS = patterns([20, 20], (8, 8))
BYTES[:, 0, :2] = 0, 255
UNIT = BYTES.astype(np.float32) / 255


def shown(data, split):
    """A split's pixels, with the data's range mapped to [0, 1]."""
    low, high = data.corpus.pixel_range
    return (torch.cat(list(split.chunks()))[:, 0].numpy() - low) / (high - low)


def whole(images):
    return boildown.read({"train": (images, LABELS), "test": (images[::4, ::-1], LABELS[::4])})


@pytest.mark.parametrize(
    "images",
    [
        BYTES.astype(np.uint16) * 16,
        BYTES.astype(np.uint16),
        BYTES.astype(np.uint16) * 4 + 32768,
        BYTES.astype(np.int16) * 8 - 1024,
        UNIT * 4095,
        UNIT * 16,
        UNIT / 1000,
        UNIT / 100 - 0.005,
        UNIT * 1e6,
    ],
    ids=range(9),
)
def test_the_range_is_that_of_the_content(images):
    data = whole(images)
    assert np.abs(shown(data, data.train) - UNIT).max() < 1e-3
    assert np.abs(shown(data, data.test) - UNIT[::4, ::-1]).max() < 1e-3


@pytest.mark.parametrize("images", [BYTES, BYTES // 3, UNIT * 0.9, UNIT * 255, BYTES.astype(np.uint16) * 200])
def test_ordinary_pixels_keep_the_unit_range(images):
    assert whole(images).corpus.pixel_range == (0, 1)


@pytest.mark.parametrize(
    ("images", "stray"),
    [(UNIT, 9), (UNIT, 255), (UNIT, -9999), (UNIT * 255, 300), (UNIT * 255, 1e9), (BYTES * np.uint16(16), 65535)],
    ids=range(6),
)
def test_one_stray_value_does_not_set_the_scale(images, stray):
    spoilt = images.copy()
    spoilt[7, 3, 3] = stray
    clean, data = whole(images), whole(spoilt)
    assert torch.equal(data.train[0][0], clean.train[0][0]) and data.train[7][0].abs().max() < 1.2
    assert data.corpus.pixel_range == pytest.approx(clean.corpus.pixel_range, rel=0.2)


def test_an_image_on_another_scale_is_named():
    for count in (1, 20):
        mixed = np.r_[UNIT[:-count], BYTES[-count:]]
        assert f"Image {40 - count} of the train split reaches 255" in refusal((mixed, LABELS))
    assert "one bit depth" in refusal(([*BYTES[:20], *BYTES[20:] * np.uint16(16)], LABELS))


FORMS = [BYTES, UNIT, UNIT * 255, BYTES * np.uint16(257)]


@pytest.mark.parametrize("train", range(4))
@pytest.mark.parametrize("test", range(4))
def test_splits_in_different_units_mean_the_same(train, test):
    splits = {"train": (FORMS[train][::2], LABELS[::2]), "test": (FORMS[test][1::2], LABELS[1::2])}
    for data in (boildown.read(splits), boildown.read(splits["train"], test=splits["test"])):
        assert np.abs(shown(data, data.test) - UNIT[1::2]).max() < 1e-5


@pytest.mark.parametrize(("train", "test"), [(4 * UNIT - 2, UNIT), (BYTES * np.uint16(16), BYTES * np.uint16(257))])
def test_splits_that_were_prepared_differently_are_refused(train, test):
    splits = {"train": (train[::2], LABELS[::2]), "test": (test[1::2], LABELS[1::2])}
    assert "Prepare both in the same way" in refusal(splits)
    assert "Prepare both in the same way" in refusal(splits["train"], test=splits["test"])


def test_white_on_transparency_does_not_turn_blank():
    alpha = np.where(BYTES[0] > 128, 255, 0).astype(np.uint8)
    for name, ink in (("black", 0), ("white", 255)):
        write(f"d/{name}/0.png", encoded(np.dstack([np.full((8, 8, 3), ink, np.uint8), alpha])))
    black, white = (255 * image[0].numpy() for image, _ in boildown.read("d").train)
    assert np.array_equal(black, 255 - alpha) and np.array_equal(white, alpha)


@pytest.mark.parametrize(("steps", "kept"), [(0, False), (5, True)])
def test_whitened_images_are_kept_once_a_run_would_draw_more_than_there_are(toy, steps, kept):
    plan = Request.of(2, "frepo", {"steps": steps, "precision": "float32"}, protocol="quick", device="cpu").plan(toy)
    real, rows = plan.maker.start(plan, toy, None).stepper.real, torch.tensor([5, 0, 5, 17])
    wanted = real.preparation(toy.train.images(rows))
    real.preparation.space.forward = torch.zeros_like
    assert torch.allclose(real.take(rows).x, wanted, atol=1e-5) == kept

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import patterns, rng
from torch.nn import functional
from torch.testing import assert_close

import boildown
from boildown.api.planning import Request
from boildown.forms import FORMS
from boildown.forms.adversary import contrastive_loss
from boildown.methods.frepo import FRePo
from boildown.ops.resampling import band_limited, bilinear
from boildown.sets.storage import Piece


def test_bilinear_equals_torch():
    images = torch.rand(2, 3, 4, 5, generator=rng())
    assert_close(bilinear(images, (9, 10)), functional.interpolate(images, (9, 10), mode="bilinear"))


def test_band_limited_resizing_keeps_brightness_and_can_be_undone():
    images = torch.rand(2, 3, 4, 5, generator=rng())
    grown = band_limited(images, (9, 10))
    assert_close(grown.mean((2, 3)), images.mean((2, 3)))
    assert_close(band_limited(grown, (4, 5)), images)


@pytest.mark.parametrize("form", [form for form in FORMS if form != "pixels"])
@pytest.mark.parametrize("shape", [(16, 16), (11, 18, 3)])
@pytest.mark.parametrize("ipc", [1, 4])
def test_the_budget_covers_every_value_that_decoding_needs(form, shape, ipc):
    options = {"form": form, "ipc": ipc, "steps": 3, "protocol": "quick", "check": False}
    made = boildown.distill(patterns([30] * 5, shape), "set.safetensors", **options)
    loaded = boildown.load("set.safetensors")
    codes, label_rows = loaded.codes, len(loaded.learned)
    budget, found = ipc * 5 * math.prod(shape), boildown.inspect("set.safetensors")
    assert 0.7 * budget < sum(code.numel() for code in codes.values()) == found["stored_values"] <= budget
    assert label_rows <= ipc * 5 < found["examples"] == len(made.targets)
    assert found["bytes"] == Path("set.safetensors").stat().st_size
    assert_close(FORMS[form].decode(codes, made.shape), made.images)
    assert torch.equal(loaded.images, made.images)


@pytest.mark.parametrize("form", [form for form in FORMS if form != "pixels"])
def test_a_form_starts_near_its_starting_images(form, toy):
    small = boildown.distill(toy, form=form, ipc=2, steps=0, check=False)
    means = torch.stack([toy.train.images(rows).mean(0) for rows in toy.train.members])
    assert torch.equal(torch.cdist(small.images.flatten(1), means.flatten(1)).argmin(1), small.labels)


def test_the_published_haba_costs_1_point_9_images_per_class():
    data = boildown.read(patterns([5] * 10, (32, 32, 3)))
    options = {"form": "haba", "preset": "paper", "method": "dm", "steps": 0, "check": False}
    with pytest.raises(boildown.InputError, match="smallest budget that fits is ipc=2"):
        boildown.distill(data, ipc=1, **options)
    small = boildown.distill(data, ipc=2, **options)
    assert (len(small), small.stored_values) == (50, 10 * 3072 + 5 * 5568 + 2)


def test_contrastive_loss_equals_a_loop():
    features, labels = torch.randn(6, 4, generator=rng()), [0, 0, 0, 1, 1, 0]
    unit, terms = functional.normalize(features).double().numpy(), []
    for i in range(6):
        shares = {j: np.exp(unit[i] @ unit[j] / 0.07) for j in range(6) if j != i}
        terms.append(np.mean([-np.log(shares[j] / sum(shares.values())) for j in shares if labels[j] == labels[i]]))
    assert float(contrastive_loss(features, torch.tensor(labels))) == pytest.approx(np.mean(terms), rel=1e-5)


def test_the_adversary_changes_the_set(toy):
    with_it, without = (
        boildown.distill(toy, form="haba", ipc=2, steps=10, set={"adversary_width": width, "bits": 32}, check=False)
        for width in (4, 0)
    )
    assert (with_it.codes["bases"] - without.codes["bases"]).abs().max() > 1e-5


def test_a_step_samples_what_it_cannot_afford(toy):
    seen = []

    class Watching(FRePo):
        def loss(self, synthetic, real, rng):
            seen.append(synthetic.label.tolist())
            return super().loss(synthetic, real, rng)

    small = boildown.distill(toy, method=Watching, form="tiles", ipc=3, steps=2, set={"max_examples": 7}, check=False)
    assert seen == [[0, 0, 1, 1, 2, 2]] * 2 and len(small) == 36


@pytest.mark.parametrize("form", ["tiles", "haba", "basis"])
def test_a_compact_form_ends_its_run_on_the_rounded_values_that_it_stores(toy, form):
    plan = Request.of(2, "frepo", {"width": 4}, form=form, protocol="quick", device="cpu").plan(toy)
    distiller = plan.maker.start(plan, toy, None).stepper
    rounded = distiller.codes

    def stored():
        return Piece(form, rounded.coded()).images(toy.shape)

    def exact():
        return rounded.form.decode(rounded.form.codes(), toy.shape)

    distiller.step(0.5)
    torch.testing.assert_close(stored(), exact(), atol=1e-4, rtol=0)
    distiller.step(0.7)
    assert not torch.allclose(stored(), exact(), atol=1e-2)
    torch.testing.assert_close(distiller.synthetic().x, rounded.whiten(stored()), atol=1e-3, rtol=0)

"""Tests that notice when distilling stops working."""

import pytest
from learning import assert_learns, from_noise

import boildown
from boildown.api.assessing import Assessment
from boildown.core.protocol import PROTOCOLS
from boildown.forms import FORMS
from boildown.methods import METHODS


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns(method):
    assert_learns(method=method)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "frepo"])
def test_every_method_learns_for_plain(method):
    assert_learns(method=method, protocol="plain")


@pytest.mark.parametrize("form", [name for name in FORMS if name != "pixels"])
def test_every_form_learns(form):
    assert_learns(form=form)


# These two have files of their own.
@pytest.mark.parametrize("protocol", [name for name in PROTOCOLS if name not in ("pretrained", "finetune")])
def test_every_protocol_gets_a_set_that_trains_its_networks(protocol):
    assert from_noise(protocol=protocol, steps=0).protocol.name == protocol
    assert_learns(protocol=protocol)


def test_default_settings_beat_their_own_start_and_real_images(monkeypatch):
    monkeypatch.setattr(Assessment, "_more_could_settle", lambda *_: False)  # The verdict is not looked at.
    digits = boildown.read("digits")
    start, small = (boildown.distill(digits, ipc=1, steps=steps, check=False) for steps in (0, 300))
    before = boildown.evaluate(start, digits, network="cnn", runs=1, baseline=False)["overall"]
    after = boildown.evaluate(small, digits, network="cnn", runs=1)["overall"]
    assert after["mean"] > max(before["mean"], after["selector"]["mean"], after["random"]["mean"]) + 0.05

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import patterns, rng
from sklearn.metrics import roc_auc_score, roc_curve

import boildown
from boildown.apps.attacks import attack_outputs
from boildown.apps.lira import likelihood_ratios
from boildown.apps.lookalikes import Lookalikes, near_copies
from boildown.core.protocol import Protocol
from boildown.forms import FORMS
from boildown.ops.roc import roc_summary, wilson


@pytest.fixture(scope="module")
def data():
    return boildown.read(patterns([60] * 3, (12, 12)), test=patterns([60] * 3, (12, 12), seed=1))


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(Protocol, "abridged", lambda self, examples: self.shortened(100, examples))


@given(st.integers(0, 1000), st.integers(1, 300), st.integers(1, 300))
def test_auc_and_rates_match_scikit_learn_despite_ties(seed, left, right):
    random = np.random.default_rng(seed)
    members, others = random.integers(2, 40, left), random.integers(0, 36, right)
    truth, scores = np.arange(left + right) < left, np.concatenate([members, others])
    false, true, _ = roc_curve(truth, scores, drop_intermediate=False)
    found = roc_summary(members, others)
    assert found["auc"] == pytest.approx(roc_auc_score(truth, scores))
    assert found["tpr_at_1pct_fpr"] == pytest.approx(true[false <= 0.01].max()) and found["tpr_at_0.1pct_fpr"] is None


def test_intervals_cover_the_truth_and_chance_raises_no_alarm():
    random = np.random.default_rng(0)
    found = [roc_summary(random.normal(size=200), random.normal(size=300)) for _ in range(400)]
    assert 0.92 < np.mean([low < 0.5 < high for low, high in (one["auc_interval"] for one in found)]) < 0.98
    assert sum(one["beats_chance"] for one in found) <= 1
    assert wilson(5, 10) == pytest.approx([0.2366, 0.7634], abs=1e-4)


def test_a_few_exposed_members_are_caught_though_the_auc_hardly_moves():
    members, others = np.random.default_rng(0).random((2, 2000))
    members[:30] = 2
    found = roc_summary(members, others)
    assert found["beats_chance"] and found["auc"] < 0.52 and found["tpr_at_0.1pct_fpr"] >= 0.015


def test_attackers_are_never_scored_on_what_they_were_fitted_on():
    random, member = np.random.default_rng(0), np.arange(400) < 200
    outputs, losses = random.normal(size=(400, 30)), random.random(400)
    noise, signal = (attack_outputs(outputs + 3 * k * member[:, None], losses - k * member, member, 0) for k in (0, 1))
    assert list(noise) == ["threshold", "logistic", "mlp", "forest", "neighbours"]
    assert max(a["auc"] for a in noise.values()) < 0.6 and min(a["auc"] for a in signal.values()) > 0.99


def test_lira_calibrates_each_example_and_finds_nothing_in_noise():
    random = np.random.default_rng(0)
    inside = np.repeat(random.random((4, 3000)) < 0.5, 2, axis=0) ^ (np.arange(8) % 2 == 1)[:, None]
    plain = 20 * random.normal(size=3000) + random.normal(size=inside.shape)
    blind, sharp = (
        roc_auc_score(inside.ravel(), likelihood_ratios(s, inside).ravel()) for s in (plain, plain + 3 * inside)
    )
    assert (
        abs(blind - 0.5) < 0.02 and sharp > 0.93 and roc_auc_score(inside.ravel(), (plain + 3 * inside).ravel()) < 0.56
    )


def test_near_copies_are_calibrated_on_innocent_images():
    innocent = 0.2 + 0.8 * torch.rand(5000, generator=rng(0))
    alike = 0.2 + 0.8 * torch.rand(500, generator=rng(1))
    assert not near_copies(alike, innocent).any()
    assert near_copies(torch.cat([alike, torch.zeros(1)]), innocent).nonzero().tolist() == [[500]]
    assert near_copies(torch.cat([alike, torch.full((50,), 0.19)]), innocent)[500:].all()


@pytest.mark.parametrize("disguise", ["mirror", "contrast", "noise", "tiles"])
def test_disguised_copies_are_found(data, disguise):
    form = "tiles" if disguise == "tiles" else "pixels"
    small = boildown.distill(data, ipc=3, init="random", form=form, steps=0, check=False)
    images = {
        "mirror": small.images.flip(3),
        "contrast": 0.4 * small.images + 0.1,
        "noise": small.images + 0.01 * torch.randn(small.images.shape, generator=rng()),
    }.get(disguise, small.images)
    search = Lookalikes(data.train, lambda real: FORMS[form].as_stored(small.codes, real))
    assert near_copies(search.nearest(images, small.labels)[0], search.innocent_ratios(data.test)).all()


def test_a_subset_is_caught_with_its_starting_points_and_reaches_the_report(data, brief):
    small = boildown.distill(data, ipc=10, method="random", check=False)
    result = boildown.audit(small, data, "audit.html", lira=6)
    assert result["near_copies"] == 30 and result["verdict"].startswith("Found: 30 of the 30")
    assert result["starting_points"]["attacks"]["nearest_image"]["auc"] == 1
    assert result["starting_points"]["attacks"]["lira"]["auc"] > result["attacks"]["lira"]["auc"]
    assert result["controls"]["subset"]["caught"] and not result["controls"]["unrelated"]["caught"]
    assert Path("audit.html").read_text().count('alt="nearest member"') == 30
    boildown.report(small, "report.html")
    page = Path("report.html").read_text()
    assert "Found: 30 of the 30" in page and "nearest member" not in page


def test_the_command_finds_no_copy_in_a_default_set_and_never_calls_it_private(command, toy_file, small, brief):
    small.save("set.safetensors")
    printed = command("audit", "set.safetensors", toy_file)
    assert "No near-copy was found" in printed and "private" not in printed.lower() and "nearest image" in printed


def test_training_on_members_is_caught_when_there_is_something_to_memorise():
    random = np.random.default_rng(0)
    train, test = ((random.integers(0, 256, (120, 8, 8), np.uint8), np.arange(120) % 2) for _ in range(2))
    data = boildown.read(train, test=test)
    result = boildown.audit(boildown.distill(data, ipc=1, steps=0, init="noise", check=False), data)
    assert result["controls"]["full_data"]["attacks"]["threshold"]["auc"] > 0.95
    assert [found["caught"] for found in result["controls"].values()] == [True, True, False]
    assert result["near_copies"] == 0 and result["starting_points"] is None


def test_refusals(small, toy):
    with pytest.raises(boildown.InputError, match="even number"):
        boildown.audit(small, toy, lira=3)
    with pytest.raises(boildown.InputError, match="--test"):
        boildown.audit(small, toy, test=patterns([2, 2, 2], seed=5))
    hostile = replace(small, made_with=small.made_with | {"changed": ["network"], "settings": {"network": "os:abort"}})
    for unrepeatable in (hostile, boildown.merge(small, small)):
        with pytest.raises(boildown.InputError, match="built-in"):
            boildown.audit(unrepeatable, toy, lira=6)

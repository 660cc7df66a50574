from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import patterns, rng
from scenes import frames, scenes
from sklearn.metrics import roc_auc_score, roc_curve

import boildown
from boildown.apps import attacks
from boildown.apps.attacks import attack_outputs
from boildown.apps.candidates import Candidates
from boildown.apps.lira import likelihood_ratios
from boildown.apps.lookalikes import Lookalikes, near_copies
from boildown.core.protocol import Protocol
from boildown.forms import FORMS
from boildown.ops.roc import judged, roc_summary, wilson
from boildown.sets.storage import Storage


@pytest.fixture(scope="module")
def data():
    return boildown.read(patterns([60] * 3, (12, 12)), test=patterns([60] * 3, (12, 12), seed=1))


@pytest.fixture
def brief(monkeypatch):
    """Short trainings, and only the quickest attacker that learns."""
    every = attacks._attackers
    monkeypatch.setattr(Protocol, "abridged", lambda self, examples: self.shortened(30, examples))
    monkeypatch.setattr(attacks, "_attackers", lambda *given: {"logistic": every(*given)["logistic"]})


def holding(small, images):
    """The set, with its first images replaced by uint8 ones."""
    planted = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    return replace(small, storage=Storage.of_pixels(torch.cat([planted, small.images[len(images) :]])))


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


def test_a_shift_that_references_share_is_no_leak_but_more_than_that_is():
    random = np.random.default_rng(0)

    def attack(gap, exposed=0):
        members = random.normal(gap, size=1000) + 9 * (np.arange(1000) < exposed)
        return {"threshold": roc_summary(members, random.normal(size=1000))}

    def share(shift, **leak):
        # No two networks react alike to a shift.
        gaps = shift * random.uniform(0.75, 1.25, (100, 3))
        results = [
            judged(attack(own + leak.get("gap", 0), leak.get("exposed", 0)), [attack(a), attack(b)])
            for own, a, b in gaps
        ]
        return np.mean([result["threshold"]["leaks"] for result in results])

    assert attack(0.6)["threshold"]["beats_chance"] and max(map(share, (0, 0.2, 0.6, 1.2))) <= 0.05
    assert min(share(0, gap=0.4), share(0.3, gap=0.7), share(0, exposed=80)) >= 0.95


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
    assert result["leak"] is True and "Do not share" in result["advice"]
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


@pytest.mark.parametrize("own", [True, False])
def test_a_shifted_test_split_is_no_leak_and_strangers_are_noticed(own, brief):
    source, strangers, (images, labels) = (patterns([100] * 2, (12, 12), seed=seed) for seed in (3, 4, 5))
    strangers[0][0], test = source[0][0], (images // 2, labels)
    small = boildown.distill(source, test=test, ipc=2, steps=3, seed=int(own), check=False)
    result = boildown.audit(small, source if own else strangers, test=test)
    assert result["attacks"]["logistic"]["auc"] > 0.65 and result["leak"] is False and result["members"] == 100
    assert "splits differ" in result["verdict"] and ("not the set's members" in result["verdict"]) != own
    assert (boildown.report(small, "report.html")["audit"] is not None) == own


def test_only_the_sets_own_members_are_attacked_and_no_reference_sees_their_frames():
    stills = scenes(120, 24)
    images, labels = np.concatenate([frames(stills[:60], 3), stills[60:]]), np.r_[np.arange(180) // 90, [0, 1] * 30]
    test = scenes(80, 24, seed=1), np.arange(80) % 2
    small = boildown.distill((images[:180], labels[:180]), test=test, method="random", ipc=1, check=False)
    data = boildown.read((images, labels), test=test)
    chosen = Candidates.of(data, small.origin, torch.arange(0), rng())
    attacked, aside = (set(split.part.rows // 3) for split in (chosen.members, chosen.aside))
    assert chosen.own == 180 and len(chosen.members) == len(attacked) == 30 and attacked | aside == set(range(60))


def test_frames_are_found_among_ten_clips_where_a_default_set_is_clean(brief):
    stills = scenes(10, 24)
    data = boildown.read((frames(stills, 50), np.arange(500) // 250))
    small = boildown.distill(data, ipc=4, steps=2, check=False)
    clean = boildown.audit(small, data)
    assert clean["leak"] is False and "too few different pictures" in clean["verdict"]
    new_frames = frames(stills[np.unique(data.train.part.rows // 50)[:3]], 1, seed=9)
    result = boildown.audit(holding(small, new_frames), data)
    assert result["leak"] is True and result["near_copies"] == 3


def test_a_moved_copy_is_found_though_it_correlates_little():
    images = scenes(200, 32)
    data = boildown.read((images, np.arange(200) % 2), test=(scenes(40, 32, seed=1), np.arange(40) % 2))
    search, real = Lookalikes(data.train, torch.Tensor.detach), data.train.images(torch.arange(20))
    tried = torch.cat([real.roll((1, 2), (2, 3)), next(data.test.chunks())]), torch.arange(60) % 2
    copies, _, shown = search.copies(*tried, search.innocent_ratios(data.test))
    assert copies.tolist() == [True] * 20 + [False] * 40 and torch.equal(shown[:20], real)


def test_a_later_audit_takes_no_finding_out_of_the_report(data, brief, monkeypatch, caplog):
    small = boildown.distill(data, ipc=1, steps=0, seed=5, check=False)
    for planted in (2, 1, 0):
        monkeypatch.setattr(
            Lookalikes, "same_pictures", lambda _, images, __, n=planted: (torch.arange(len(images)) < n).long() - 1
        )
        result = boildown.audit(small, data)
    assert not result["leak"] and len(result["other_findings"]) == 2 and "An earlier audit" in caplog.text
    assert boildown.report(small, "report.html")["audit"]["leak"]
    assert all(f"{n} of the 3 images are near-copies" in Path("report.html").read_text() for n in (1, 2))


def test_a_set_for_an_own_network_is_audited_with_its_factory(data, brief):
    def tiny():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(144, 16), torch.nn.Linear(16, 3))

    small = boildown.distill(data, ipc=1, steps=2, network=tiny, check=False)
    with pytest.raises(boildown.InputError, match="as network"):
        boildown.audit(small, data)
    assert boildown.audit(small, data, network=tiny)["accuracy"] > 0.9


def test_a_set_for_a_backbones_folder_is_audited_with_it(command, toy_file, brief):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.ViTModel(transformers.ViTConfig(image_size=8, patch_size=8, **sizes)).save_pretrained("tiny")
    Path("tiny/preprocessor_config.json").write_text('{"size": 8}')
    boildown.distill(toy_file, "set.safetensors", ipc=1, method="random", network="hf:tiny", check=False)
    assert "hf:FOLDER" in command("audit", "set.safetensors", toy_file, code=2)
    assert command("audit", "set.safetensors", toy_file, "--network", "hf:tiny", "--json")["near_copies"] == 3


def test_training_on_members_is_caught_when_there_is_something_to_memorise(brief):
    random = np.random.default_rng(0)
    train, test = ((random.integers(0, 256, (120, 8, 8), np.uint8), np.arange(120) % 2) for _ in range(2))
    data = boildown.read(train, test=test)
    small = boildown.distill(data, ipc=1, steps=0, init="noise", check=False)
    result = boildown.audit(small, data, protocol="quick", network="mlp")
    assert result["controls"]["full_data"]["attacks"]["threshold"]["auc"] > 0.95
    assert [found["caught"] for found in result["controls"].values()] == [True, True, False]
    assert result["near_copies"] == 0 and result["starting_points"] is None


def test_refusals(small, toy):
    with pytest.raises(boildown.InputError, match="even number"):
        boildown.audit(small, toy, lira=3)
    with pytest.raises(boildown.InputError, match="test=DATA"):
        boildown.audit(small, toy, test=patterns([2, 2, 2], seed=5))
    hostile = replace(small, made_with=small.made_with | {"changed": ["network"], "settings": {"network": "os:abort"}})
    for unrepeatable in (hostile, boildown.merge(small, small)):
        with pytest.raises(boildown.InputError, match="built-in"):
            boildown.audit(unrepeatable, toy, lira=6)


def test_with_one_picture_in_each_class_there_is_no_reference_but_copies_are_found(brief):
    data = boildown.read((frames(scenes(2, 24), 5), np.arange(10) // 5), test=(scenes(20, 24, seed=1), [0, 1] * 10))
    result = boildown.audit(boildown.distill(data, ipc=2, method="random", check=False), data)
    assert result["near_copies"] == 4 and "unrelated" not in result["controls"]

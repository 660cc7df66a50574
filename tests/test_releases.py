"""Paying once: kept releases, the ledger, several sites, and the certificate."""

import json
import logging
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from samples import patterns

import boildown
from boildown import InputError
from boildown.core import tensorfile
from boildown.privacy import mechanism, releases
from boildown.privacy.effort import Effort

SHORT = {"ipc": 2, "steps": 2, "check": False}
GUARANTEE = {"epsilon": 1, "delta": 1e-5, "unit": "image"}


@pytest.fixture(autouse=True)
def own_ledger(monkeypatch, tmp_path):
    monkeypatch.setenv("BOILDOWN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(releases, "PROBES", 2)


@pytest.fixture
def draws(monkeypatch):
    seen, noised = [], mechanism.noised
    monkeypatch.setattr(mechanism, "noised", lambda *given: seen.append(None) or noised(*given))
    return seen


def site(seed, counts=(30, 30), **options):
    return boildown.distill(patterns(counts, seed=seed), release=f"{seed}.release", **SHORT | {"epsilon": 1} | options)


def test_further_sets_cost_nothing_with_or_without_the_data(command, toy_file, draws):
    brief = "--steps", 2, "--no-check", "--release", "kept.release", "--json"
    first = command("distill", toy_file, "--epsilon", 1, "--ipc", 2, "-o", "a.safetensors", *brief)
    assert draws and first["spent"] == {"epsilon": 1, "total": GUARANTEE}
    kept = Path("kept.release").read_bytes()
    draws.clear()
    again = command("distill", toy_file, "--epsilon", 1, "--ipc", 3, "--seed", 1, "-o", "b.safetensors", *brief)
    assert again["spent"] == {"epsilon": 0, "total": GUARANTEE} and again["examples"] == 9
    Path(toy_file).unlink()
    alone = command("distill", "--ipc", 2, *brief)
    assert alone["privacy"] == GUARANTEE and alone["path"] == "kept-ipc2.safetensors" and not draws
    assert Path(alone["path"]).read_bytes() == Path("a.safetensors").read_bytes()
    assert boildown.merge("a.safetensors", "b.safetensors").privacy == GUARANTEE
    assert Path("kept.release").read_bytes() == kept


def test_what_a_release_cannot_serve_is_refused_and_spends_nothing(draws, small):
    site(0)
    small.save("other.release")
    tensorfile.write(Path("edited.release"), "noisy release", 1, {"name": "x"})
    draws.clear()
    for data, options, why in [
        (None, {"epsilon": 2}, "which are 1 and 1e-05"),
        (None, {"size": 16}, "which is 8x8"),
        (patterns([30, 30], seed=1), {}, "the data or its groups"),
        (None, {"release": "typo.release"}, "no release at"),
        (None, {"release": ["0.release"] * 2}, "twice"),
        (None, {"release": "other.release"}, "not a boildown noisy release"),
        (None, {"release": "edited.release"}, "not a whole release"),
        (None, {"release": None, "epsilon": 1}, "no data"),
        (None, {"disjoint": True}, "several"),
        (patterns([30, 30]), {"release": "x.safetensors", "output": "x.safetensors", "epsilon": 1}, "would be lost"),
    ]:
        with pytest.raises(InputError, match=why):
            boildown.distill(data, **SHORT | {"release": "0.release"} | options)
    assert not draws


def test_the_ledger_speaks_before_more_is_spent_on_the_same_images(caplog, draws):
    caplog.set_level(logging.WARNING)
    images, labels = patterns([30, 30])
    boildown.distill((images, labels), epsilon=1, **SHORT)
    assert site(1).summary["spent"]["total"] == GUARANTEE and "so far" not in caplog.text
    draws.clear()
    boildown.distill((images[20:], labels[20:]), epsilon=1, dry_run=True, **SHORT)
    assert "add up to epsilon 1, and this one brings the total to 1.466" in caplog.text and not draws
    assert boildown.distill((images, labels), epsilon=1, **SHORT).summary["spent"]["total"]["epsilon"] == 1.466


def test_without_a_check_every_image_is_used_and_none_can_score_the_set(monkeypatch):
    monkeypatch.setattr(mechanism, "noised", lambda sums, _: sums)
    small = site(0)
    assert small.origin.counts == [30, 30]
    with pytest.raises(InputError, match="all of this data"):
        boildown.evaluate(small, patterns([30, 30]))


def test_sites_keep_the_largest_epsilon_only_if_they_say_that_their_people_differ(small):
    sets = site(0), site(1)
    assert boildown.merge(sets).privacy["epsilon"] == 1.466
    assert boildown.merge(sets, disjoint=True, ipc=1, steps=1).privacy == GUARANTEE
    assert site(2, memory=sets[0], disjoint=True).privacy == GUARANTEE
    files = ["0.release", "1.release"]
    assert boildown.distill(release=files, disjoint=True, **SHORT).privacy == GUARANTEE
    assert boildown.distill(release=files, **SHORT).privacy["epsilon"] == 1.466
    with pytest.raises(InputError, match="all private"):
        boildown.merge(sets[0], small, disjoint=True)
    site(3, (30, 30, 30))
    with pytest.raises(InputError, match="classes or their order"):
        boildown.distill(release=["0.release", "3.release"], **SHORT)


def test_added_releases_count_by_their_units(monkeypatch):
    """The sites give the same patterns opposite names, so the larger site should win each class."""
    monkeypatch.setattr(mechanism, "noised", lambda sums, _: sums)
    monkeypatch.setattr(Effort, "surrogate", lambda effort: (16, 20))
    images, labels = patterns([90, 90])
    boildown.distill((images, labels), epsilon=50, release="large", **SHORT)
    boildown.distill((images[::9], 1 - labels[::9]), epsilon=50, release="little", **SHORT)
    means = torch.tensor(images / 255).view(2, 90, 8, 8, 3).mean(1).permute(0, 3, 1, 2).flatten(1)
    for files, owners in ((["little", "large"], [0, 1]), (["little"], [1, 0])):
        small = boildown.distill(release=files, ipc=1, steps=0, check=False)
        assert torch.corrcoef(torch.cat([small.images.flatten(1), means]))[:2, 2:].argmax(1).tolist() == owners


def test_every_export_carries_the_certificate():
    small = site(0)
    for name in ("x.npz", "x.parquet", "folder"):
        boildown.export(small, name)
    found = json.loads(Path("folder/privacy_certificate.json").read_text())
    assert found == json.loads(str(np.load("x.npz")["certificate"]))
    assert found == json.loads(pq.read_schema("x.parquet").metadata[b"certificate"])
    assert found.items() >= (GUARANTEE | {"version": boildown.__version__}).items()
    assert found["noise_multiplier"] == pytest.approx(3.731, abs=1e-3) and "the image shape" in found["public"]
    assert '"noise_multiplier"' in Path("x.README.md").read_text() and boildown.read("folder").classes == ["0", "1"]


def test_compare_spends_once_and_says_so(command, toy_file, hurried):
    comparing = (
        "compare",
        toy_file,
        "--epsilon",
        1,
        "--ipc",
        1,
        "--steps",
        1,
        "--runs",
        1,
        "--network",
        "mlp",
        "-o",
        "out",
    )
    result = command(*comparing, "--seed", 0, "--seed", 1, "--json")
    assert [cell["error"] for cell in result["cells"]] == [None, None]
    assert result["spent"] == {"epsilon": 1, "total": GUARANTEE} and result["privacy"] == GUARANTEE
    assert "spent nothing more" in command(*comparing)
    assert "cannot be private" in command(*comparing, "--method", "random", code=2)


def test_a_stored_release_still_means_what_it_did(monkeypatch):
    """Its numbers refer to probes that are built from a seed, so those must never change."""
    monkeypatch.setattr(Effort, "surrogate", lambda effort: (16, 20))
    small = boildown.distill(
        release=Path(__file__).parent / "format3" / "patterns.release", ipc=1, steps=0, check=False
    )
    means = torch.tensor(patterns([90, 90], (8, 8))[0] / 255).view(2, 90, 64).mean(1)
    assert torch.corrcoef(torch.cat([small.images.flatten(1), means]))[:2, 2:].diagonal().min() > 0.7
    assert small.privacy == GUARANTEE | {"epsilon": 50}

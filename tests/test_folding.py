import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny_models
import torch
from samples import patterns, rng

import boildown
from boildown.engine.memory import past_of
from boildown.sets.merging import real_counts
from boildown.sets.shares import Shares
from boildown.training.ensemble import Learners

SHORT = {"ipc": 2, "steps": 4, "check": False}
NAMES = np.array(["ant", "bee", "cow", "dog"])


def named(counts, seed=0, shade=0, classes=slice(None)):
    """Data whose training split has exactly these counts."""
    images, labels = patterns(counts, seed=seed)
    wanted = np.isin(labels, np.arange(len(counts))[classes])
    images = (images[wanted] // 2 + shade).astype(np.uint8)
    return {"train": (images, NAMES[labels[wanted]]), "test": (255 - images[::10], NAMES[labels[wanted]][::10])}


def picked(counts, ipc, **options):
    return boildown.distill(named(counts, **options), ipc=ipc, method="random", check=False)


@pytest.fixture(scope="module")
def memory():
    return boildown.distill(named([60, 20, 20]), **SHORT)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ipc": 1},
        {"ipc": 3},
        {"method": "kip"},
        {"method": "kmeans", "steps": None},
        {"method": "mtt", "steps": 1, "set": {"width": 4, "unroll": 2, "interval": 2}},
    ],
)
def test_old_new_and_shared_classes_all_end_at_the_budget(memory, options):
    before = memory.images.clone()
    boildown.distill(named([20] * 4, 1, classes=slice(1, 4)), "both.safetensors", memory=memory, **SHORT | options)
    both, ipc = boildown.load("both.safetensors"), options.get("ipc", 2)
    assert both.classes == list(NAMES) and both.labels.bincount().tolist() == [ipc] * 4
    assert both.origin.counts == [60, 40, 40, 20] and boildown.inspect(both)["ipc"] == ipc
    assert both.stored_values == 4 * ipc * 192 and torch.equal(memory.images, before)
    assert ipc != 2 or torch.equal(both.images[:2], before[:2])


def test_the_file_does_not_grow_with_the_history(memory):
    sizes = []
    for month in range(1, 5):
        memory = boildown.distill(named([20] * 3, month), memory=memory, steps=2, check=False)
        sizes.append(memory.file_size())
    assert len(memory) == 6 and len(memory.parts) == 1 and max(sizes) - min(sizes) < 150
    assert memory.origin.counts == [140, 100, 100]


@pytest.mark.parametrize("method", ["frepo", "dm"])
def test_old_and_new_count_by_their_real_images(method):
    """The old images are dark and the new ones light, so the set's brightness shows who had the say."""
    options = {"ipc": 2, "steps": 60, "method": method, "protocol": "plain", "check": False}
    options["set"] = {"image_lr": 0.15}
    old, levels = boildown.distill(named([40, 40]), **options), []
    for behind in (4, 40, 400):
        old = replace(old, origin=replace(old.origin, counts=[behind] * 2))
        levels.append(float(boildown.distill(named([40, 40], 1, 30), memory=old, **options).images.mean()))
    dark, light = float(old.images.mean()), float(old.images.mean()) + 30 / 255
    assert levels[0] > levels[1] > levels[2] and levels[0] > (dark + light) / 2 > levels[2]


def test_places_by_hand():
    large, little = picked([30, 30], 4), picked([10, 90], 4, seed=1)
    shares = Shares.of([large, little], 4)
    assert shares.weights.tolist() == [7.5] * 8 + [2.5] * 4 + [22.5] * 4
    assert (shares.places < 4).view(2, 2, 4).sum(2).tolist() == [[3, 1], [1, 3]]


def test_the_past_is_drawn_by_weight_and_within_its_class():
    sets = [picked([30, 30, 30], 2), picked([10, 10, 10], 2, seed=1, shade=120)]
    past = past_of(sets, ["cow", "eel", "ant"], [40, 5, 120], 2)
    assert past.shares.tolist() == [0.5, 0, 0.25] and past.counts.tolist() == [4, 0, 4]
    labels = torch.tensor([0, 2]).repeat(2000)
    drawn = past.drawn(labels, rng())
    assert torch.equal(drawn.label, labels)
    assert float((drawn.x.mean((1, 2, 3)) > 0.5).float().mean()) == pytest.approx(0.25, abs=0.02)


def test_a_set_without_counts_is_weighed_by_the_size_of_its_source(memory):
    older = replace(memory, origin=replace(memory.origin, counts=None))
    unknown = replace(older, made_with={"method": "import", "ipc": 2})
    assert real_counts([older, unknown]) == [[33] * 3] * 2 and real_counts([unknown]) == [None]
    assert past_of([unknown], ["ant"], [7], 2).shares.tolist() == [0.5]


def test_merge_keeps_real_images_whole_and_in_proportion():
    dark, light = picked([30, 30], 4), picked([10, 90], 4, seed=1, shade=120)
    merged = boildown.merge(dark, light, ipc=4, output="m.safetensors")
    assert merged.real and (merged.images.mean((1, 2, 3)) > 0.5).view(2, 4).sum(1).tolist() == [1, 3]
    given = torch.cat([dark.images, light.images]).flatten(1)
    assert (boildown.load("m.safetensors").images.flatten(1)[:, None] == given).all(2).any(1).all()
    assert torch.equal(boildown.merge(dark, ipc=2).images, dark.images[[0, 1, 4, 5]])


@pytest.mark.parametrize("options", [{}, {"protocol": "quick"}, {"soft_labels": True}, {"form": "tiles"}])
def test_merge_shrinks_sets_that_still_teach(command, options, monkeypatch):
    monkeypatch.setattr(Learners, "updates", lambda self, examples: 40)
    data = named([30] * 3)
    for seed in (0, 1):
        boildown.distill(named([30] * 3, seed), f"{seed}.safetensors", **SHORT | options)
    merging = "merge", "0.safetensors", "1.safetensors", "--ipc", 1, "--steps", 10, "-o", "m.safetensors", "--json"
    assert command(*merging)["per_class"] == {"ant": 1, "bee": 1, "cow": 1}
    merged = boildown.load("m.safetensors")
    assert merged.origin.counts == [60] * 3 and len(merged.origin.fingerprints) == 2
    assert (merged.soft_labels is not None) == ("soft_labels" in options)
    assert torch.equal(merged.targets.argmax(1), merged.labels) and merged.targets.sum(1).abs().max() < 1e-3
    means = torch.tensor(data["train"][0] / 255).view(3, 30, 8, 8, 3).mean(1).permute(0, 3, 1, 2).flatten(1)
    assert torch.corrcoef(torch.cat([merged.images.flatten(1), means]))[:3, 3:].argmax(1).tolist() == [0, 1, 2]


def test_merge_refuses_what_would_do_nothing(command, memory):
    memory.save("a.safetensors")
    assert "--ipc" in command("merge", "a.safetensors", "-o", "m.safetensors", code=2)
    assert "no use" in command("merge", "a.safetensors", "a.safetensors", "--steps", 3, "-o", "m.safetensors", code=2)
    assert not Path("m.safetensors").exists()


def test_only_numbered_classes_bring_a_warning(memory, small, caplog):
    with caplog.at_level(logging.WARNING):
        boildown.distill(named([20] * 3, 1), memory=memory, **SHORT)
        assert "fuses" not in caplog.text
        boildown.merge(small, small)
        assert "fuses" not in caplog.text
        boildown.merge(small, boildown.distill(patterns([20, 20], seed=3), memory=small, **SHORT))
    assert caplog.text.count("fuses") == 2


def test_painted_pictures_are_folded_and_shrunk():
    tiny_models.vit(Path("tiny"))
    options = SHORT | {"network": "hf:tiny", "size": 16}
    old = boildown.distill(named([20] * 3), **options)
    both = boildown.distill(named([20] * 4, 1, classes=slice(1, 4)), memory=old, **options)
    assert both.labels.bincount().tolist() == [2] * 4 and torch.equal(both.images[:2], old.images[:2])
    assert not torch.equal(both.images[2:6], old.images[2:])
    shrunk = boildown.merge(both, ipc=1, steps=2, network="hf:tiny")
    assert shrunk.labels.tolist() == [0, 1, 2, 3] and shrunk.protocol == both.protocol

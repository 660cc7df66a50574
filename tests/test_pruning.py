"""`prune` and `grow`: what they pick, what they promise, and what they write."""

import csv
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tiny_models
import torch
from samples import class_folders, encoded, patterns, write
from torch import nn

import boildown
from boildown import InputError
from boildown.engine import pruning
from boildown.engine.grow import Grower
from boildown.evaluation.sizes import size_matching
from boildown.training import teacher
from boildown.training.describing import Describer
from boildown.training.ensemble import Learners


@pytest.fixture(autouse=True)
def quickly(monkeypatch, hurried):
    monkeypatch.setattr(Learners, "updates", lambda self, examples: 0 if self.are_heads else 60)
    monkeypatch.setattr(teacher, "_CACHE_VERSION", "for pruning")


def small_network():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 2))


@pytest.fixture
def unaugmented(monkeypatch):
    """Crops would scramble images whose class lies in single pixels."""
    monkeypatch.setattr("boildown.training.trainer.augment", lambda images, *_: images)
    monkeypatch.setattr(Learners, "updates", lambda self, examples: 150)
    return {"network": small_network, "check": False}


def modes(count, seed=0):
    """Two classes of six kinds each. Some kinds are rare, so that a few random images miss them."""
    random = np.random.default_rng(seed)
    shares = np.tile(0.55 ** np.arange(6), 2)
    kinds = random.choice(12, count, p=shares / shares.sum())
    images = 0.85 * np.random.default_rng(7).random((12, 4, 4))[kinds] + 0.15 * random.random((count, 4, 4))
    return (255 * images).astype(np.uint8), kinds // 6


def accuracy(small, test):
    model = small.fit(small_network)
    return float(np.mean(np.array(model.predict(list(test[0]))) == test[1].astype(str)))


def rows_of(path):
    return list(csv.reader(Path(path).read_text("utf-8-sig").splitlines()))


def test_wrong_labels_are_seldom_picked_and_the_picks_beat_random(unaugmented):
    (images, labels), test = modes(1500), modes(600, seed=1)
    flipped = np.arange(len(labels)) % 10 == 0
    data = images, np.where(flipped, 1 - labels, labels)
    small = boildown.prune(data, ipc=20, test=test, **unaugmented)
    assert len(small) == len(set(small.indices.tolist())) == 40 and flipped[small.indices].mean() <= 0.05
    assert torch.equal(small.images[:, 0].mul(255).round().byte(), torch.from_numpy(images[small.indices]))
    draws = [boildown.distill(data, ipc=20, method="random", test=test, seed=seed, check=False) for seed in range(3)]
    assert accuracy(small, test) > 0.02 + np.mean([accuracy(draw, test) for draw in draws])


def test_the_share_that_is_promised_holds_on_new_images(unaugmented):
    data, test = modes(1500), modes(1000, seed=1)
    smaller, larger = (boildown.prune(data, keep=keep, test=test, **unaugmented) for keep in ("70%", 0.97))
    assert len(smaller) < len(larger) < 100
    for small, keep in ((smaller, 0.7), (larger, 0.97)):
        assert small.summary["reached"] and small.summary["kept"] >= keep
        assert accuracy(small, test) >= keep - 0.02  # All the data gives 100%.


@pytest.mark.parametrize("needed", [3, 23, 150, 400])
def test_the_size_is_found_to_within_a_fifth_even_if_brief_students_mislead(needed, unaugmented, monkeypatch):
    def point(judge, student, size, brief):
        share = 0.95 + 0.05 * np.log(size / needed) - (0.2 if brief else 0)
        return pruning.Point(size, share * judge.full, brief, 0.0)

    monkeypatch.setattr(pruning._Judge, "point", point)
    monkeypatch.setattr(Learners, "updates", lambda self, examples: 40 if examples > 2000 else 1)
    small = boildown.prune(modes(4000), **unaugmented)
    assert small.summary["reached"] and needed <= len(small) <= 1.2 * needed + 1


def test_the_test_split_has_no_say_in_the_picks(unaugmented):
    data, (images, labels) = modes(600), modes(100, seed=1)
    first, second = (boildown.prune(data, test=(images, own), **unaugmented) for own in (labels, 1 - labels))
    assert torch.equal(first.indices, second.indices) and first.summary["kept"] == second.summary["kept"]


def test_validation_takes_whole_groups_and_none_of_it_can_be_picked():
    images, labels = patterns([60, 60])
    np.savez("scans.npz", images=images, labels=labels, patient=np.arange(120) // 4)
    data = boildown.read("scans.npz", group_column="patient")
    candidates, validation = pruning.with_validation(data)
    assert len(candidates) + len(validation) == len(data.train) and len(validation) >= 16
    assert set(data.train.part.rows[candidates] // 4).isdisjoint(validation.part.rows // 4)


def test_a_rare_class_is_never_dropped():
    small = boildown.prune(patterns([150, 150, 2]), keep="50%", check=False)
    assert min(small.summary["per_class"].values()) >= 1 and len(small) < 30


@pytest.mark.parametrize(
    ("counts", "shuffled", "why"), [([30, 30], False, "too few to tell"), ([200, 200], True, "no better than guessing")]
)
def test_a_share_that_cannot_be_told_is_not_promised(counts, shuffled, why):
    images, labels = patterns(counts)
    labels = np.random.default_rng(0).permutation(labels) if shuffled else labels
    summary = boildown.prune((images, labels), network="mlp", check=False).summary
    assert summary["reached"] is False and summary["examples"] >= 2 and why in summary["verdict"]


def test_with_no_time_it_returns_its_best_and_says_so(unaugmented):
    summary = boildown.prune(modes(1500), keep=1.0, time=0.01, **unaugmented).summary
    assert summary["reached"] is False and "--time" in summary["verdict"] and summary["examples"] == 2
    assert len(boildown.prune(modes(1500), ipc=30, time=0.01, **unaugmented)) == 60


@pytest.mark.parametrize("size", [{"ipc": 12}, {"keep": 0.97}])
def test_a_stopped_run_carries_on_to_the_same_picks(size, unaugmented, monkeypatch):
    data, add, rounds = modes(800), Grower.add, []
    unbroken = boildown.prune(data, **size | unaugmented)

    def counted(grower, *arguments):
        rounds.append(len(grower.picks))
        if len(rounds) == 2:
            raise KeyboardInterrupt
        add(grower, *arguments)

    monkeypatch.setattr(Grower, "add", counted)
    with pytest.raises(KeyboardInterrupt):
        boildown.prune(data, "kept.csv", **size | unaugmented)
    with pytest.raises(InputError, match="differs in seed"):
        boildown.prune(data, "kept.csv", seed=1, **size | unaugmented)
    assert torch.equal(boildown.prune(data, "kept.csv", **size | unaugmented).indices, unbroken.indices)
    assert rounds[1] == rounds[2] > rounds[0] and sorted(Path().iterdir()) == [Path("kept.csv")]
    assert rows_of("kept.csv") == [["row", "label"], *([str(i), str(data[1][i])] for i in unbroken.indices.tolist())]


def test_a_list_names_files_that_exist_and_stays_text(command):
    class_folders("data", ["=cat", "dog"], each=20)
    said = command("prune", "data", "--ipc", 3, "--soft-labels", "--no-check")
    header, *rows = rows_of("data-pruned.csv")
    assert "real images" in said and header == ["file", "label", "'=cat", "dog"] and len(rows) == 6
    for file, label, *shares in rows:
        assert Path("data", file).is_file() and file[0] != "=" and Path(file).parent.name == label.lstrip("'")
        assert sum(map(float, shares)) == pytest.approx(1)


def test_what_prune_writes_into_its_source_is_not_read_as_data(command):
    class_folders("data", ["cat", "dog"], each=20)
    before = boildown.inspect("data")["splits"]
    for output in ("data/kept.csv", "data/kept", "data/kept.safetensors"):
        command("prune", "data", "--ipc", 3, "--soft-labels", "--no-check", "-o", output)
        assert boildown.inspect("data")["splits"] == before


@pytest.mark.parametrize("source", ["data", "data.zip"])
def test_a_folder_gets_the_original_files_under_their_names(source):
    originals = {}
    for i, (image, label) in enumerate(zip(*patterns([10, 10], (40, 56, 3)), strict=True)):
        name = f"{'ab'[label]}/batch{i % 2}/{i // 2}.jpg"  # Each name comes twice in its class.
        write(f"data/{name}", originals.setdefault(name, encoded(image, "JPEG")))
    with zipfile.ZipFile("data.zip", "w") as archive:
        for name, content in originals.items():
            archive.writestr(name, content)
    write("data/boildown_classes.json", '{"a": "a", "b": "b"}')
    small = boildown.prune(source, "kept", ipc=7, size=8, soft_labels=True, check=False)
    files = sorted(Path("kept").glob("*/*"))
    assert len(files) == len({file.read_bytes() for file in files}) == 14
    for file in files:
        name = next(name for name, content in originals.items() if content == file.read_bytes())
        assert (file.parent.name, file.stem.partition("-")[0], file.suffix) == (name[0], Path(name).stem, ".jpg")
    _, *rows = rows_of("kept/soft_labels.csv")
    assert [Path("kept", row[0]) for row in rows] == files and "real images" in Path("kept/README.txt").read_text()
    assert np.allclose(sorted([*map(float, row[1:])] for row in rows), sorted(small.soft_labels.tolist()), atol=1e-6)


def test_arrays_become_png_files_named_by_their_rows(toy_file):
    small = boildown.prune(toy_file, "kept", ipc=2, size=4, check=False)
    images, labels = patterns([40, 40, 40])
    found = {path.relative_to("kept").as_posix(): path.read_bytes() for path in Path("kept").glob("*/*")}
    assert found == {f"{labels[row]}/{row}.png": encoded(images[row]) for row in small.indices.tolist()}


def test_a_pruned_set_says_that_it_is_real_and_its_report_plots_sizes(command):
    np.savez("data.npz", **dict(zip(("images", "labels"), modes(600), strict=True)))
    found = command("prune", "data.npz", "--keep", "90%", "--soft-labels", "-o", "kept.safetensors", "--json")
    check, small = found["check"], boildown.load("kept.safetensors")
    assert small.real and found["examples"] == len(small) and check["kept"] == check["accuracy"] / check["full"]
    assert all(f"{check[key]:.1%}" in found["verdict"] for key in ("accuracy", "random", "soft_random", "kept"))
    assert "holds real images" in command("inspect", "kept.safetensors")
    assert f"keeps {found['kept']:.1%}" in boildown.report(small, "alone.html")["verdict"]
    scored = boildown.report(small, "scored.html", data="data.npz")
    assert scored["sizes"][-1] == {"examples": len(small), "accuracy": check["accuracy"], "random": check["random"]}
    for page, line in (("alone.html", "trained in full"), ("scored.html", "picked at random")):
        assert all(words in Path(page).read_text() for words in ("Accuracy against size", line, "holds real images"))


def test_photos_are_pruned_on_features(tmp_path):
    model = f"hf:{tiny_models.resnet(tmp_path / 'resnet')}"
    small = boildown.prune(patterns([200, 200], (16, 16, 3)), network=model, keep=0.9)
    assert small.protocol.name == "pretrained" and small.summary["reached"] and small.summary["check"]["kept"] >= 0.88
    assert len(small) <= 20


@pytest.mark.parametrize("size", [{"keep": 0.9}, {"ipc": 20}])
def test_with_no_time_few_photos_go_through_the_model(size, tmp_path, monkeypatch):
    model, seen, computed = f"hf:{tiny_models.resnet(tmp_path / 'resnet')}", [], Describer._computed
    monkeypatch.setattr(Describer, "_computed", lambda own, *rest: seen.append(len(rest[0])) or computed(own, *rest))
    small = boildown.prune(patterns([200, 200], (16, 16, 3), seed=5), network=model, time=0.01, check=False, **size)
    assert len(small) == 2 * size.get("ipc", 1) and 0 < sum(seen) <= 48 and not small.summary.get("reached")


def test_grow_is_a_selector_and_an_init(toy):
    picked = boildown.distill(toy, ipc=5, method="grow", check=False)
    started = boildown.distill(toy, ipc=5, init="grow", steps=0, check=False)
    assert picked.real and picked.labels.bincount().tolist() == [5, 5, 5]
    assert torch.equal(picked.images, toy.train.images(picked.indices))
    assert torch.allclose(started.images, picked.images, atol=0.03)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"keep": 0.9, "ipc": 2}, "Give one"),
        ({"keep": "150%"}, "keep"),
        ({"keep": 0}, "keep"),
        ({"output": "kept.npz"}, "Name a .safetensors set"),
        ({"output": "kept"}, "already read"),
        ({"protocol": "quick"}, "plain or pretrained"),
    ],
)
def test_refusals(toy, options, why):
    with pytest.raises(InputError, match=why):
        boildown.prune(toy, **options)


@pytest.mark.parametrize(("accuracy", "size"), [(0.4, 100), (0.6, 200), (0.7, 400), (0.75, 570), (0.9, None)])
def test_the_matching_size_is_interpolated_in_the_logarithm(accuracy, size):
    assert size_matching({100: 0.5, 400: 0.7, 800: 0.8}, accuracy) == size

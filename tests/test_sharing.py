"""What exports and merges say and keep: order, real images, the guarantee and soft labels."""

import csv
import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from samples import class_folders, contents, patterns, rng
from torch.testing import assert_close

import boildown
from boildown.core import files

PICKED = {"ipc": 2, "method": "random", "check": False}
DOCS = Path(__file__).parent.parent / "docs"


def softened(small):
    shares = (torch.randn(small.targets.shape, generator=rng()) + 3 * small.targets).softmax(1)
    return replace(small, protocol=small.protocol.with_soft_labels(), learned=shares - 1 / len(small.classes)), shares


def order_of(folder):
    """The classes as ImageFolder would number them."""
    names = json.loads(Path(folder, "boildown_classes.json").read_text())
    return [names[name] for name in sorted(path.name for path in Path(folder).iterdir() if path.is_dir())]


@pytest.mark.parametrize("names", [["1", "2", "10"], ["cat", "Dog", "sea lion"], ["1", "02", "10", "=x"]])
def test_an_export_of_class_folders_has_their_order(names, caplog):
    class_folders("data", names)
    small = boildown.distill("data", **PICKED | {"output": "set.safetensors"})
    boildown.export("set.safetensors", "out")
    assert order_of("out") == sorted(names) and boildown.read("out").classes == small.classes
    assert all(Path("out", name).is_dir() for name in names) == ("=x" not in names)
    assert ("'1', '10', '2'" in caplog.text) == (small.classes != sorted(names))


def test_an_export_of_numbered_labels_keeps_their_numbers():
    small = boildown.distill(patterns([3] * 11), **PICKED)
    boildown.export(small, "out")
    boildown.export(boildown.distill("out", **PICKED), "again")
    assert order_of("out") == order_of("again") == list(map(str, range(11)))


def test_an_export_says_when_it_does_not_know_its_sources_order(small, caplog):
    boildown.export(replace(small, classes=["1", "2", "10"], origin=replace(small.origin, folders=None)), "out")
    assert order_of("out") == ["1", "2", "10"] and "'1', '10', '2'" in caplog.text


@pytest.mark.parametrize("name", ["B", "aux", "b.", "b/c", "soft_labels.csv", "b" * 300])
def test_a_name_that_is_unsafe_for_a_folder_is_numbered(small, name):
    boildown.export(replace(small, classes=sorted(["b", "z", name])), "out")
    assert [path.name[:2] for path in sorted(Path("out").iterdir()) if path.is_dir()] == ["0_", "1_", "2_"]


@pytest.mark.parametrize(
    ("change", "words"),
    [({"real": True}, "holds real images"), ({"privacy": {"epsilon": 2, "delta": 1e-5, "unit": "image"}}, "epsilon 2")],
)
@pytest.mark.parametrize("holds", [True, False])
def test_every_export_states_real_images_and_a_guarantee(small, change, words, holds):
    (replace(small, **change) if holds else small).save("set.safetensors")
    for out in ("x.npz", "x.parquet", "folder"):
        boildown.export("set.safetensors", out)
        assert contents(boildown.read(out)) == contents(boildown.read(small))
    with np.load("x.npz") as arrays:
        texts = [arrays.zip.comment.decode(), str(pq.read_schema("x.parquet").metadata)]
    texts += [card := Path("x.README.md").read_text(), "".join(map(Path.read_text, Path("folder").glob("*.txt")))]
    assert [words in text for text in texts] == [holds] * 4
    assert ("distil" in card.lower()) != (holds and "real" in change)


def test_every_export_carries_soft_labels_and_reads_back():
    class_folders("data", ["-1", "2", "10"])
    small, shares = softened(boildown.distill("data", **PICKED))
    assert_close(small.soft_labels, shares)
    for out in ("x.npz", "x.parquet", "folder"):
        assert boildown.export(small, out)["dropped"] == []
        assert contents(data := boildown.read(out)) == contents(boildown.read(small)) and data.classes == small.classes
    with np.load("x.npz") as arrays:
        assert_close(torch.tensor(arrays["soft_labels"]), shares)
    assert_close(torch.tensor(pq.read_table("x.parquet")["soft_labels"].to_pylist()), shares)
    assert Path("x.README.md").read_text().count("soft_labels") == 2
    header, *rows = csv.reader(Path("folder/soft_labels.csv").read_text("utf-8-sig").splitlines())
    assert header == ["file", "'-1", "10", "2"] and order_of("folder") == ["-1", "10", "2"]
    assert [Path("folder", row[0]) for row in rows] == sorted(Path("folder").glob("*/*.png"))
    for file, *row in rows:
        assert_close(torch.tensor(list(map(float, row))), shares[int(Path(file).stem), [0, 2, 1]])


def test_a_folder_with_soft_labels_is_left_out_of_the_source_that_holds_it(small):
    class_folders("data", ["cat", "dog"])
    before = contents(boildown.read("data"))
    boildown.export(softened(small)[0], "data/out")
    assert contents(boildown.read("data")) == before


def test_the_manuals_lines_train_on_the_soft_labels(small):
    soft, shares = softened(small)
    boildown.export(soft, "small")
    (lines,) = re.findall(r"```py\n(.*?)```", (DOCS / "exports.md").read_text(), re.DOTALL)
    scores = torch.randn(shares.shape, generator=rng())
    scope = {"csv": csv, "Path": Path, "torch": torch, "nn": torch.nn, "batch": torch.arange(6)}
    exec(lines, scope := scope | {"model": lambda x: x, "crops": scores})
    assert_close(scope["loss"], torch.nn.functional.cross_entropy(scores, shares))


def test_labels_for_a_squared_error_are_not_soft_labels(whitened, small):
    assert whitened.learned is not None and whitened.soft_labels is None and small.soft_labels is None


@pytest.mark.parametrize("kind", ["small", "whitened"])
def test_a_merge_of_soft_and_other_labels_has_probabilities(request, kind):
    other = request.getfixturevalue(kind)
    soft, shares = softened(replace(other, classes=["x", "y", "z"]))
    boildown.merge(other, soft, output="set.safetensors")
    wanted = torch.block_diag(torch.eye(3)[other.labels], shares)
    assert_close(boildown.load("set.safetensors").soft_labels, wanted)


def test_merge_matches_names_as_reading_does(small):
    first, second = (replace(small, classes=names) for names in (["sea lion", "07", "a"], ["Sea_Lion", "7", "A"]))
    merged = boildown.merge(first, second)
    assert merged.classes == ["sea lion", "07", "a", "A"] and merged.labels.bincount().tolist() == [4, 4, 2, 2]
    exact = boildown.merge(replace(small, classes=["cat", "x", "y"]), replace(small, classes=["Cat", "cat", "y"]))
    assert exact.classes == ["cat", "x", "y", "Cat"] and exact.labels.bincount().tolist() == [4, 2, 4, 2]


def test_merge_mirrors_only_if_every_part_does_and_keeps_one_protocol(small, whitened, caplog):
    yes, no = (replace(small, protocol=small.protocol.changed(flip=flip)) for flip in (True, False))
    flips = [boildown.merge(*parts).protocol.recipe.flip for parts in ((yes, yes), (yes, no), (no, yes))]
    assert flips == [True, False, False] and not caplog.text
    assert boildown.merge(small, whitened).protocol == small.protocol and "A part made for quick" in caplog.text
    boildown.merge(small, replace(small, protocol=small.protocol.changed(network="mlp")))
    assert "made for plain (mlp" in caplog.text


def test_a_killed_export_into_an_empty_folder_can_be_repeated(small):
    Path("out").mkdir()
    with files.filling(Path("out")) as temporary:
        (temporary / "0").mkdir(parents=True)
        shutil.copytree("out", "killed")
    boildown.export(small, "killed")
    assert sorted(os.listdir("killed")) == ["0", "1", "2", "boildown_classes.json"]


def test_a_transform_gets_the_pictures_that_a_folder_would_hold(small):
    small.save("set.safetensors")
    image, label = boildown.load("set.safetensors", transform=lambda picture: np.asarray(picture.rotate(180)))[5]
    assert label == 2 and np.array_equal(image, (255 * small.images[5]).round().flip(1, 2).permute(1, 2, 0))

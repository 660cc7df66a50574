import logging
import os
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import class_folders, contents, encoded, patterns, write
from scenes import frames, scenes

import boildown
from boildown.data.corpus import Corpus, Part, Shelf
from boildown.data.holdout import hold_out
from boildown.evaluation.pairing import check_overlap, data_for
from boildown.sets.origin import Origin

PICKED = {"method": "random", "ipc": 1, "check": False}


def clips(count, each, seed=0):
    return frames(scenes(count, seed=seed), each), np.arange(count * each) // each % 2


def split_by(groups, labels, seed=0):
    """Hold out from images that have only these groups, and random hashes."""
    groups, labels = np.array(groups), np.array(labels)
    hashes = np.random.default_rng(seed).integers(0, 2**32, len(labels))
    shelf = Shelf(np.zeros((len(labels), 1, 4, 4), np.uint8), labels, hashes, groups, None, Path("nowhere"))
    vars(shelf)["groups"] = groups
    part = Part(shelf, 255, np.arange(len(labels)), labels, hashes)
    return hold_out(Corpus("", [str(c) for c in range(labels.max() + 1)], {"train": part}, (0, 1)))


def forget_origins():
    shutil.rmtree(Path(os.environ["BOILDOWN_CACHE"], "origins"))


def as_format_1(data):
    """A set with the origin that format 1 gave it, and the hashes that it held out."""
    whole = boildown.read(data, test=data).train.part
    last_held = [np.sort(own := whole.hashes[whole.labels == c])[round(len(own) / 5) - 1] for c in range(2)]
    held = whole.hashes <= np.array(last_held)[whole.labels]
    content = {"fingerprints": [whole.subset(~held).fingerprint()], "holdout": [int(last) + 1 for last in last_held]}
    return replace(boildown.distill(data, **PICKED), origin=Origin.stored(content)), set(whole.hashes[held].tolist())


def test_clips_are_held_out_whole():
    data = boildown.read(clips(20, 6))
    assert len(data.test) == 24 and set(data.test.part.rows // 6).isdisjoint(data.train.part.rows // 6)


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 2)), max_size=80), st.integers(0, 99))
def test_any_groups_stay_whole_and_above_the_thresholds(images, seed):
    corpus = split_by(*zip(*images, (0, 0), (1, 1), (2, 2), strict=True), seed)
    train, test = corpus.parts["train"], corpus.parts["test"]
    assert set(train.groups).isdisjoint(test.groups) and min(corpus.counts("train")) > 0
    assert (train.hashes >= np.array(corpus.thresholds)[train.labels]).all()


def test_large_groups_are_held_out_no_more_often_than_single_images():
    groups = np.concatenate([np.arange(5000) // 10, np.arange(5000) + 500])
    test = split_by(groups, np.zeros(10_000, int)).parts["test"]
    assert len(test) == 2000 and (test.groups < 500).mean() == pytest.approx(0.5, abs=0.1)


def test_a_class_of_few_large_groups_gives_its_smallest():
    assert split_by(np.repeat(range(4), [40, 30, 50, 1]), [0] * 121).counts("test") == [31]
    assert split_by(np.arange(60) // 20, np.arange(60) % 2).counts("test") == [10, 10]


def test_a_class_that_is_one_picture_is_named(caplog):
    images = np.concatenate([frames(scenes(1), 10), scenes(10, seed=1)])
    data = boildown.read((images, ["clip"] * 10 + ["photos"] * 10))
    assert data.corpus.counts("test") == [0, 2] and "No image of 'clip' was held out" in caplog.text


def test_thresholds_are_too_coarse_to_point_at_an_image():
    found = {split_by(range(50), [0] * 50, seed).thresholds[0] for seed in range(100)}
    assert len(found) > 1 and all(threshold % 2**27 == 0 for threshold in found)


@pytest.mark.parametrize("remembered", [True, False])
@pytest.mark.parametrize("each", [1, 3])
def test_a_changed_source_is_never_tested_on_training_images(each, remembered):
    images, labels = clips(240, each)
    before = boildown.read((images[: 160 * each], labels[: 160 * each]))
    boildown.distill(before, "set.safetensors", **PICKED)
    if not remembered:
        forget_origins()
    now = np.random.default_rng(0).random(len(labels)) < 0.6
    now[before.test.part.rows[::2]] = False
    changed = images[now], labels[now]
    trained = contents(before, before.train)
    fresh, after = boildown.read(changed), data_for(boildown.load("set.safetensors"), changed)
    assert not set(contents(fresh, fresh.test)).isdisjoint(trained)
    assert len(after.test) and set(contents(after, after.test)).isdisjoint(trained)


def test_new_frames_of_a_training_clip_are_not_tested_on():
    images, labels = clips(40, 4)
    before = boildown.read((images[::4], labels[::4]))
    after = data_for(boildown.distill(before, **PICKED), (images, labels))
    assert len(after.test) and set(after.test.part.rows // 4).isdisjoint(before.train.part.rows)


def test_a_source_without_a_hold_out_is_still_known_after_it_loses_a_file():
    images, labels = patterns([20, 20])
    small = boildown.distill((images, labels), test=patterns([5, 5], seed=1), **PICKED)
    with pytest.raises(boildown.InputError, match="made from all of this data"):
        data_for(small, (images[1:], labels[1:]))


def test_format_1_keeps_its_hold_out_but_does_not_pass_its_thresholds_on(caplog):
    images, labels = patterns([100, 100])
    images[1:12:2] = images[:12:2]
    images[1:12:2, 0, 0] ^= 1  # Look-alikes, which format 1 did not keep together.
    data = images, labels
    small, held = as_format_1(data)
    assert set(boildown.read(data).test.part.hashes.tolist()) != held
    assert set(data_for(small, data).test.part.hashes.tolist()) == held and "not exactly" not in caplog.text
    small.save("again.safetensors")
    merged = boildown.merge([small, small])
    for origin in (boildown.load("again.safetensors").origin, merged.origin):
        assert all(threshold % 2**27 == 0 for threshold in asdict(origin)["thresholds"])
    assert not any(str(image + 1).encode() in Path("again.safetensors").read_bytes() for image in held)
    assert set() < set(data_for(merged, data).test.part.hashes.tolist()) <= held


def test_a_small_overlap_is_stated_and_the_split_is_kept(caplog):
    train, test = scenes(40), scenes(40, seed=1)
    test[[3, 7]] = frames(train[:2], 1)[:, :, ::-1]
    data = boildown.read((train, np.arange(40) % 2), test=(test, np.arange(40) % 2))
    assert len(data_for(boildown.distill(data, **PICKED), data).test) == 40
    assert "2 of the 40 test images (5.0%)" in caplog.text and "'row 3', 'row 7'" in caplog.text
    assert boildown.inspect(data)["overlap"] == 2


def test_a_copy_of_the_training_folder_is_refused_as_a_test_split():
    for i, image in enumerate(scenes(20)):
        write(f"data/train/{i % 2}/{i}.png", encoded(image))
        write(f"data/test/{i % 2}/{i}.jpg", encoded(image, "JPEG", quality=90))
    with pytest.raises(boildown.InputError, match="20 of the 20 test images"):
        check_overlap(boildown.read("data"))


def test_independent_tiny_images_do_not_overlap():
    assert check_overlap(boildown.read(patterns([300, 300]), test=patterns([300, 300], seed=1))) == 0


def test_a_fixed_camera_does_not_make_the_test_split_overlap():
    images = np.rint(scenes(1) + np.random.default_rng(0).normal(0, 3, (300, 32, 32, 3))).clip(0, 255).astype(np.uint8)
    labels = np.arange(300) % 2
    assert check_overlap(boildown.read((images[:240], labels[:240]), test=(images[240:], labels[240:]))) == 0


def test_data_that_was_read_keeps_its_training_split_beside_other_test_data(toy):
    assert boildown.read(toy, test=patterns([2, 2, 2], seed=1)).train.fingerprint == toy.train.fingerprint


def test_only_matching_by_position_is_said(caplog):
    images, labels = patterns([20, 20])
    named = images, np.array(["ant", "bee"])[labels]
    small = boildown.distill(named, **PICKED)
    data_for(small, named)
    assert "position" not in caplog.text
    data_for(small, (images, labels))
    assert "position" in caplog.text and "'ant = 0', 'bee = 1'" in caplog.text


def test_inspect_counts_groups(command):
    images, labels = clips(10, 3)
    np.savez("clips.npz", images=images, labels=labels)
    groups = command("inspect", "clips.npz", "--json")["groups"]
    assert groups == {
        "train": {"count": 8, "images": 24, "largest": 3},
        "test": {"count": 2, "images": 6, "largest": 3},
    }
    assert "groups in train: 8, with 24 images" in command("inspect", "clips.npz")


def test_inspect_lists_the_held_out_rows(command, toy_file, small):
    rows = [f"row {row}" for row in boildown.read(toy_file).test.part.rows]
    assert command("inspect", toy_file, "--held-out").splitlines()[-24:] == rows
    assert "held_out_files" not in boildown.inspect(toy_file)
    assert "test split" in command("inspect", toy_file, "--held-out", "--test", toy_file, code=2)
    with pytest.raises(boildown.InputError, match="Pass its data"):
        boildown.inspect(small, held_out=True)


def test_inspect_names_the_held_out_files():
    class_folders("data", "ab", each=10)
    data, names = boildown.read("data"), boildown.inspect("data", held_out=True)["held_out_files"]
    listed = [(Path(name).parent.name, Image.open(Path("data", name)).tobytes()) for name in names]
    assert len(names) == 4 and sorted(listed) == contents(data, data.test)


def with_named_groups(path, **splits):
    """Read `path` as if its reader had found these groups."""
    folder = boildown.read(path).train.part.shelf.folder
    for split, groups in splits.items():
        np.save(folder / f"{split}.groups.npy", groups)
    return boildown.read(path)


def test_named_groups_stay_on_one_side(toy_file):
    data = with_named_groups(toy_file, train=np.arange(120) % 10)
    assert len(data.test) == 24 and set(data.test.part.rows % 10).isdisjoint(data.train.part.rows % 10)


def test_named_groups_overlap_only_within_one_source():
    images, labels = patterns([20, 20])
    np.savez("scans.npz", x_train=images[::2], y_train=labels[::2], x_test=images[1::2], y_test=labels[1::2])
    data = with_named_groups("scans.npz", train=np.arange(20), test=np.arange(20) + 18)
    assert check_overlap(data) == 2
    shutil.copy("scans.npz", "others.npz")
    others = with_named_groups("others.npz", train=np.arange(20) + 20, test=np.arange(20))
    assert check_overlap(boildown.read(data, test=others)) == 0


def test_distill_says_what_it_read(caplog):
    class_folders("data", ["cat", "dog"])
    with caplog.at_level(logging.INFO, "boildown"):
        boildown.distill("data", size=4, **PICKED)
    assert "resized from 8x8, in 2 classes: cat (4), dog (4)" in caplog.text
    assert boildown.read(patterns([1] * 20 + [1, 2])).describe().endswith("19 (1), and 2 more with 1 to 2 images")

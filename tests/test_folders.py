import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from samples import class_folders, contents, encoded, expected, patterns, write

import boildown
from boildown.data import ingest, limits


def test_class_folders_skip_and_count_junk():
    wanted = expected(*class_folders("data", ["cat", "dog"]))
    for junk in (".DS_Store", "__MACOSX/cat/._0.png", "cat/._a.jpg", "dog/.ipynb_checkpoints/x.png", "cat/notes.txt"):
        write(f"data/{junk}", "junk")
    assert contents(boildown.read("data")) == wanted
    assert boildown.inspect("data")["skipped_by_reason"] == {
        "hidden or system files": 4,
        "files that are not images": 1,
    }


@pytest.mark.parametrize(
    "names",
    [("train", "test"), ("Train", "TEST"), ("Training", "Validation"), ("seg_train/seg_train", "seg_test/seg_test")],
)
def test_splits_in_any_spelling_match_classes_by_name(names):
    train, test = class_folders(f"data/{names[0]}", "abc"), class_folders(f"data/{names[1]}", "ac", seed=1)
    data = boildown.read("data")
    assert (contents(data, data.train), contents(data, data.test)) == (expected(*train), expected(*test))


def test_a_test_class_without_training_images_is_named():
    class_folders("data/train", "abc")
    class_folders("data/test", "bcd")
    class_folders("other", "bcd")
    for source, test in (("data", None), ("data/train", "other")):
        with pytest.raises(boildown.InputError, match=r": 'd'\."):
            boildown.read(source, test=test)


def test_val_is_neither_trained_on_nor_preferred_to_test():
    splits = {name: class_folders(f"data/{name}", "ab", seed=i) for i, name in enumerate(("train", "val", "test"))}
    data = boildown.read("data")
    assert (contents(data, data.train), contents(data, data.test)) == (
        expected(*splits["train"]),
        expected(*splits["test"]),
    )


@pytest.mark.parametrize("names", [["bus", "car", "train"], ["test tube", "train station"], ["2", "10", "100"]])
def test_class_names_that_could_be_mistaken(names):
    class_folders("data", names)
    assert boildown.read("data").classes == names


@pytest.mark.parametrize(
    ("folders", "reason"), [(["train", "test"], "no classes"), (["only"], "one class"), (["."], "no class folders")]
)
def test_folders_without_two_classes_are_refused(folders, reason):
    class_folders("data", folders)
    with pytest.raises(boildown.InputError, match=reason):
        boildown.read("data")


def test_linked_folders_are_followed_and_loops_are_not():
    images, names = class_folders("elsewhere", "ab")
    Path("data").mkdir()
    for name in "ab":
        Path("data", name).symlink_to(Path("elsewhere", name).absolute())
    Path("data/a/loop").symlink_to(Path("data").absolute())
    assert contents(boildown.read("data")) == expected(images, names)


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_an_archive_reads_as_its_folder_does(form):
    wanted = expected(*class_folders("outer/photos", ["café", "猫"]))
    write("outer/__MACOSX/photos/._x.png", "junk")
    archive = shutil.make_archive("packed", form, "outer")
    assert contents(boildown.read(archive)) == wanted
    Path(archive).write_bytes(Path(archive).read_bytes()[:2048])
    with pytest.raises(boildown.InputError, match="Cannot read"):
        boildown.read(archive)


@pytest.mark.parametrize("name", ["../../../../escaped.png", "a/../../escaped.png", "..\\escaped.png", "/escaped.png"])
def test_an_archive_cannot_write_outside_the_cache(name, tmp_path):
    name = f"{tmp_path}{name}" if name.startswith("/") else name
    with zipfile.ZipFile("bad.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "x")
    with tarfile.open("bad.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    for path in ("bad.zip", "bad.tar"):
        with pytest.raises(boildown.InputError, match="outside the archive"):
            boildown.read(path)
    assert not list(tmp_path.parent.rglob("escaped.png"))


def test_links_in_an_archive_are_left_out(tmp_path):
    class_folders("data", "ab")
    Path("data/a/link").symlink_to(tmp_path)
    os.link("data/a/000.png", "data/a/hard.png")
    found = boildown.inspect(shutil.make_archive("packed", "tar", "data"))
    assert found["skipped_by_reason"] == {"links in the archive": 1}
    assert sum(counts["a"] for counts in found["splits"].values()) == 6


def test_expansion_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION", 1000)
    write("data/a/zeros.png", bytes(5_000_000))
    np.savez_compressed("zeros.npz", images=np.zeros((500, 100, 100), np.uint8), labels=np.arange(500) % 2)
    for path in (
        shutil.make_archive("packed", "zip", "data"),
        shutil.make_archive("packed", "gztar", "data"),
        "zeros.npz",
    ):
        with pytest.raises(boildown.InputError, match="past the limit of 200 times"):
            boildown.read(path)


def test_the_cache_is_reused_until_the_source_changes(monkeypatch):
    reads, real = [], ingest.ingest
    monkeypatch.setattr("boildown.data.cache.ingest", lambda *arguments: reads.append(1) or real(*arguments))
    images, names = class_folders("data", "ab")
    boildown.read("data")
    assert contents(boildown.read("data", size=8)) == expected(images, names) and len(reads) == 1
    before = os.stat("data/a/000.png")
    images[0] = 255 - images[0]
    write("data/a/000.png", encoded(images[0]))
    os.utime("data/a/000.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert contents(boildown.read("data")) == expected(images, names)
    os.rename("data/b", "data/c")
    assert boildown.read("data").classes == ["a", "c"] and len(reads) == 3


def test_many_files_keep_their_order_and_name_the_broken_one():
    images, names = class_folders("data", "ab", each=250)
    assert contents(boildown.read("data")) == expected(images, names)
    write("data/b/499.png", "broken")
    with pytest.raises(boildown.InputError, match=r"b/499\.png"):
        boildown.read("data")


def test_a_damaged_cache_is_made_again(monkeypatch):
    monkeypatch.setenv("BOILDOWN_CACHE", "cache")
    wanted = expected(*class_folders("data", "ab"))
    boildown.inspect("data")
    next(Path("cache").rglob("train.pixels")).write_bytes(b"short")
    assert contents(boildown.read("data")) == wanted


def test_the_holdout_is_stratified_and_keeps_every_class():
    found = boildown.inspect(patterns([500, 25, 3, 1]))["splits"]
    assert (list(found["train"].values()), list(found["test"].values())) == ([400, 20, 2, 1], [100, 5, 1, 0])


def test_the_holdout_ignores_order_and_keeps_duplicates_together():
    images, labels = patterns([30, 30])
    once, twice = (
        boildown.read((images, labels)),
        boildown.read((np.tile(images, (2, 1, 1, 1))[::-1], np.tile(labels, 2)[::-1])),
    )
    assert set(contents(twice, twice.test)) == set(contents(once, once.test))
    assert set(contents(twice, twice.test)).isdisjoint(contents(twice, twice.train))

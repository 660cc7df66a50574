"""What other systems do differently, simulated."""

import gc
import os
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
from samples import class_folders, contents, expected, patterns, write
from trees import grow, reading, table

import boildown
from boildown.data import archives


@pytest.fixture
def mapped_files_stay(monkeypatch):
    """As on Windows, a file cannot be deleted while it is mapped."""
    maps, real_map, real_unlink = [], np.memmap, os.unlink

    def memmap(file, *arguments, **options):
        array = real_map(file, *arguments, **options)
        maps.append((os.fstat(file.fileno()) if hasattr(file, "fileno") else os.stat(file), weakref.ref(array.base)))
        return array

    def unlink(path, *, dir_fd=None):
        status = os.stat(path, dir_fd=dir_fd)
        if any(os.path.samestat(status, own) and alive() for own, alive in maps):
            raise PermissionError(13, "The file is in use", path)
        real_unlink(path, dir_fd=dir_fd)

    monkeypatch.setenv("BOILDOWN_CACHE", "cache")
    monkeypatch.setattr(np, "memmap", memmap)
    monkeypatch.setattr(os, "unlink", unlink)


def test_a_changed_folder_is_read_afresh_while_its_old_copy_is_in_use(mapped_files_stay):
    first = expected(*class_folders("data", "ab"))
    old = boildown.read("data")
    second = expected(*class_folders("data", "ab", seed=1))
    assert contents(boildown.read("data")) == second and contents(old) == first
    del old
    gc.collect()
    class_folders("data", "ab", seed=2)
    boildown.read("data")
    assert len(list(Path("cache").rglob("*.pixels"))) == 1


def test_arrays_leave_no_copy_behind(mapped_files_stay):
    write("cache/memory/killed/train.pixels", "left by a process that was killed")
    write("cache/memory/killed.lock", "")
    images, labels = patterns([5, 5])
    data = boildown.read((images, labels))
    assert not list(Path("cache").rglob("*.pixels")) and contents(data) == expected(images, labels)


def test_classes_of_an_archive_stay_apart_on_a_disk_without_case(monkeypatch):
    grow("{A,a}")
    archive, names = shutil.make_archive("packed", "zip", "d"), []
    monkeypatch.setattr(archives, "open", lambda path, mode: names.append(path) or open(path, mode), raising=False)  # noqa: SIM115
    assert reading(archive)[0] == {"train": {"A": 3, "a": 3}} and len({name.lower() for name in names}) == 6


def test_images_that_a_table_names_count_as_used_whatever_the_separator(monkeypatch):
    table("d/labels.csv", "file,label", zip([file.replace("/", "\\") for file in grow("x/y")], "aab", strict=True))
    monkeypatch.setattr(os, "sep", "\\")
    assert reading() == ({"train": {"a": 2, "b": 1}}, "")

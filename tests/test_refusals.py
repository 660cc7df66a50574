"""What the reader cannot use is named, and a refusal points at its cause."""

import errno
import os

import numpy as np
import pytest
import torch
from PIL import Image
from samples import contents, encoded, expected, patterns, write
from torch.utils.data import TensorDataset, random_split
from trees import grow, picture, reading, refusal, table

import boildown
from boildown.data import cache

IMAGES, LABELS = patterns([10, 10], (8, 8))


@pytest.mark.parametrize("form", ["TIFF", "GIF", "PNG", "WEBP"])
def test_further_pages_are_named(form):
    grow("{cat,dog}")
    write(
        f"d/dog/stack.{form}", encoded(picture("a"), form, save_all=True, append_images=[Image.fromarray(picture("b"))])
    )
    write(f"d/dog/single.{form}", encoded(picture("c"), form))
    assert f"first page or frame of images in the train split that have more (1): 'dog/stack.{form}'" in reading()[1]


@pytest.mark.parametrize("name", ["no_label", "unlabeled", "Untagged", "Not labelled", "unlabelled_images", "unsorted"])
@pytest.mark.parametrize("above", ["", "{train,test}/"])
def test_a_folder_of_untagged_images_is_no_class(name, above):
    grow(f"{above}{{cat,dog,{name}}}")
    found, notes = reading()
    assert found["train"] == {"cat": 3, "dog": 3} and f"{name}/'" in notes


def test_untagged_images_are_no_second_class_unless_they_are_declared():
    grow("{cat,no_label}")
    assert "only one class" in refusal()
    write("d/boildown_classes.json", '{"cat": "cat", "no_label": "other"}')
    assert boildown.read("d").classes == ["cat", "other"]


@pytest.mark.parametrize("folders", ["Images{1,2}", "images", "photos", "."])
@pytest.mark.parametrize("name", ["labels.xlsx", "export.json", "export.csv"])
def test_a_refusal_names_the_labels_that_it_passed_over(folders, name):
    grow(folders)
    table(f"d/{name}", "url,choice", [("https://host/?id=a", "cat"), ("https://host/?id=b", "dog")])
    assert name in refusal()


def test_a_refusal_names_the_argument_at_fault():
    grow("{cat,dog}", root="good")
    grow(".", root="bad")
    assert refusal("good", test="bad").startswith("In the test data (--test): Found 3 images")
    assert refusal("bad", test="good").startswith("In the training data (DATA): Found 3 images")


def labelled(shift=0, **attributes):
    return type("Birds", (TensorDataset,), attributes)(torch.tensor(IMAGES + shift), torch.tensor(LABELS + shift))


def test_the_list_from_random_split_is_explained():
    assert "dict of splits" in refusal(random_split(labelled(), [15, 5], torch.Generator().manual_seed(0)))


@pytest.mark.parametrize("second", [{"target_transform": abs}, {}])
def test_parts_of_joined_datasets_may_have_shifted_labels(second):
    both = labelled(classes=["ant", "bee"]) + labelled(2, classes=["cow", "dog"], **second)
    train, test = random_split(both, [30, 10], torch.Generator().manual_seed(0))
    found = contents(boildown.read({"train": train, "test": test}))
    assert found == expected([*IMAGES, *IMAGES + 2], np.r_[LABELS, LABELS + 2])


def test_a_cache_that_cannot_be_written_serves_what_it_has_and_gives_one_message(monkeypatch):
    def denied(path, **_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    grow("{cat,dog}")
    boildown.read("d")
    monkeypatch.setattr(cache, "FileLock", denied)
    assert boildown.read("d").classes == ["cat", "dog"]
    for message in (refusal(size=4), refusal((IMAGES, LABELS))):
        assert "Read-only file system. Set BOILDOWN_CACHE" in message

"""What a run concludes from the images before its first step: whether to mirror, and where to start."""

import numpy as np
import pytest
import torch

import boildown
from boildown.training.statistics import is_mirror_safe

BRIEF = {"ipc": 1, "steps": 0, "check": False}


def badges(names, each=60):
    """Noisy squares in each class's colour. `west` and `east` differ only in which half has a small light mark."""
    random, images = np.random.default_rng(0), []
    for name in np.repeat(names, each):
        colour = np.random.default_rng(0 if name in ("west", "east") else int(name)).random(3)
        image = 0.6 * colour + 0.2 * random.random((16, 16, 3))
        if name in ("west", "east"):
            image[7:9, slice(3, 5) if name == "west" else slice(11, 13)] += 0.2
        images.append(image)
    return (255 * np.stack(images)).astype(np.uint8), np.repeat(names, each)


@pytest.mark.parametrize("others", [0, 2, 250])
def test_one_pair_of_mirror_images_stops_mirroring_however_many_classes_there_are(others):
    plain = [str(number + 1) for number in range(others)]
    assert not is_mirror_safe(boildown.read(badges([*plain, "west", "east"], 30)).train)
    assert not others or is_mirror_safe(boildown.read(badges(plain, 30)).train)


def test_the_user_can_overrule_the_judgement():
    for names, judged in ((["1", "2"], True), (["west", "east"], False)):
        made = [
            boildown.distill(badges(names), flip=flip, **BRIEF).protocol.recipe.flip for flip in (None, True, False)
        ]
        assert made == [judged, True, False]


def test_a_set_mirrors_only_while_all_its_stages_allow_it():
    safe, unsafe = (boildown.distill(badges(names), growing=True, **BRIEF) for names in (["1", "2"], ["west", "east"]))
    assert not boildown.distill(badges(["west", "east"]), memory=safe, **BRIEF).protocol.recipe.flip
    assert not boildown.distill(badges(["1", "2"]), memory=unsafe, **BRIEF).protocol.recipe.flip
    assert boildown.distill(badges(["3", "4"]), memory=safe, **BRIEF).protocol.recipe.flip


@pytest.mark.parametrize(("pictures", "marked"), [(10, 1), (40, 3), (100, 1), (100, 7)])
@pytest.mark.parametrize("background", ["flat", "textured"])
def test_a_mark_that_less_than_a_crowd_has_is_not_in_the_starts(pictures, marked, background):
    random = np.random.default_rng(0)
    images, labels = random.integers(40, 120, (2 * pictures + 8, 24, 24)), np.arange(2 * pictures + 8) % 2
    images[:, :10] = 64 if background == "flat" else images[:, :10]
    mark = random.random((10, 24)) < 0.3
    images[: 2 * marked : 2, :10][:, mark] = 255
    images = images.astype(np.uint8)
    small = boildown.distill((images[:-8], labels[:-8]), test=(images[-8:], labels[-8:]), **BRIEF | {"ipc": 6})
    margins = small.images[small.labels == 0, 0, :10]
    contrast = margins[:, torch.from_numpy(mark)].mean(1) - margins[:, torch.from_numpy(~mark)].mean(1)
    assert 255 * contrast.mean().abs() < (1 if background == "flat" else 8)

import logging

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import patterns, rng
from scenes import frames, scenes
from torch.nn import functional

import boildown
from boildown.data.corpus import Shelf
from boildown.engine.copies import neighbours
from boildown.engine.starts import starts_again
from boildown.ops.likeness import closest, copy_excess, unit_rows


def likeness(images, real):
    """[images, real] correlations, mirrored or not."""
    return torch.maximum(unit_rows(images) @ unit_rows(real).T, unit_rows(images.flip(3)) @ unit_rows(real).T)


def detail(images):
    return images - functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)


def floats(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def with_other_tests(images, labels, **columns):
    test = {"x_test": scenes(4, images.shape[1], seed=77), "y_test": np.arange(4) % 2}
    np.savez("data.npz", x_train=images, y_train=labels, **test, **columns)
    return boildown.read("data.npz")


@given(st.integers(0, 1000), st.integers(1, 12), st.integers(1, 50))
def test_the_closest_of_each_group_match_a_plain_search(seed, count, chunk):
    images, real = torch.rand(43, 1, 4, 4, generator=rng(seed)).split([3, 40])
    groups = torch.randint(15, (40,), generator=rng(seed))
    count, table = min(count, len(groups.unique())), likeness(images, real)
    best = torch.stack([table[:, groups == group].amax(1) for group in groups.unique()], 1).topk(count).values
    found, position, _ = closest(images, real.split(chunk), count, groups)
    torch.testing.assert_close((found, table.gather(1, position)), (best, best))


def test_copies_are_recognised_through_contrast_and_duplicates_but_a_crowd_is_not_a_copy():
    real = torch.rand(8, 1, 8, 8, generator=rng())
    images = torch.stack([0.3 * real[0] + 0.5, real[0] + 0.5 * real[1], real.mean(0)])
    assert (copy_excess(images, real.expand(3, -1, -1, -1, -1)) > 0).tolist() == [True, True, False]
    alike = real[:1] + 0.01 * real
    assert copy_excess(real[:1], alike[None, :3]) > 0 > copy_excess(real[:1], alike[None])


@pytest.mark.parametrize("shape", [(12, 12), (12, 12, 3)])
@pytest.mark.parametrize(("steps", "form"), [(0, "pixels"), (60, "pixels"), (20, "tiles"), (20, "haba"), (20, "basis")])
def test_by_default_no_image_is_copied_even_from_tiny_or_repetitive_classes(shape, steps, form):
    images, labels = patterns([60, 25, 3, 1], shape)
    images[60:85] = images[60]
    data = boildown.read((images, labels))
    small = boildown.distill(data, ipc=3, steps=steps, form=form, check=False)
    real, unseen = next(data.train.chunks()), boildown.read(patterns([75] * 4, shape, seed=1)).train
    assert small.labels.bincount().tolist() == [len(small) // 4] * 4
    distinct = torch.cat([torch.tensor([True]), (real[1:] != real[:-1]).flatten(1).any(1)])
    for c in range(4):
        rows, own = likeness(small.images[small.labels == c], real[distinct]), data.train.labels[distinct] == c
        best, which = rows.topk(2)
        assert (((1 - best[:, 0]) / (1 - best[:, 1]))[own[which[:, 0]]] > 0.45).all()
        # Any two images of a class correlate near 0.9 here, so members are judged beside images that were never seen.
        assert rows.max() < likeness(small.images[small.labels == c], unseen.images(unseen.members[c])).max() + 0.05
    assert likeness(small.images[small.labels % 2 == 1], real).max() < 0.6


def test_rare_classes_are_not_sacrificed():
    data = boildown.read(patterns([500, 25, 3, 1]), test=patterns([20] * 4, seed=1))
    small = boildown.distill(data, ipc=10, steps=100, check=False)
    result = boildown.evaluate(small, data, network="cnn", runs=1, baseline=False)["overall"]
    assert min(list(result["per_class"].values())[:3]) > 0.8 and result["per_class"]["3"] > 0.2


@pytest.mark.parametrize("each", [3, 12, 40])
def test_frames_of_one_clip_are_no_crowd_among_other_pictures(each):
    stills = scenes(80, 24)
    data = with_other_tests(np.concatenate([stills, frames(stills[:1], each)]), np.arange(80 + each) // 40 % 2)
    near = neighbours(floats(stills[:1]), data.train, 0)
    assert copy_excess(floats(stills[:1]), near) > 0
    assert len(likeness(near[0], floats(stills)).argmax(1).unique()) == 8


def test_a_long_clip_weighs_as_one_picture_in_the_starts():
    stills = scenes(40, 24)
    data = with_other_tests(np.concatenate([stills, frames(stills[:1], 300)]), np.r_[np.arange(40) // 20, [0] * 300])
    starts = starts_again(boildown.distill(data, ipc=5, steps=0, check=False), data.train)
    assert len(starts[0]) >= 4 and likeness(detail(starts[0]), detail(floats(stills))).max() < 0.5


@pytest.mark.parametrize(("clips", "steps"), [(1, 0), (2, 0), (5, 0), (3, 30)])
def test_a_few_clips_leave_no_scene_in_the_set_or_the_report(clips, steps, caplog):
    stills = scenes(2 * clips, 24)
    data = with_other_tests(frames(stills, 30), np.arange(60 * clips) // (30 * clips))
    with caplog.at_level(logging.WARNING, "boildown"):
        small = boildown.distill(data, ipc=3, steps=steps, check=False)
    real = torch.cat(list(data.train.chunks()))
    assert "different pictures" in caplog.text and not any(map(len, starts_again(small, data.train)))
    assert likeness(small.images, real).max() < 0.8 and likeness(detail(small.images), detail(real)).max() < 0.3


def test_a_named_group_is_one_picture_too():
    images, labels = scenes(40, 24), np.arange(40) // 20
    np.savez("named.npz", images=images, labels=labels, group=np.where(labels, np.arange(40), np.arange(40) % 4))
    assert boildown.read("named.npz").train.classes_with_fewer(8) == [0]


def test_ordinary_data_is_never_grouped_whole(monkeypatch):
    data = with_other_tests(scenes(100, 24), np.arange(100) % 2)
    monkeypatch.setattr(Shelf, "groups", property(lambda _: pytest.fail("That takes seconds on a large split.")))
    assert len(boildown.distill(data, ipc=2, steps=1, check=False)) == 4

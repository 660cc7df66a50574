import io
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from samples import encoded, patterns
from scenes import as_bytes, frames, scenes

import boildown
from boildown.data import lookalikes
from boildown.data.lookalikes import Stack, find_groups


def groups_of(images, labels=None, named=None, hashes=None):
    pixels, count = images.transpose(0, 3, 1, 2), len(images)
    if hashes is None:
        hashes = np.unique(images.reshape(count, -1), axis=0, return_inverse=True)[1]
    labels = np.zeros(count, int) if labels is None else labels
    named = np.full(count, -1) if named is None else np.array(named)
    return find_groups(Stack(pixels.__getitem__, pixels.shape[1:], labels, hashes, named)).tolist()


def as_jpeg(images):
    files = (io.BytesIO(encoded(image.squeeze(), "JPEG", quality=85)) for image in images)
    return np.stack([np.asarray(Image.open(file)) for file in files]).reshape(images.shape)


CHANGES = {
    "shifted": lambda images: np.pad(images, [(0, 0), (1, 0), (0, 1), (0, 0)])[:, :-1, 1:],
    "noisy": lambda images: as_bytes(images + np.random.default_rng(0).normal(0, 4, images.shape)),
    "mirrored": lambda images: images[:, :, ::-1],
    "darker": lambda images: as_bytes(0.6 * images + 10),
    "re-encoded": as_jpeg,
}


@pytest.mark.parametrize(("side", "channels"), [(28, 1), (32, 3), (96, 3)])
@pytest.mark.parametrize("names", [*([name] for name in CHANGES), list(CHANGES)], ids=" ".join)
def test_a_changed_copy_is_the_same_picture_and_no_other_is(names, side, channels):
    copies = stills = scenes(20, side, channels)
    for name in names:
        copies = CHANGES[name](copies)
    assert groups_of(np.concatenate([stills, copies])) == 2 * list(range(20))


def test_clips_longer_than_a_block_are_whole_among_other_pictures():
    images = np.concatenate([frames(scenes(2), 300), scenes(400, seed=1)])
    assert groups_of(images) == [0] * 300 + [300] * 300 + list(range(600, 1000))


def test_groups_do_not_depend_on_order():
    noise = np.random.default_rng(0).normal(0, 22, (300, 32, 32, 3))  # So much that some are found, and some not.
    images, order = as_bytes(scenes(100).repeat(3, 0) + noise), np.random.default_rng(1).permutation(300)
    before, after = np.array(groups_of(images))[order], np.array(groups_of(images[order]))
    assert 110 < len(set(before)) < 290
    assert np.array_equal(before[:, None] == before, after[:, None] == after)


def test_plain_strokes_are_not_merged_though_they_correlate():
    def stroke(width, lean):
        picture = Image.new("L", (112, 112))
        ImageDraw.Draw(picture).line([(56 - lean, 16), (56 + lean, 96)], 255, width)
        return np.asarray(picture.resize((28, 28), Image.BILINEAR))[..., None]

    strokes = np.stack([stroke(width, lean) for width in (11, 14, 17) for lean in (0, 3, 6)])
    assert np.corrcoef(strokes.reshape(9, -1))[np.triu_indices(9, 1)].max() > 0.97
    assert groups_of(strokes) == list(range(9))


def test_tiny_pictures_of_one_pattern_are_not_merged():
    assert groups_of(patterns([600])[0]) == list(range(600))


def test_colour_tells_pictures_apart():
    shape = scenes(1, channels=1)
    assert groups_of(np.concatenate([shape * np.uint8(colour) for colour in ([1, 0, 0], [0, 1, 0])])) == [0, 1]


def test_equal_hashes_join_only_equal_pixels():
    images = np.concatenate([np.full((2, 32, 32, 3), 7, np.uint8), np.full((1, 32, 32, 3), 9, np.uint8), scenes(2)])
    assert groups_of(images, hashes=np.array([1, 1, 2, 3, 3])) == [0, 0, 2, 3, 4]


def test_a_fixed_camera_does_not_make_all_classes_one_picture():
    images = as_bytes(scenes(1) + np.random.default_rng(0).normal(0, 3, (40, 32, 32, 3)))
    assert len(set(groups_of(images))) == 1
    assert len(set(groups_of(images, labels=np.arange(40) % 2))) > 20


def test_named_groups_join_those_that_are_found():
    images = np.concatenate([frames(scenes(1), 2), scenes(4, seed=1)])
    assert groups_of(images, named=[-1, 5, 5, 0, -1, 0]) == [0, 0, 0, 3, 4, 3]


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), min_size=1, max_size=30))
def test_joining_pairs_gives_connected_components(pairs):
    slow = list(range(20))
    for a, b in pairs:
        slow = [min(slow[a], slow[b]) if group in (slow[a], slow[b]) else group for group in slow]
    assert lookalikes._joined(np.arange(20), *np.array(pairs).T).tolist() == slow


def test_a_split_and_its_subsets_know_their_groups():
    data = boildown.read((frames(scenes(4), 3), np.arange(12) // 6), test=(scenes(2, seed=1), [0, 1]))
    assert data.train.groups.tolist() == [0, 0, 0, 3, 3, 3, 6, 6, 6, 9, 9, 9]
    some, others = data.train.subset(torch.tensor([4, 11])), data.train.subset(torch.tensor([0, 3]))
    assert (some.groups.tolist(), some.also_in(others).tolist()) == ([3, 9], [True, False])


def test_look_alikes_are_found_across_sources_of_different_depth_and_channels():
    stills = scenes(8, channels=1)
    test = frames(stills[4:], 1).repeat(3, 3).astype(np.float32) / 255
    data = boildown.read((stills[:6], np.arange(6) % 2), test=(test, np.arange(4) % 2))
    assert data.test.also_in(data.train).tolist() == [True, True, False, False]
    assert data.train.also_in(data.test).tolist() == [False] * 4 + [True] * 2


def test_groups_are_found_once_for_each_state_of_a_source(monkeypatch):
    searches = []
    monkeypatch.setattr(lookalikes, "find_groups", lambda stack: searches.append(1) or find_groups(stack))
    for clips in (4, 5):
        Path("clips.npz").unlink(missing_ok=True)
        np.savez("clips.npz", images=frames(scenes(clips), 2), labels=np.arange(2 * clips) // 2 % 2)
        for _ in range(2):
            data = boildown.read("clips.npz")
            assert len(torch.cat([data.train.groups, data.test.groups]).unique()) == clips
    assert len(searches) == 2

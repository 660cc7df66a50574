"""However data is passed, one unit more or less moves a private run's sums by at most 1, or one side is refused."""

import io
import itertools
import json
import shutil
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from samples import encoded, patterns, write
from scenes import frames, scenes
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, SubsetRandomSampler
from trees import table

import boildown
from boildown.data.dataset import Data
from boildown.data.options import described
from boildown.data.units import open_private, unit_name, units_of
from boildown.privacy.mechanism import Curator

# Clips of 4, 4, 4, 4 and 3 frames in each class, which a quota cannot share out evenly.
CLIP = np.repeat(np.arange(10), [4, 4, 4, 4, 3] * 2)
IMAGES = frames(scenes(10), 4)[np.arange(40) % 20 != 19, ::2, ::2]
LABELS = np.array(["ant", "bee"])[CLIP // 5]
TEST = scenes(6, seed=1)[:, ::2, ::2], ["ant", "bee"] * 3
FRESH = map("source{}".format, itertools.count())


class Release(NamedTuple):
    public: tuple
    sums: torch.Tensor


def release(source, test=None, size=None, photo_size=None):
    data = Data(open_private(source, size, test, photo_size=photo_size))
    train = data.train
    directions = torch.randn(int(np.prod(data.shape)), 200, generator=torch.Generator().manual_seed(0))
    # Every image gives a long row of its own, so that any change to a second one shows.
    curator = Curator(train.images, train.labels, torch.from_numpy(units_of(train.part)), len(data.classes), 1e-7)
    sums = curator.sums(lambda images: (images.flatten(1) @ directions).sin(), 200, 1.0)
    return Release((data.classes, data.shape, unit_name(data.corpus)), sums)


def assert_neighbours(first, second):
    assert first.public == second.public and (first.sums - second.sums).norm() < 1.001


def refusal(source, **options):
    with pytest.raises(boildown.InputError, match="In a private run") as caught:
        release(source, **options)
    return str(caught.value)


def folders(rows, images=IMAGES, labels=LABELS):
    root = next(FRESH)
    for i in rows:
        write(f"{root}/{labels[i]}/{i}.png", encoded(images[i]))
    return root


def with_masks(rows):
    root = folders(rows)
    for i in rows:
        write(f"{root}/{LABELS[i]}/{i}_mask.png", encoded((IMAGES[i, ..., 0] > 128) * np.uint8(255)))
    return root


def file_table(rows, grouped=False):
    root = folders(rows, labels=["all"] * len(LABELS))
    table(f"{root}/labels.csv", "file,label,group", [(f"{i}.png", LABELS[i], CLIP[i] if grouped else "") for i in rows])
    return root


def pixel_table(rows):
    header = ",".join(["label", *(f"p{i}" for i in range(64))])
    table(path := f"{next(FRESH)}.csv", header, [(LABELS[i], *IMAGES[i, ::2, ::2, 0].ravel()) for i in rows])
    return path


def parquet(rows, **columns):
    columns = {"image": [encoded(IMAGES[i]) for i in rows], "label": LABELS[rows], **columns}
    pq.write_table(pa.table(columns), path := f"{next(FRESH)}.parquet")
    return path


def shard(rows):
    with tarfile.open(path := f"{next(FRESH)}.tar", "w") as tar:
        for i, field in itertools.product(rows, ("png", "cls")):
            content, member = (
                encoded(IMAGES[i]) if field == "png" else LABELS[i].encode(),
                tarfile.TarInfo(f"{i}.{field}"),
            )
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def npz(rows, **arrays):
    np.savez(path := f"{next(FRESH)}.npz", **{"images": IMAGES[rows], "labels": LABELS[rows]} | arrays)
    return path


def arrays(rows):
    return IMAGES[rows], LABELS[rows]


class Wrapped(Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


def dataset(rows=slice(None)):
    return Wrapped(list(zip(*arrays(rows), strict=True)))


def with_test(source):
    return boildown.read(source, test=TEST)


def twice(part):
    return ConcatDataset([part, Subset(part, range(len(part)))])


BY_IMAGE = {
    "folders": folders,
    "masks": with_masks,
    "table": file_table,
    "pixel table": pixel_table,
    "archive": lambda rows: shutil.make_archive(next(FRESH), "zip", folders(rows)),
    "parquet": parquet,
    "shard": shard,
    "npz": npz,
    "arrays": arrays,
    "int64": lambda rows: (IMAGES[rows].astype(np.int64), LABELS[rows]),
    "floats": lambda rows: (IMAGES[rows] / 255, LABELS[rows]),
    "dataset": dataset,
    "subset": lambda rows: Subset(dataset(), rows),
    "oversampled": lambda rows: Subset(dataset(), [*rows] * 3),
    "joined to itself": lambda rows: twice(dataset(rows)),
    "loader": lambda rows: DataLoader(dataset(), sampler=SubsetRandomSampler(rows)),
    "oversampled and read": lambda rows: with_test(Subset(dataset(), [*rows] * 3)),
    "read with a test split": lambda rows: with_test(arrays(rows)),
    "split": lambda rows: with_test(arrays(rows)).train,
    "oversampled split": lambda rows: twice(with_test(arrays(rows)).train),
}
BY_GROUP = {
    "groups": lambda rows: (*arrays(rows), CLIP[rows]),
    "table of groups": lambda rows: file_table(rows, grouped=True),
    "parquet of groups": lambda rows: parquet(rows, group=CLIP[rows]),
    "npz of groups": lambda rows: npz(rows, groups=CLIP[rows]),
    "split of groups": lambda rows: twice(with_test((*arrays(rows), CLIP[rows])).train),
}
ALL = np.arange(len(CLIP))


@pytest.mark.parametrize("way", [*BY_IMAGE, *BY_GROUP])
def test_one_unit_moves_the_sums_by_at_most_one(way):
    make, units = (BY_IMAGE[way], ALL) if way in BY_IMAGE else (BY_GROUP[way], CLIP)
    whole, neighbours = make(ALL), [make(ALL[units != units[row]]) for row in (0, 37)]
    for test in (None, TEST):
        first = release(whole, test)
        assert first.public[2] == ("image" if way in BY_IMAGE else "group") and first.sums.norm() > 1.5
        for source in neighbours:
            assert_neighbours(first, release(source, test))


def test_the_hold_out_of_data_that_was_read_is_made_again():
    for rows in (ALL, ALL[1:]):
        assert (release(boildown.read(arrays(rows))).sums - release(arrays(rows)).sums).norm() < 1e-3


@pytest.mark.parametrize(
    "use",
    [
        lambda data: (data, TEST),
        lambda data: (boildown.read(data, test=TEST), None),
        lambda data: (data.train, None),
        lambda data: (data.train, data.test),
        lambda data: (data.test, TEST),
        lambda data: (boildown.read(data.train), None),
        lambda data: (data.train.subset(torch.arange(30)), None),
        lambda data: (Subset(data.train, range(30)), None),
        lambda data: (DataLoader(data.train), None),
        lambda data: (data.train + data.train, None),
        lambda data: (Wrapped(data.train), None),
        lambda data: ({"train": data.train, "test": data.test}, None),
    ],
)
def test_a_hold_out_by_quota_that_cannot_be_undone_is_refused(use):
    source, test = use(boildown.read(arrays(ALL)))
    assert "Pass the source itself" in refusal(source, test=test)


def test_a_test_split_whose_scale_was_fitted_is_not_trained_on():
    data = boildown.read(TEST, test=(IMAGES / 255, LABELS))
    assert "fitted the scale" in refusal(data.test) and "fitted the scale" in refusal(data.train + data.test)


def test_declared_classes_are_kept_without_images():
    numbers, names = np.r_[1, 2 * (CLIP[1:] // 5)], np.array(["bee", "rare", "ant"])
    for rows in (ALL, ALL[1:]):
        path = npz(rows, labels=numbers[rows], classes=names)
        listed = described((IMAGES[rows], names[numbers[rows]]), classes=names)
        mapped = folders(rows, labels=names[numbers])
        write(f"{mapped}/boildown_classes.json", json.dumps({name: name for name in names}))
        for source in (path, listed, mapped, boildown.read(path), with_test(path).train):
            assert release(source).public[0] == names.tolist()
        assert release(path, test=(TEST[0], ["rare"] * 6)).public[0] == names.tolist()
    assert "left out a class" in refusal(Wrapped(with_test(path).train))


def changed(values, first):
    return [first, *values[1:]]


GREY = IMAGES[..., 0]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ((IMAGES, changed(LABELS, "wasp")), "class 'wasp'. List all with --classes"),
        ((IMAGES, ["Ant"] * 10 + [*LABELS[10:]]), "'Ant', 'ant' are about as common"),
        ((changed(GREY, IMAGES[0]), LABELS), "in colour"),
        ((changed(GREY.repeat(9, 1).repeat(9, 2), GREY[0]), LABELS), "Pass --size"),
        ((IMAGES, LABELS, changed([-1] * len(ALL), 5)), "Only one group"),
        ({"train": arrays(ALL), "test": (TEST[0][:1], ["ant"])}, "only one image or group"),
        ((changed(GREY.astype(np.uint16), GREY[0] * np.uint16(200)), LABELS), "scale of these pixel values"),
        ((changed((GREY // 64).astype(int), GREY[0].astype(int)), LABELS), "scale of these pixel values"),
    ],
    ids=["class", "spelling", "colour", "size", "groups", "test split", "depth", "levels"],
)
def test_what_one_image_decides_for_all_is_refused(source, words):
    assert words in refusal(source) and words in refusal(boildown.read(source))


def test_a_spelling_that_is_declared_or_far_ahead_stands():
    tied = described((IMAGES, ["Ant"] * 10 + [*LABELS[10:]]), classes="ANT,bee")
    assert release(tied).public[0] == ["ANT", "bee"]
    assert release((IMAGES, changed(LABELS, "Ant"))).public[0] == ["ant", "bee"]


@pytest.mark.parametrize(("odd", "photo_size"), [((8, 8), None), ((130, 4), (16, 16))])
def test_no_one_picture_decides_the_size(odd, photo_size):
    shapes = []
    for count in range(14):  # Pictures of another size, beside 10 of the usual one.
        pictures = [*GREY[:10, :12, :12], *(np.resize(GREY[i], odd) for i in range(count))]
        source = folders(range(len(pictures)), pictures, np.arange(len(pictures)) % 2)
        try:
            shapes.append(release(source, photo_size=photo_size).public[1])
        except boildown.InputError as error:
            assert "Pass --size" in str(error)
            shapes.append(None)
    assert len(set(shapes) - {None}) > 1 and shapes.count(None) <= 3
    assert all(None in pair or pair[0] == pair[1] for pair in itertools.pairwise(shapes))


@pytest.mark.parametrize("kind", [np.int16, np.uint16, np.int32, np.uint32, np.int64])
@pytest.mark.parametrize("dimmed", [1, 3])
def test_levels_in_any_integer_type_are_8_bit(kind, dimmed):
    levels = IMAGES // dimmed
    assert_equal = torch.testing.assert_close
    assert_equal(release((levels.astype(kind), LABELS)).sums, release((levels, LABELS)).sums, atol=1e-3, rtol=0)
    test = open_private((levels.astype(kind), LABELS), None, (levels[:4].astype(kind), LABELS[:4]))
    assert_equal(Data(test).test[0][0], torch.tensor(levels[0]).permute(2, 0, 1) / 255)


def test_names_in_doubt_must_be_settled():
    named = type("Named", (Wrapped,), {"classes": ["ant", "bee", "wasp"]})(list(zip(IMAGES, CLIP // 5, strict=True)))
    assert "--classes" in refusal(named)
    assert release(described(named, classes=named.classes)).public[0] == named.classes
    assert release(described(named, classes="1,0")).public[0] == ["1", "0"]


def test_a_mask_without_its_image_is_refused():
    Path(root := with_masks(ALL), "ant/0.png").unlink()
    assert "are masks" in refusal(root)


@pytest.mark.parametrize(
    ("extra", "words"), [("docs/0.png", "only because it is small"), ("again/ant/0.png", "their originals")]
)
def test_files_that_are_left_out_because_of_others_are_refused(extra, words):
    write(f"{(root := folders(ALL))}/{extra}", encoded(IMAGES[0]))
    assert words in refusal(root)


def test_the_larger_of_two_datasets_is_not_read():
    root = folders([0, 1, 20, 21], images=IMAGES[:, :4, :4])
    images, labels = patterns([60, 60])
    np.savez(f"{root}/more.npz", images=images, labels=labels)
    assert "two datasets" in refusal(root)


def test_a_file_has_one_group():
    root = file_table(ALL, grouped=True)
    write(f"{root}/labels.csv", Path(root, "labels.csv").read_text() + "0.png,ant,9\n")
    with pytest.raises(boildown.InputError, match="a second group"):
        release(root)

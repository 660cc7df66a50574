import gzip
import json
import os
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from samples import contents, encoded, expected, patterns, write

import boildown

IMAGES, LABELS = patterns([5, 5])
TEST_IMAGES, TEST_LABELS = patterns([2, 3], seed=1)
NAMES = np.array(["wren", "heron"])


def assert_splits(data, names=("0", "1"), images=IMAGES, test_images=TEST_IMAGES):
    assert data.classes == list(names)
    assert contents(data, data.train) == expected(images, np.array(names)[LABELS])
    assert contents(data, data.test) == expected(test_images, np.array(names)[TEST_LABELS])


def write_idx(folder, suffix=".gz"):
    for split, arrays in (("train", (IMAGES[..., 0], LABELS)), ("t10k", (TEST_IMAGES[..., 0], TEST_LABELS))):
        for role, array in zip(("images-idx3", "labels-idx1"), arrays, strict=True):
            raw = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()
            write(f"{folder}/{split}-{role}-ubyte{suffix}", gzip.compress(raw) if suffix else raw)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx(suffix):
    write_idx("data", suffix)
    assert_splits(boildown.read("data"), images=IMAGES[..., 0], test_images=TEST_IMAGES[..., 0])
    path = Path(f"data/train-images-idx3-ubyte{suffix}")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(boildown.InputError, match=r"ends before|Cannot read"):
        boildown.read("data")


@pytest.mark.parametrize("keys", ["train_images train_labels test_images test_labels", "x_train y_train x_test y_test"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npz(keys, order):
    arrays = np.array(IMAGES, order=order), LABELS[:, None], TEST_IMAGES, TEST_LABELS[:, None]
    np.savez_compressed("data.npz", class_names=NAMES, **dict(zip(keys.split(), arrays, strict=True)))
    assert_splits(boildown.read("data.npz"), NAMES.tolist())


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_pickle_cannot_run_code():
    np.savez("data.npz", images=IMAGES, labels=np.array([Trap()] * 10))
    write("cifar/data_batch_1", pickle.dumps(Trap()))
    write("cifar/batches.meta", pickle.dumps({"label_names": ["a", "b"]}))
    for source in ("data.npz", "cifar"):
        with pytest.raises(boildown.InputError, match=r"never loaded|was not run"):
            boildown.read(source)
    assert not Path("ran").exists()


@pytest.mark.parametrize("hundred", [False, True])
@pytest.mark.parametrize("protocol", [None, 2, 5])
def test_cifar(hundred, protocol):
    big, big_test = (images.repeat(4, 1).repeat(4, 2) for images in (IMAGES, TEST_IMAGES))
    files = ("train", "test") if hundred else ("data_batch_1", "test_batch")
    prefix = "fine_" * hundred
    for file, images, labels in zip(files, (big, big_test), (LABELS, TEST_LABELS), strict=True):
        rows = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        if protocol:
            write(f"cifar/in/{file}", pickle.dumps({"data": rows, f"{prefix}labels": labels.tolist()}, protocol))
        else:
            write(
                f"cifar/in/{file}.bin", np.column_stack([1 - labels] * hundred + [labels, rows]).astype("u1").tobytes()
            )
    if protocol:
        write(
            f"cifar/in/{'meta' if hundred else 'batches.meta'}", pickle.dumps({f"{prefix}label_names": NAMES.tolist()})
        )
    else:
        write(f"cifar/in/{'fine_label_names' if hundred else 'batches.meta'}.txt", "wren\nheron\n\n")
    assert_splits(boildown.read(shutil.make_archive("cifar", "gztar", "cifar")), NAMES.tolist(), big, big_test)


def test_tiny_imagenet():
    for i, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        write(f"tiny/train/n{label}/images/{i}.JPEG", encoded(image))
    for i, image in enumerate(TEST_IMAGES):
        write(f"tiny/val/images/val_{i}.JPEG", encoded(image))
        write(f"tiny/test/images/test_{i}.JPEG", encoded(255 - image))
    write(
        "tiny/val/val_annotations.txt", "".join(f"val_{i}.JPEG\tn{c}\t0\t0\t1\t1\n" for i, c in enumerate(TEST_LABELS))
    )
    assert_splits(boildown.read("tiny"), ["n0", "n1"])


def test_cub_follows_its_split_file():
    labels, names = [*LABELS, *TEST_LABELS], ["001.Wren", "002.Heron"]
    for i, image in enumerate([*IMAGES, *TEST_IMAGES]):
        write(f"cub/CUB/images/{names[labels[i]]}/{i}.jpg", encoded(image))
    tables = {
        "images": [f"{names[label]}/{i}.jpg" for i, label in enumerate(labels)],
        "image_class_labels": [label + 1 for label in labels],
        "train_test_split": [1] * 10 + [0] * 5,
        "classes": names,
    }
    for file, values in tables.items():
        write(f"cub/CUB/{file}.txt", "".join(f"{i + 1} {value}\n" for i, value in enumerate(values)))
    write("cub/attributes.txt", "1 wing")
    assert_splits(boildown.read("cub"), names)


def write_parquet(path, images, labels, names=None, **columns):
    features = {"info": {"features": {"bird": {"_type": "ClassLabel", "names": names}}}}
    table = {"photo": [{"bytes": encoded(image), "path": None} for image in images], "bird": list(labels), **columns}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table, metadata={"huggingface": json.dumps(features)} if names else None), path)


def test_parquet_shards_with_their_own_column_names_and_class_orders():
    for i, rows in enumerate((slice(4), slice(4, None))):
        path = f"hub/data/train-0000{i}-of-00002.parquet"
        write_parquet(path, IMAGES[rows], LABELS[rows], ["wren", "heron"], year=LABELS[rows] + 2000)
    write_parquet("hub/data/test-00000-of-00001.parquet", TEST_IMAGES, 1 - TEST_LABELS, ["heron", "wren"])
    write_parquet("hub/data/unlabeled-00000-of-00001.parquet", IMAGES, [-1] * 10, ["wren", "heron"])
    write("hub/figure.png", encoded(IMAGES[0]))
    assert_splits(boildown.read("hub"), ["wren", "heron"])


def test_parquet_test_split_without_labels_gives_way_to_validation():
    for split, images, labels in (
        ("train", IMAGES, LABELS),
        ("validation", TEST_IMAGES, TEST_LABELS),
        ("test", IMAGES, [-1] * 10),
    ):
        write_parquet(f"hub/{split}.parquet", images, labels, ["wren", "heron"])
    assert_splits(boildown.read("hub"), ["wren", "heron"])


def test_parquet_with_two_possible_label_columns_is_not_guessed():
    write_parquet("data.parquet", IMAGES, LABELS, colour=LABELS)
    with pytest.raises(boildown.InputError, match="'bird', 'colour'"):
        boildown.read("data.parquet")


FLOATS = torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255


@pytest.mark.parametrize(
    "source",
    [
        (IMAGES, LABELS),
        (IMAGES.transpose(0, 3, 1, 2), LABELS[:, None]),
        (IMAGES.astype(np.float64), LABELS.astype(float)),
        (IMAGES.astype(np.int64), np.eye(2)[LABELS]),
        (FLOATS, torch.tensor(LABELS)),
        (list(FLOATS), LABELS.tolist()),
        ([Image.fromarray(image) for image in IMAGES], LABELS),
        torch.utils.data.TensorDataset(FLOATS, torch.tensor(LABELS)),
        torch.utils.data.Subset(list(zip(IMAGES, LABELS, strict=True)), range(10)),
        [{"image": Image.fromarray(image), "label": label} for image, label in zip(IMAGES, LABELS, strict=True)],
    ],
    ids=range(10),
)
def test_python_objects(source):
    assert contents(boildown.read(source)) == expected(IMAGES, LABELS)


@pytest.mark.parametrize(
    ("values", "classes"), [([3, 0, 1], "013"), (["b", "c", "a"], "abc"), ([1, -1, 1], ["-1", "1"])]
)
def test_labels_need_not_count_from_zero(values, classes):
    labels = (values * 4)[:10]
    data = boildown.read((IMAGES, labels))
    assert data.classes == list(classes) and contents(data) == expected(IMAGES, labels)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ((IMAGES, np.ones((10, 3), int)), "multi-hot"),
        ((IMAGES, LABELS + 0.5), "not a class"),
        ((IMAGES, LABELS[:9]), "10 images but 9 labels"),
        ((np.where(np.arange(10)[:, None, None, None] == 7, np.nan, FLOATS), LABELS), "Image 7 .* NaN"),
        ((np.zeros((10, 5, 8, 8)), LABELS), "not a grey or RGB"),
        ((np.zeros((10, 2, 2)), LABELS), "outside the limits"),
        (IMAGES, "pair"),
        (None, "pair"),
    ],
    ids=range(8),
)
def test_bad_arrays_are_refused_with_the_reason(source, reason):
    with pytest.raises(boildown.InputError, match=reason):
        boildown.read(source)

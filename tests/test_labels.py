"""Labels, splits and groups come from the right column, array or attribute."""

import gzip
import io
import json
import os
import struct
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from samples import contents, encoded, expected, patterns, write
from torch.utils import data as torch_data
from trees import grow, reading, refusal, table

import boildown
from boildown.data.ingest import ingest
from boildown.data.listing import list_source
from boildown.data.readers.detect import detect
from boildown.data.readers.memory import read_memory

PETS = {"cat": 3, "dog": 3}
NAMES = ["cat", "dog"] * 3
IMAGES, LABELS = patterns([15, 15], (8, 8))


def test_a_table_of_test_labels_beside_class_folders():
    grow("Final_Training/Images/{00000,00001}")
    grow("Final_Test/Images", each=4)
    table("d/GT-final_test.csv", "Filename,Width,Roi.X1,ClassId", [(f"{i}.png", 8, 1, i % 2) for i in range(4)])
    found, notes = reading()
    assert found == {"train": {"00000": 3, "00001": 3}, "test": {"00000": 2, "00001": 2}} and "'Width'" in notes


def test_tables_for_each_split_beside_one_for_something_else():
    for split, patterns_ in (("Train", "Train/{0,1}"), ("Test", "Test"), ("Meta", "Meta")):
        files = grow(patterns_, each=2)
        table(f"d/{split}.csv", "Width,ClassId,Path", [(8, 2 * i // len(files), file) for i, file in enumerate(files)])
    found, notes = reading()
    assert found == {"train": {"0": 2, "1": 2}, "test": {"0": 1, "1": 1}} and "'Meta/'" in notes and "Meta.csv" in notes


def test_lists_of_files_give_the_splits():
    files = grow("images/{cat,dog}")
    write("d/meta/train.txt", "".join(f"{file[7:-4]}\n" for file in files if "0" not in file))
    write("d/meta/TestImages.txt", "".join(f"{file[7:]}\n" for file in files if "0" in file))
    assert reading() == ({"train": {"cat": 2, "dog": 2}, "test": {"cat": 1, "dog": 1}}, "")


def test_a_validation_table_takes_its_images_out_of_the_training_folder():
    files = grow("train/{cat,dog}")
    table("d/val.csv", "file,label", [(file, file.split("/")[1]) for file in files if "0" in file])
    assert reading() == ({"train": {"cat": 2, "dog": 2}, "val": {"cat": 1, "dog": 1}}, "")


@pytest.mark.parametrize("folders", [("HAM_images_part_1", "HAM_images_part_2"), ("images_001/images", "images_002")])
def test_batches_of_files_take_their_classes_from_the_table(folders):
    for i in range(6):
        write(f"d/{folders[i // 3]}/ISIC_{i}.png", encoded(IMAGES[i]))
    assert "no name for a class" in refusal()
    rows = [(f"L{i // 2}", f"ISIC_{i}", name, 40 + i) for i, name in enumerate(NAMES)]
    table("d/entries.csv", "lesion_id,image_id,finding,age", rows)
    assert "'finding', 'age'. Name it with --label-column" in refusal()
    table("d/entries.csv", "lesion_id,image_id,dx,age", rows)
    found, notes = reading()
    assert found == {"train": PETS} and "'lesion_id' on one side of the hold-out, name it with --group-column" in notes


def test_a_table_that_contradicts_the_folders_is_not_passed_over():
    rows = list(zip(grow("{london,paris}"), NAMES, strict=True))
    table("d/notes.csv", "file,animal", rows)
    assert "name its column of classes with --label-column" in refusal()
    assert boildown.read("d", label_column="animal").classes == ["cat", "dog"]
    os.remove("d/notes.csv")
    table("d/labels.csv", "file,label", rows)
    assert reading() == ({"train": PETS}, "")


def test_tables_that_say_nothing_of_classes_are_named():
    files = grow("{cat,dog}")
    table("d/sizes.csv", "file,width,height", [(file, 8 + i, 8) for i, file in enumerate(files)])
    table("d/predictions.csv", "file,label", zip(files, NAMES, strict=True))
    table("d/labels.csv", "ClassId,Name", [(0, "cat"), (1, "dog")])
    write("d/other.csv", "caf\xe9".encode("latin1"))
    found, notes = reading()
    assert found == {"train": PETS} and "'labels.csv', 'other.csv', 'predictions.csv', 'sizes.csv'" in notes


def test_a_test_table_without_labels_is_left_out():
    table("d/train.csv", "image_name,sex,target", zip(grow("train", each=6), "mmmfff", NAMES, strict=True))
    table("d/test.csv", "image_name,sex", zip(grow("test"), "mmf", strict=True))
    found, notes = reading()
    assert found == {"train": PETS} and "'test/'" in notes and "'test.csv'" in notes


@pytest.mark.parametrize("name", ["{}", "HERE/d/{}", "/kaggle/input/pets/{}", "..\\input\\{}"])
def test_a_table_may_come_from_another_machine(name):
    name = name.replace("HERE", os.getcwd())
    table("d/list.csv", "path,label", zip(map(name.format, grow("a/b", each=6)), NAMES, strict=True))
    assert reading() == reading("d/list.csv") == ({"train": PETS}, "")


@pytest.mark.parametrize("header", ["wren,ash,elm", "x,y,z", "label_wren,label_ash,label_elm", "class,rank,order"])
@pytest.mark.parametrize("marks", [("0", "1"), ("0.0", "1.0"), ("False", "True")])
def test_one_hot_columns(header, marks):
    rows = [(file, *(marks[i % 3 == c] for c in range(3))) for i, file in enumerate(grow("train", each=7))]
    table("d/train/_classes.csv", f"filename,{header}", [(file[6:], *rest) for file, *rest in rows])
    data = boildown.inspect("d")
    assert data["classes"] == header.replace("label_", "").split(",")
    assert list(reading()[0]["train"].values()) == [3, 2, 2]


@pytest.mark.parametrize("last", [[(1, 1, 0)], [(0, 0, 0)], [(1, 1, 0)] * 6])
def test_columns_that_are_not_one_hot_get_advice_that_cannot_mislead(last):
    marks = [*np.eye(3, dtype=int).tolist() * 2, *last][-7:]
    table("d/t.csv", "file,ash,elm,oak", [(file, *own) for file, own in zip(grow("x", each=7), marks, strict=True)])
    assert "Add a column named label" in refusal() and "--label-column" not in refusal()


@pytest.mark.parametrize("header", ["x,y,kind", "male,female,kind"])
def test_neither_a_coordinate_nor_an_attribute_is_taken_for_the_class(header):
    rows = [(file, i % 3 // 2, 1 - i % 3 // 2, NAMES[i]) for i, file in enumerate(grow("x", each=6))]
    table("d/t.csv", f"file,{header}", rows)
    assert "Cannot tell which column" in refusal()


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("header", [None, "numbers", "pix", "grid"])
def test_the_label_of_a_pixel_table_is_first_or_has_a_name(last, header):
    images = IMAGES * np.pad(np.ones((6, 6), np.uint8), 1)
    names = [f"{i // 8 + 1}x{i % 8 + 1}" if header == "grid" else f"pix{i}" for i in range(64)]
    rows = [(names, "answer"), *zip(images.reshape(30, -1), LABELS, strict=True)]
    rows = [[*pixels, label] if last else [label, *pixels] for pixels, label in rows]
    table("t.csv", "", ([range(65)] if header == "numbers" else rows[:1] if header else []) + rows[1:])
    column = {None: "column 65", "numbers": "64"}.get(header) if last else None
    assert contents(boildown.read("t.csv", label_column=column)) == expected(images, LABELS)
    if column:
        assert f"or {column!r} with" in refusal("t.csv")


def test_a_label_that_looks_like_a_pixel_is_not_guessed():
    rows = np.random.default_rng(0).integers(0, 2, (200, 17))
    table("t.csv", "", rows)
    assert "first or the last column" in refusal("t.csv")
    table("t.csv", ",".join([*(f"p{i}" for i in range(16)), "label"]), rows)
    assert contents(boildown.read("t.csv")) == expected(255 * rows[:, :16].astype(np.uint8), rows[:, 16])


def test_plain_features_are_not_a_picture():
    random = np.random.default_rng(0)
    levels, labels = random.integers(0, 16, (100, 16)), np.arange(100) % 2
    words = "box wide high ink xbar ybar xvar yvar skew left right top low edge rim gap".replace(" ", ",")
    table("words.csv", f"{words},label", np.c_[levels, labels])
    table("few.csv", "length,width,mass,label", np.c_[levels[:, :3] / 3, labels])
    table("numbered.csv", ",".join([*(f"feature_{i}" for i in range(16)), "label"]), np.c_[levels, labels])
    arrays = (random.normal(size=(100, 64)), levels * 3.0 ** np.arange(16), levels[:, :15])
    for source in ("words.csv", "few.csv", "numbered.csv", *((array, labels) for array in arrays)):
        assert "plain features, which is not a picture" in refusal(source)
    normalised = (IMAGES.reshape(30, -1) - 128.0) / 64
    assert boildown.read((normalised, LABELS)).shape == (1, 8, 8)


def parquet(path, declared=None, rows=slice(None), **columns):
    features = {name: {"_type": "ClassLabel", "names": names} for name, names in (declared or {}).items()}
    content = pa.table({"image": list(map(encoded, IMAGES)), **columns})[rows]
    Path(path).parent.mkdir(exist_ok=True)
    pq.write_table(content.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)


def test_a_declared_column_of_parquet_wins_only_if_no_other_is_called_the_label():
    place, declared = np.arange(30) % 2, {"place": ["land", "water"]}
    parquet("label.parquet", declared, label=LABELS, place=place)
    parquet("y.parquet", declared, y=LABELS, place=place)
    assert contents(boildown.read("label.parquet")) == expected(IMAGES, LABELS)
    assert "did not use the column 'place'" in reading("label.parquet")[1]
    assert boildown.read("label.parquet", label_column="place").classes == ["land", "water"]
    assert "'y', 'place'" in refusal("y.parquet")


def test_parquet_with_one_hot_columns_and_a_split_column():
    parquet("t.parquet", wren=1 - LABELS, heron=LABELS == 1, split=["train", "train", "test"] * 10)
    assert reading("t.parquet") == ({"train": {"wren": 10, "heron": 10}, "test": {"wren": 5, "heron": 5}}, "")


def test_missing_shards_further_splits_and_further_datasets_are_named():
    for name in ("train-00000-of-00003-ab12", "train-00002-of-00003-cd34", "train_noisy-00000-of-00001"):
        parquet(f"d/{name}.parquet", label=LABELS)
    parquet("d/test-00000-of-00001.parquet", label=[-1] * 30)
    found, notes = reading()
    assert found == {"train": {"0": 30, "1": 30}}
    assert "2 of the 3 shards" in notes and "train_noisy" in notes and "test split: its one label, '-1'" in notes


@pytest.mark.parametrize(
    "names",
    [
        "x_train.npy y_train.npy x_test.npy y_test.npy",
        "trainX.npy trainY.npy testX.npy testY.npy",
        "k49-train-imgs.npz k49-train-labels.npz k49-test-imgs.npz k49-test-labels.npz",
        "train/data.npy train/labels.npy test/data.npy test/labels.npy",
        "images/train.npy labels/train.npy images/test.npy labels/test.npy",
        "faces.npy faces_target.npy faces_test.npy faces_test_target.npy",
    ],
)
def test_arrays_in_files_of_their_own(names):
    for name, array in zip(names.split(), (IMAGES[::2], LABELS[::2], IMAGES[1::2], LABELS[1::2]), strict=True):
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        (np.save if name.endswith("npy") else np.savez)(f"d/{name}", array)
    data = boildown.read("d")
    assert contents(data, data.train) == expected(IMAGES[::2], LABELS[::2]) and not reading()[1]
    assert contents(data, data.test) == expected(IMAGES[1::2], LABELS[1::2])


def test_arrays_that_are_not_used_are_named_and_two_labels_are_not_guessed_between():
    np.savez("t.npz", images=IMAGES, labels=LABELS, masks=IMAGES > 9, train_extra=IMAGES[:2][0, 0])
    assert "arrays 'masks', 'train_extra'" in reading("t.npz")[1]
    np.savez("t.npz", images=IMAGES, colour_labels=LABELS, shape_labels=LABELS)
    assert "Name one with --label-column" in refusal("t.npz")


def idx(path, array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    write(path, gzip.compress(header + array.astype("u1").tobytes()))


def test_emnist_is_read_upright_and_its_datasets_are_kept_apart():
    idx("d/emnist-digits-train-images-idx3-ubyte.gz", IMAGES.swapaxes(1, 2))
    idx("d/emnist-digits-train-labels-idx1-ubyte.gz", LABELS)
    table("emnist-digits-train.csv", "", np.c_[LABELS, IMAGES.swapaxes(1, 2).reshape(30, -1)])
    assert (
        contents(boildown.read("d")) == contents(boildown.read("emnist-digits-train.csv")) == expected(IMAGES, LABELS)
    )
    idx("d/emnist-letters-train-images-idx3-ubyte.gz", IMAGES)
    idx("d/emnist-letters-train-labels-idx1-ubyte.gz", LABELS)
    assert "several datasets" in refusal()


def shard(path, rows, fields):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w") as tar:
        for i in rows:
            for field, content in {"png": encoded(IMAGES[i]), **fields(i)}.items():
                member = tarfile.TarInfo(f"./v1.0/{i}.{field}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize("name", ["{}/{}.tar", "pets-{}-00000{}.tar.gz"])
@pytest.mark.parametrize("field", ["cls", "json"])
def test_webdataset_shards(name, field):
    def fields(i):
        return {field: (b"%d\n" if field == "cls" else b'{"label": %d}') % LABELS[i], "seg.png": b""}

    for split, number, start in (("train", 0, 0), ("train", 1, 1), ("test", 0, 2)):
        shard("d/" + name.format(split, number), range(start, 30, 3), fields)
    write("d/classnames.txt", "wren\nheron\n")
    data = boildown.read("d")
    assert contents(data, data.test) == expected(IMAGES[2::3], np.array(["wren", "heron"])[LABELS[2::3]])
    assert len(data.train) == 20 and "'seg.png'" in reading()[1]


def test_groups_are_read_from_every_kind_of_source(tmp_path_factory):
    groups = np.arange(30) // 3 + 7
    files = [f"{label}/{i:02}.png" for i, label in enumerate(LABELS)]
    for folder in ("listed", "amended"):
        for file, image in zip(files, IMAGES, strict=True):
            write(f"{folder}/{file}", encoded(image))
    table("listed/labels.csv", "file,label,Group", zip(files, LABELS, groups, strict=True))
    table("amended/patients.csv", "file,group", zip(files, groups, strict=True))
    table("t.csv", "group,label," + ",".join(f"p{i}" for i in range(64)), np.c_[groups, LABELS, IMAGES.reshape(30, -1)])
    parquet("t.parquet", kind=LABELS, group=groups.astype(str))
    np.savez("t.npz", x_train=IMAGES, y_train=LABELS, train_groups=groups)
    shard("t.tar", range(30), lambda i: {"json": b'{"label": %d, "group": %d}' % (LABELS[i], groups[i])})
    paths = ("listed", "amended", "t.csv", "t.parquet", "t.npz", "t.tar")
    objects = (
        (IMAGES, LABELS, groups),
        (list(IMAGES), list(LABELS), torch.tensor(groups)),
        {"images": IMAGES, "labels": LABELS, "group": groups},
        {"train": {"x": list(IMAGES), "y": LABELS.tolist(), "groups": list(groups)}},
        [{"image": x, "label": c, "group": g} for x, c, g in zip(IMAGES, LABELS, groups, strict=True)],
    )
    for layout in (*(detect(list_source(Path(path)), Path()) for path in paths), *map(read_memory, objects)):
        ingest(layout, None, folder := tmp_path_factory.mktemp("read"))
        assert np.load(folder / "train.groups.npy").tolist() == (groups - 7).tolist()
        assert np.load(folder / "train.npy")[0].tolist() == LABELS.tolist()
    assert "30 images but 29 groups" in refusal((IMAGES, LABELS, groups[1:]))


def dataset(**attributes):
    return type("Birds", (torch_data.TensorDataset,), attributes)(torch.tensor(IMAGES), torch.tensor(LABELS))


@pytest.mark.parametrize(
    ("attributes", "names"),
    [
        ({"classes": ["wren", "heron"]}, ["wren", "heron"]),
        ({"classes": ["heron", "wren"], "class_to_idx": {"heron": 1, "wren": 0}}, ["wren", "heron"]),
        ({"classes": ["wren", "heron", "owl", "swift"]}, ["0", "1"]),
        ({"classes": ["bird"]}, ["0", "1"]),
    ],
)
def test_a_datasets_names_hold_only_where_they_describe_its_labels(attributes, names):
    for source in (dataset(**attributes), torch_data.DataLoader(dataset(**attributes), shuffle=True)):
        assert contents(boildown.read(source)) == expected(IMAGES, np.array(names)[LABELS])


def test_joined_datasets_keep_their_own_names():
    both = dataset(classes=["wren", "heron"]) + dataset(classes=["heron", "owl"])
    rows = torch_data.Subset(both, [0, 1, 29, 30, 59])
    assert contents(boildown.read(rows)) == expected(
        IMAGES[[0, 1, 29, 0, 29]], ["wren", "wren", "heron", "heron", "owl"]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": torch_data.SubsetRandomSampler(range(10, 20))},
        {"sampler": list(range(10, 20)), "batch_size": 3, "drop_last": True},
        {"sampler": torch_data.WeightedRandomSampler([0] * 10 + [1] * 10 + [0] * 10, 4)},
        {"batch_sampler": [range(10, 15), range(15, 20)]},
        {"batch_sampler": torch_data.BatchSampler(range(10, 20), 4, False)},
    ],
)
def test_a_loader_has_the_rows_that_its_sampler_draws(options):
    data = boildown.read(torch_data.DataLoader(dataset(), **options))
    assert contents(data) == expected(IMAGES[10:20], LABELS[10:20])


def test_a_sampler_that_draws_other_rows_each_time_is_refused():
    class Some(torch_data.RandomSampler):
        pass

    assert "sampler, a Some" in refusal(torch_data.DataLoader(dataset(), sampler=Some(range(30), num_samples=15)))


def test_no_split_of_a_dict_replaces_another(caplog):
    first, second, test = ((IMAGES[start::3], LABELS[start::3]) for start in range(3))
    data = boildown.read({"train": first, "train_extra": second, "unlabeled": second, "test": test})
    assert contents(data, data.train) == expected(*first) and "'train_extra', 'unlabeled'" in caplog.text
    assert len(boildown.read({"train_1": first, "train_2": second, "test": test}).train) == 20
    assert "several datasets" in refusal({"train_clean": first, "train_noisy": second})


def test_a_table_for_training_goes_with_class_folders_for_testing():
    table("d/train.csv", "file,animal", zip(grow("train", each=6), NAMES, strict=True))
    grow("test/{cat,dog}")
    assert reading() == ({"train": PETS, "test": PETS}, "")


def test_test_data_is_not_trained_on_because_the_training_data_is_unreadable():
    grow("test/{cat,dog}")
    table("d/train.csv", "file,label", [("gone/1.png", "cat"), ("gone/2.png", "dog")])
    assert "only test data" in refusal()


@pytest.mark.parametrize("tables", ["train_boxes", "train_boxes train_parts"])
def test_a_table_about_some_training_images_does_not_drop_the_others(tables):
    files = grow("train/{cat,dog}")
    for name in tables.split():
        table(f"d/{name}.csv", "file,left,top", [(file, i, i) for i, file in enumerate(files[1:5])])
    found, notes = reading()
    assert found == {"train": PETS} and "'train_boxes.csv'" in notes


def test_tables_of_labels_splits_and_boxes_work_together():
    files = grow("faces", each=6)
    table("d/attributes.csv", "image_id,label,hat", zip(files, NAMES, "yynnyn", strict=True))
    table("d/boxes.csv", "image_id,left,top", [(file, 1, 2) for file in files])
    table("d/partition.csv", "image_id,phase", zip(files, ["train"] * 4 + ["test"] * 2, strict=True))
    found, notes = reading()
    assert found == {"train": {"cat": 2, "dog": 2}, "test": {"cat": 1, "dog": 1}} and "'boxes.csv'" in notes


@pytest.mark.parametrize("header", ["file,label,group", "file,,group", "file,label,site"])
def test_no_other_column_stands_in_for_missing_labels(header):
    table("d/t.csv", header, [(file, "", i // 2) for i, file in enumerate(grow("x", each=6))])
    assert "label" in refusal()


@pytest.mark.parametrize(("cell", "words"), [("#N/A", "Line 2 .*in place of 0 or 1"), ("", "Line 2 .*marks no class")])
def test_one_hot_cells_may_be_blank_and_a_bad_one_is_named(cell, words):
    rows = [[file, *(("1.00E+00", ""), ("", 1))[i % 2]] for i, file in enumerate(grow("x", each=12))]
    table("d/t.csv", "file,ash,elm", rows)
    assert reading()[0] == {"train": {"ash": 6, "elm": 6}}
    table("d/t.csv", "file,ash,elm", [[rows[0][0], cell, ""], *rows[1:]])
    with pytest.raises(boildown.InputError, match=words):
        boildown.read("d")


def test_labels_as_people_type_them():
    typed = ["cat", "Cat.", "\uff43\uff41\uff54", "dog", "dog", "dog\u200b"]
    table("d/t.csv", "file,label", zip(grow("x", each=6), typed, strict=True))
    assert list(reading()[0]["train"].values()) == [3, 3]


def test_trainval_is_the_training_split_only_where_there_is_no_other():
    files = grow("images/{cat,dog}")
    for name, digits in (("trainval", "01"), ("test", "2")):
        write(f"d/{name}.txt", "\n".join(file for file in files if file[-5] in digits))
    assert reading()[0]["train"] == {"cat": 2, "dog": 2}
    write("d/train.txt", "\n".join(files[::3]))
    assert reading()[0]["train"] == {"cat": 1, "dog": 1}


def test_classes_that_are_several_labels_are_named():
    assert "one class: 'ash|elm'" in " ".join(boildown.read((IMAGES, ["ash", "elm", "ash|elm"] * 10)).corpus.notes)


def test_rows_of_a_test_split_may_lack_the_label(caplog):
    rows = [{"image": image, "bird": label} for image, label in zip(IMAGES, LABELS, strict=True)]
    data = boildown.read({"train": rows, "test": [{"image": IMAGES[0], "file": "0.png"}]})
    assert contents(data) == expected(IMAGES, LABELS) and "test split, whose rows lack 'bird'" in caplog.text


@pytest.mark.parametrize("kind", [list, tuple])
def test_three_examples_are_not_images_labels_and_groups(kind):
    assert contents(boildown.read([kind((IMAGES[i], i)) for i in range(3)])) == expected(IMAGES[:3], "012")


def test_lists_give_the_splits_of_a_table_of_labels():
    files = grow("x", each=6)
    table("d/labels.csv", "file,label", zip(files, NAMES, strict=True))
    write("d/train.txt", "\n".join(files[:4]))
    write("d/test.txt", "\n".join(files[4:]))
    assert reading() == ({"train": {"cat": 2, "dog": 2}, "test": {"cat": 1, "dog": 1}}, "")


def test_each_splits_table_may_name_its_column_in_its_own_way():
    table("d/train.csv", "file,animal", zip(grow("train", each=6), NAMES, strict=True))
    table("d/test.csv", "file,label", zip(grow("test", each=6), NAMES, strict=True))
    assert reading() == ({"train": PETS, "test": PETS}, "")


def test_a_table_of_groups_may_have_further_columns():
    table("d/t.csv", "file,group,sex", zip(grow("{cat,dog}"), "aabccd", "mmfffm", strict=True))
    assert reading() == ({"train": PETS}, "Did not use the column 'sex'.")

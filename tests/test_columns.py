"""The options that name columns and classes have their effect in every kind of source, or are refused."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import class_folders, contents, encoded, expected, patterns, write
from trees import grow, reading, refusal, table

import boildown

IMAGES, _ = patterns([12, 12], (8, 8))
ROW = np.arange(24)
# Beside each column that is meant lies one that would be taken by default.
COLUMNS = {
    "Bird kind": np.array(["wren", "heron", "owl"])[ROW % 3],
    "label": ROW % 2,
    "id": ROW // 2 + 100,
    "group": ROW // 12,
    "fold": np.where(ROW < 18, "train", "test"),
    "split": np.where(ROW < 4, "test", "train"),
}
ROWS = [{name: values[i].item() for name, values in COLUMNS.items()} for i in ROW]
NAMED = {"label_column": "Bird kind", "group_column": "id", "split_column": "fold"}


def with_files():
    for i in ROW:
        write(f"d/images/{i + 100}.png", encoded(IMAGES[i]))
    return [row | {"file": f"{i + 100}.png"} for i, row in enumerate(ROWS)]


def csv():
    table("d/t.csv", ",".join([*COLUMNS, "file"]), [row.values() for row in with_files()])
    return "d"


def json_lines():
    write("d/t.jsonl", "\n".join(map(json.dumps, with_files())))
    return "d/t.jsonl"


def pixel_table():
    header = ",".join([*COLUMNS, *(f"p{i}" for i in range(64))])
    table("t.csv", header, [(*row.values(), *image.ravel()) for row, image in zip(ROWS, IMAGES, strict=True)])
    return "t.csv"


def parquet():
    pq.write_table(pa.table({"image": list(map(encoded, IMAGES)), **COLUMNS}), "t.parquet")
    return "t.parquet"


def shard(fields=lambda row: {"json": json.dumps(row)}):
    with tarfile.open("t.tar", "w") as tar:
        for i, row in enumerate(ROWS):
            texts = {field: str(value).encode() for field, value in fields(row).items()}
            for field, content in {"png": encoded(IMAGES[i]), **texts}.items():
                member = tarfile.TarInfo(f"{i}.{field}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return "t.tar"


def npz():
    np.savez("t.npz", images=IMAGES, **COLUMNS)
    return "t.npz"


def npy():
    Path("d").mkdir(exist_ok=True)
    for name, array in {"images": IMAGES, **COLUMNS}.items():
        np.save(f"d/{name}.npy", array)
    return "d"


def dict_rows():
    return [row | {"image": image} for row, image in zip(ROWS, IMAGES, strict=True)]


SOURCES = {
    **{make.__name__: make for make in (csv, json_lines, pixel_table, parquet, shard, npz, npy, dict_rows)},
    "shard of fields": lambda: shard(lambda row: row),
    "generator": lambda: iter(dict_rows()),
    "dict of arrays": lambda: {"images": IMAGES, **COLUMNS},
    "dict of lists": lambda: {"images": list(IMAGES), **{name: own.tolist() for name, own in COLUMNS.items()}},
}


@pytest.mark.parametrize("kind", SOURCES)
def test_named_columns_outrank_the_usual_ones(kind):
    data = boildown.read(SOURCES[kind](), **NAMED)
    assert contents(data, data.train) == expected(IMAGES[:18], COLUMNS["Bird kind"][:18])
    assert contents(data, data.test) == expected(IMAGES[18:], COLUMNS["Bird kind"][18:])
    assert data.train.part.shelf.named.tolist() == (ROW[:18] // 2).tolist()


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("role", ["label", "group", "split"])
def test_a_column_that_is_not_there_is_refused(kind, role):
    message = refusal(SOURCES[kind](), **NAMED | {f"{role}_column": "colour"})
    assert f"--{role}-column names 'colour'" in message and ("ird kind" in message or "label" in message)


@pytest.mark.parametrize("kind", ["dict_rows", "dict of arrays", "npz", "parquet", "pixel_table"])
def test_rows_count_in_the_source_under_a_column_of_splits(kind):
    assert boildown.read(SOURCES[kind](), **NAMED).test.part.source_rows().tolist() == list(range(18, 24))


def test_arrays_of_each_split_go_by_the_same_name():
    kinds = COLUMNS["Bird kind"]
    arrays = {"x_train": IMAGES[:18], "x_test": IMAGES[18:], "kind_train": kinds[:18], "test_kind": kinds[18:]}
    np.savez("t.npz", **arrays)
    for source in (arrays, "t.npz"):
        data = boildown.read(source, label_column="kind")
        assert contents(data, data.test) == expected(IMAGES[18:], kinds[18:])


def test_the_cache_tells_options_apart():
    path = parquet()
    assert [len(boildown.read(path, label_column=name).classes) for name in ("bird_kind", None)] == [3, 2]


@pytest.mark.parametrize("role", ["label", "group", "split"])
def test_a_source_without_columns_is_refused(role, toy):
    class_folders("d", "ab")
    for source in ("d", "digits", (IMAGES, ROW % 2), list(zip(IMAGES, ROW % 2, strict=True))):
        assert "has no table of images" in refusal(source, **{f"{role}_column": "site"})
    for source in (toy, toy.train):
        assert f"Give --{role}-column to `read`" in refusal(source, **{f"{role}_column": "site"})


def test_one_column_has_one_role():
    assert "different columns" in refusal(parquet(), label_column="id", group_column="id")


def test_test_data_takes_the_columns_where_it_has_a_table():
    kinds, options = COLUMNS["Bird kind"], {"label_column": "Bird kind", "group_column": "id"}
    data = boildown.read(parquet(), test=npz(), **options)
    assert contents(data, data.test) == expected(IMAGES, kinds)
    assert len(boildown.read(parquet(), test=(IMAGES[:3], kinds[:3]), **options).test) == 3
    table("other/labels.csv", "file,label", zip(grow("x", root="other"), kinds, strict=False))
    assert "(--test): --label-column names 'Bird kind'" in refusal(parquet(), test="other", **options)


def test_a_table_of_groups_goes_with_class_folders():
    table("d/people.csv", "file,who,age", zip(grow("{cat,dog}"), "aabccd", "112333", strict=True))
    assert boildown.read("d", group_column="who").train.part.shelf.named.tolist() == [0, 0, 1, 2, 2, 3]


def test_a_stray_value_among_splits_does_not_send_test_images_to_training():
    phases = ["train"] * 3 + ["test", "test", "unsure"]
    table("d/t.csv", "file,label,phase", zip(grow("x", each=6), "ababab", phases, strict=True))
    assert "Line 7 of t.csv has 'unsure'" in refusal()


def test_rows_match_files_by_name_where_that_is_unique():
    files = grow("images", each=6)
    rows = [(i, 1, "ab"[i % 2], f"/data/upload/7/{Path(file).name}", i / 7) for i, file in enumerate(files)]
    table("d/export.csv", "annotation_id,annotator,choice,image,lead_time", rows)
    assert "column of export.csv" in refusal() and "--label-column" in refusal()
    assert boildown.read("d", label_column="choice").classes == ["a", "b"]
    grow("more", each=1)
    assert "could be 'images/0.png', 'more/0.png'" in refusal(label_column="choice")


@pytest.mark.parametrize("missing", ["cat/9.png", "train/9.png"])
def test_a_missing_file_is_not_replaced_by_another_of_its_name(missing):
    table("d/labels.csv", "file,label", zip([*grow("cat"), missing], "abab", strict=True))
    write("d/test/9.png", encoded(IMAGES[0]))
    assert f"{missing!r}, which is not an image here" in refusal()


@pytest.mark.parametrize("kind", ["folders", "declared", "read", "split"])
def test_classes_are_chosen_and_ordered(kind, caplog):
    images, names = class_folders("d", ["ant", "bee", "fly"])
    source = {
        "folders": "d",
        "declared": {"images": images, "labels": np.arange(15) // 5, "classes": ["ant", "bee", "fly"]},
        "read": boildown.read("d"),
        "split": boildown.read("d", test="d").train,
    }[kind]
    data, kept = boildown.read(source, classes="Fly, ant"), [*range(5), *range(10, 15)]
    assert data.classes == ["Fly", "ant"] and "does not name (5 images): 'bee'" in caplog.text
    assert contents(data) == expected(images[kept], ["ant"] * 5 + ["Fly"] * 5)
    assert sorted([*data.train.part.source_rows(), *data.test.part.source_rows()]) == kept
    assert len(boildown.read(source, classes=["fly", "ant"], test=(images, names)).test) == 10
    assert "names 'moth', of which the data has no training images. It has 'ant', 'bee'" in refusal(
        source, classes="ant,moth"
    )


def test_images_of_other_classes_are_not_opened():
    grow("{ant,bee,fly}")
    write("d/bee/0.png", "broken")
    assert boildown.inspect("d", classes="fly,ant", held_out=True)["held_out_files"][1].startswith("fly/")


@pytest.mark.parametrize(
    ("classes", "words"), [("a,,b", "blank"), ([], "blank"), ("a,b,a", "twice"), ("x,y", "'a', 'b'")]
)
def test_a_bad_list_of_classes_is_refused(classes, words):
    grow("{a,b}")
    assert words in refusal(classes=classes) and reading()[0]["train"] == {"a": 3, "b": 3}

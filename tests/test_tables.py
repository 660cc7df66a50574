import json

import numpy as np
import pytest
from samples import contents, encoded, expected, patterns, write

import boildown

IMAGES, LABELS = patterns([5, 5], shape=(4, 4))
NAMES = np.array(["heron, grey", "wren"])[LABELS]
STYLES = {
    "clean": lambda rows: rows,
    "title": lambda rows: [["Birds, spring"], [], *rows],
    "padded title": lambda rows: [["Birds"] + [""] * (len(rows[0]) - 1), *rows],
    "blank rows": lambda rows: [[], *rows[:3], [""] * len(rows[0]), *rows[3:], [], []],
    "spaces": lambda rows: [[f" {cell} " for cell in row] for row in rows],
    "margins": lambda rows: [["", *row, ""] for row in rows],
    "capitals": lambda rows: [[cell.upper() for cell in rows[0]], *rows[1:]],
    "no header": lambda rows: rows[1:],
}


def write_csv(path, rows, mark=","):
    quoted = ([f'"{cell}"' if "," in str(cell) else str(cell) for cell in row] for row in rows)
    write(path, "\ufeff" + "".join(mark.join(row) + "\r\n" for row in quoted))


def write_images(folder):
    for i, image in enumerate(IMAGES):
        write(f"{folder}/{i:03}.png", encoded(image))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("mark", ",;\t")
def test_file_table_as_spreadsheets_save_it(style, mark):
    write_images("data")
    write_csv(
        "data/list.csv",
        STYLES[style]([["file name", "label"], *([f"{i:03}.png", n] for i, n in enumerate(NAMES))]),
        mark,
    )
    assert contents(boildown.read("data/list.csv")) == contents(boildown.read("data")) == expected(IMAGES, NAMES)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("mark", ",;")
def test_pixel_table_as_spreadsheets_save_it(style, mark):
    rows = [
        ["label", *(f"pixel{i}" for i in range(16))],
        *([c, *x.ravel()] for x, c in zip(IMAGES, LABELS, strict=True)),
    ]
    write_csv("data.csv", STYLES[style](rows), mark)
    assert contents(boildown.read("data.csv")) == expected(IMAGES, LABELS)


def test_decimal_commas_and_a_label_in_the_last_column():
    rows = [
        ";".join([*(f"{value / 255:.5f}" for value in x.ravel()), f"{c}.0"])
        for x, c in zip(IMAGES, LABELS, strict=True)
    ]
    write("data.csv", "\n".join([";".join([*"abcdefghijklmnop", "class"]), *rows]).replace(".", ","))
    assert contents(boildown.read("data.csv")) == expected(IMAGES, LABELS)


def test_pixels_in_one_cell_with_a_split_column():
    usage = ["Training", "PublicTest"] * 5
    rows = ([c, " ".join(map(str, x.ravel())), u] for x, c, u in zip(IMAGES, LABELS, usage, strict=True))
    write_csv("data.csv", [["emotion", " pixels", " Usage"], *rows])
    data = boildown.read("data.csv")
    assert contents(data, data.test) == expected(IMAGES[1::2], LABELS[1::2])


def test_competition_layout_with_bare_ids():
    write_images("data/train_images")
    write("data/test_images/000.png", encoded(255 - IMAGES[0]))
    write_csv("data/train.csv", [["id", "species"], *([f"{i:03}", name] for i, name in enumerate(NAMES))])
    write_csv("data/test.csv", [["id"], ["000"]])
    write_csv("data/sample_submission.csv", [["id", "species"], ["000", "wren"]])
    assert contents(boildown.read("data")) == expected(IMAGES, NAMES)


def test_imagefolder_metadata_outranks_folder_names():
    for split, rows in (("train", range(0, 10, 2)), ("test", range(1, 10, 2))):
        for i in rows:
            write(f"data/{split}/batch{i % 3}/{i}.png", encoded(IMAGES[i]))
        records = ({"file_name": f"batch{i % 3}/{i}.png", "label": NAMES[i], "note": "x"} for i in rows)
        write(f"data/{split}/metadata.jsonl", "\n".join(map(json.dumps, records)))
    data = boildown.read("data")
    assert contents(data, data.train) == expected(IMAGES[::2], NAMES[::2]) and len(data.test) == 5


def test_a_table_notices_that_an_image_changed():
    write_images("images")
    write_csv("list.csv", [[f"images\\{i:03}.png", name] for i, name in enumerate(NAMES)])
    boildown.read("list.csv")
    write("images/000.png", encoded(IMAGES[1]))
    assert contents(boildown.read("list.csv")) == expected([IMAGES[1], *IMAGES[1:]], NAMES)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("missing.png,b", "Line 4 .*missing.png"),
        ("002.png,", "Line 4 .*no label"),
        ("002.png,#N/A", "Line 4 .*in place of a label"),
        ("000.png,b", "Line 4 .*second label"),
    ],
)
def test_a_bad_line_is_named(line, reason):
    write_images(".")
    write("list.csv", f"file,label\n000.png,a\n001.png,b\n{line}\n003.png,a\n004.png,a\n")
    with pytest.raises(boildown.InputError, match=reason):
        boildown.read("list.csv")


def test_a_bad_pixel_is_named():
    write_csv("data.csv", [["label", *range(16)], [0, *[1] * 16], [1, *[2] * 15, "#N/A"]])
    with pytest.raises(boildown.InputError, match=r"Line 3 .*#N/A"):
        boildown.read("data.csv")


def test_numbered_pixel_columns_are_put_in_order_and_others_ignored():
    order, spelt = np.random.default_rng(0).permutation(16), [["0", "0.0", "\uff10"], ["1", "1.00E+00", "1"]]
    rows = (
        [*x.ravel()[order], "checked", spelt[c][i % 3]] for i, (x, c) in enumerate(zip(IMAGES, LABELS, strict=True))
    )
    write_csv("data.csv", [[*(f"pixel{i}" for i in order), "note", "label"], *rows])
    assert contents(boildown.read("data.csv")) == expected(IMAGES, LABELS)

"""Every folder of a source is used, named or refused."""

import json
import os
import shutil
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from samples import encoded, write
from trees import expand, grow, picture, reading, refusal, table

import boildown

PETS = {"cat": 3, "dog": 3}
BOTH = {"train": PETS, "test": PETS}


@pytest.mark.parametrize(
    ("patterns", "splits", "named"),
    [
        ("pets_{train,test}/{cat,dog}", BOTH, ""),
        ("{train,holdout}/{cat,dog}", BOTH, ""),
        ("{TrainSet,TestSet}/{cat,dog}", BOTH, ""),
        ("{train2017,val2017}/{cat,dog}", {"train": PETS, "val": PETS}, ""),
        ("Pets/Final_{Training,Test}/Images/{cat,dog}", BOTH, ""),
        ("{cat,dog}/{train,test}", BOTH, ""),
        ("train_{1,2}/{cat,dog} test/{cat,dog}", {"train": {"cat": 6, "dog": 6}, "test": PETS}, ""),
        ("{train,train_extra,test}/{cat,dog}", BOTH, "'train_extra/'"),
        ("{TRAIN,TEST,TEST_SIMPLE}/{cat,dog}", BOTH, "'TEST_SIMPLE/'"),
        ("{train,test,synthetic,noisy}/{cat,dog}", BOTH, "'noisy/', 'synthetic/'"),
        ("seg_train/seg_train/{cat,dog} seg_test/seg_test/{cat,dog} seg_pred/seg_pred", BOTH, "'seg_pred/'"),
        ("pets_train/pets_train/{cat,dog} pets_test/pets_test", {"train": PETS}, "'pets_test/'"),
        ("Pets(new)/Pets(new)/{train,valid}/{cat,dog} test/test", {"train": PETS, "val": PETS}, "'test/'"),
        ("training_data_of_pets/{train,test}/{cat,dog} shots", BOTH, "'shots/'"),
        ("train/{cat,dog} test/unknown", {"train": PETS}, "'test/'"),
        ("train/{cat,dog} test1", {"train": PETS}, "'test1/'"),
        ("train/{cat,dog} unlabeled/unlabeled", {"train": PETS}, "'unlabeled/'"),
        ("{cat,dog} test", {"train": PETS}, "'test/'"),
        ("train/{cat,dog} test/{CAT,Dog}", BOTH, "'CAT', 'cat' as 'cat'"),
        ("{cat,dog}/clip{1,2}", {"train": {"cat": 6, "dog": 6}}, "'clip1', 'clip2' in 'cat'"),
    ],
)
def test_folders_that_are_not_classes(patterns, splits, named):
    grow(*patterns.split())
    found, notes = reading()
    assert found == splits and named in notes and bool(notes) == bool(named)


@pytest.mark.parametrize(
    "names",
    [
        "mask,no_mask",
        "face,face_mask",
        "mask,face",
        "train station,test tube,bus stop",
        "bullet train,freight train",
        "valid,invalid",
        "control,test",
        "test1,test2",
        "class_0,class_1",
        "A,a,B",
        "unknown,known",
        "results,samples",
    ],
)
@pytest.mark.parametrize("above", ["", "{train,test}/", "pets_{train,test}/"])
def test_classes_whose_names_could_be_mistaken(names, above):
    grow(f"{above}{{{names}}}")
    found, notes = reading()
    assert found == {split: dict.fromkeys(names.split(","), 3) for split in ["train", "test"][: 1 + bool(above)]}
    assert not notes


@pytest.mark.parametrize(
    ("patterns", "words", "way_out", "count"),
    [
        ("{colour,grey}/{cat,dog}", "each hold 'cat', 'dog'", "d/colour", 3),
        ("{train,later}/{cat,dog}", "'later', 'train'", "d/train", 3),
        ("fold_{0,1}/{cat,dog}", "'fold_0'", "d/fold_0", 3),
        ("{10253,10254,10255}/{cat,dog}", "each hold", "d/10253", 3),
        ("images/{cat,dog} thumbnails", "'images' is no name", "d/images", 3),
        ("train/{cat,dog} other/{cat,fox}", "'train' holds 'cat', 'dog'", "d/train", 3),
        ("north/{cat,dog} south/{cat,dog,elk,fox,owl}", "each hold 'cat', 'dog'", "d/north", 3),
        ("fold{1,2}/{train,test}/{cat,dog}", "several datasets", "d/fold1", 3),
        ("{pets,zoo}/{train,test}/{cat,dog}", "several datasets", "d/pets", 3),
    ],
)
def test_a_contradiction_is_refused_and_its_advice_works(patterns, words, way_out, count):
    grow(*patterns.split())
    assert words in refusal()
    assert reading(way_out)[0]["train"] == {"cat": count, "dog": count}


@pytest.mark.parametrize("patterns", ["{cat,dog}/{indoor,outdoor}", "{images,text}", "{a,b} c/{a,b}", "part_{1,2}"])
def test_the_file_that_a_refusal_shows_declares_the_classes(patterns):
    grow(*patterns.split())
    tops = sorted(os.listdir("d"))
    shown = refusal().rpartition("beside them: ")[2].removesuffix(".")
    write("d/boildown_classes.json", shown.replace("...", '"c": "c"'))
    assert boildown.read("d").classes == tops


@pytest.mark.parametrize(
    "patterns", ["{train,test1}", "{train,unlabeled}", "{train,test,sample}", "{train,val}/images"]
)
def test_splits_without_classes_are_refused(patterns):
    grow(patterns)
    assert "CSV of file name and label" in refusal()


def test_a_folder_that_holds_nearly_everything_is_no_class():
    grow("PetImages/{cat,dog}", each=9)
    grow("misc")
    assert "'PetImages' holds 'cat', 'dog', which may be the classes" in refusal()


def test_a_class_list_can_join_folders():
    grow("{cat,kitten,dog}")
    write("d/boildown_classes.json", json.dumps({"dog": "dog", "cat": "cat", "kitten": "cat"}))
    assert reading() == ({"train": {"dog": 3, "cat": 6}}, "")


@pytest.mark.parametrize(("patterns", "copy"), [("{cat,dog}", "pets"), ("{train,test}/{cat,dog}", "a/b")])
def test_a_nested_copy_is_left_out(patterns, copy):
    grow(patterns)
    wanted = reading()[0]
    grow(patterns, root=f"d/{copy}")
    found, notes = reading()
    assert found == wanted and f"copies of other images ({6 * len(wanted)}): '{copy.split('/')[0]}/'" in notes


def test_a_nested_folder_of_other_pictures_is_not_taken_for_a_copy():
    grow("{cat,dog}", "pets/{cat,dog}")
    assert "'pets' itself holds 'cat', 'dog'" in refusal()


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{c}/{c} ({i}).png", "{c}/{c} ({i})_mask.png"),
        ("{c}/{i}.png", "{c}/{i}_mask_1.png"),
        ("{c}/images/{i}.png", "{c}/masks/{i}.png"),
        ("images/{c}/{i}.jpg", "annotations/{c}/{i}.png"),
        ("{c}/{c}/{i}.png", "{c}/{c} GT/{i}.png"),
        ("train/{c}/{i}.png", "train_masks/{c}/{i}_segmentation.png"),
    ],
)
def test_masks_are_left_out(image, mask):
    for c in PETS:
        for i in range(3):
            write("d/" + image.format(c=c, i=i), encoded(picture(f"{c}{i}")))
            write("d/" + mask.format(c=c, i=i), encoded((picture(f"{c}{i}") > 99) * np.uint8(255)))
    found, notes = reading()
    assert found == {"train": PETS} and "masks (6)" in notes


def test_images_beside_their_masks_are_not_two_classes():
    for file in grow("images"):
        write(f"d/{file.replace('images', 'masks')}", encoded(np.zeros((8, 8), np.uint8)))
    assert "CSV of file name and label" in refusal()


def test_a_few_figures_are_no_class():
    grow("PetImages/{cat,dog}", each=5)
    grow("docs", each=1)
    assert reading() == ({"train": {"cat": 5, "dog": 5}}, "Left out images outside any class folder (1): 'docs/'.")


@pytest.mark.parametrize("where", ["d", "d/out", "d/cat"])
def test_our_own_output_is_left_out(small, where):
    grow("{cat,dog}")
    small.save(f"{where}/a.safetensors")
    write(f"{where}/a.png", small.grid())
    for name in ("a.npz", "a.parquet", "exported"):
        boildown.export(small, f"{where}/{name}")
    found, notes = reading()
    assert found == {"train": PETS} and "boildown's own files" in notes


def test_an_export_is_data_where_the_user_means_it(small):
    boildown.export(small, "d/train")
    boildown.export(small, "alone/exported")
    grow("test/{0,1,2}")
    assert reading() == ({"train": dict.fromkeys("012", 2), "test": dict.fromkeys("012", 3)}, "")
    assert reading("alone") == ({"train": dict.fromkeys("012", 2)}, "")


@pytest.mark.parametrize("packed", [False, True])
def test_a_class_that_has_no_images_is_named(packed):
    grow("{cat,dog}")
    Path("d/bird").mkdir()
    write("d/fish/0.svg", "<svg/>")
    write("d/README.md", "Pets")
    notes = reading(shutil.make_archive("packed", "zip", "d") if packed else "d")[1]
    assert "'bird/'" in notes and "'fish/'" in notes and "README" not in notes


@pytest.mark.parametrize("link", ["bird", "cat/9.png"])
def test_a_broken_link_stops_the_read(link):
    grow("{cat,dog}")
    boildown.read("d")
    Path("d", link).symlink_to("unmounted")
    assert f"{link} is a link that leads nowhere" in refusal()


def test_spellings_of_one_class_are_joined():
    grow("{cat,CAT, cat ,sea_lion,Sea Lion,07,7}")
    grow("cat", each=4)
    assert reading()[0] == {"train": {"07": 6, "Sea Lion": 6, "cat": 10}}
    grow("{Aa,AA}")
    assert "'AA', 'Aa' could be one class or several" in refusal()


def test_a_class_that_repeats_another_or_one_picture_is_named():
    grow("{cat,dog}")
    shutil.copytree("d/cat", "d/cat copy")
    for i in range(5):
        write(f"d/blank/{i}.png", encoded(np.zeros((8, 8), np.uint8)))
    notes = reading()[1]
    assert "many times over: 'blank'" in notes and "another class: 'cat', 'cat copy'" in notes


def test_archives_stand_for_folders_of_their_names():
    files = grow("train/{cat,dog}", "test/{cat,dog}", root="loose")
    for split in ("train", "test"):
        shutil.make_archive(f"d/{split}", "zip", "loose", split)
    assert reading() == (BOTH, "")
    table("d/train.csv", "file,label", [(file, "odd" if "1" in file else "even") for file in files[:6]])
    os.remove("d/test.zip")
    assert reading(shutil.make_archive("all", "zip", "d")) == ({"train": {"even": 4, "odd": 2}}, "")


def test_a_zip_may_hold_utf8_names_without_saying_so():
    with zipfile.ZipFile("d.zip", "w") as archive:
        for file in expand("{XXXXXX,tea}/{0,1}.png"):
            archive.writestr(file, encoded(picture(file)))
    Path("d.zip").write_bytes(Path("d.zip").read_bytes().replace(b"XXXXXX", "緑茶".encode()))
    assert boildown.read("d.zip").classes == ["tea", "緑茶"]


def test_an_oversized_picture_without_a_suffix_is_named():
    grow("{cat,dog}")
    write("d/cat/huge", b"BM" + struct.pack("<IIIIiiHH", 0, 0, 54, 40, 60_000, 60_000, 1, 24) + bytes(24))
    assert "cat/huge is past the limit" in refusal()

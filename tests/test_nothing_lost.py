"""Other work that a command finds in its way, and sets that are not what they claim."""

import csv
import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from samples import patterns, write

import boildown
from boildown.core import tensorfile
from boildown.engine import checkpoint, loop
from boildown.forms.tiles import Tiles
from boildown.sets.distilled import FORMAT_VERSION

BRIEF = {"ipc": 2, "steps": 1, "check": False}


def test_a_selector_leaves_an_unfinished_run_alone(toy):
    write("set.safetensors.checkpoint", "hours of work")
    with pytest.raises(boildown.InputError, match="unfinished run"):
        boildown.distill(toy, "set.safetensors", method="random", ipc=2, check=False, overwrite=True)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [
        ("set.safetensors.checkpoint", "hours of work")
    ]


def test_a_dry_run_minds_neither_a_finished_set_nor_a_running_one(toy):
    write(path := Path("set.safetensors"), "finished")
    with checkpoint.sole_writer(path):
        assert boildown.distill(toy, path, method="random", dry_run=True)["dry_run"]
    assert path.read_text() == "finished"


def test_a_comparison_keeps_the_rows_of_earlier_calls(toy, hurried):
    def methods(method):
        result = boildown.compare(toy, "out", method=method, ipc=1, steps=1, runs=1, protocol="quick")
        with open("out/table.csv", encoding="utf-8-sig") as file:
            listed = sorted(row["method"] for row in csv.DictReader(file))
        listed.remove("kmeans")  # The picks that each set is scored beside.
        assert listed == sorted(row["method"] for row in result["results"])
        return listed

    methods("random")
    assert methods("herding") == ["herding", "random"]
    Path("out/table.json").unlink()  # As if that call had been stopped before it wrote its table.
    assert methods("random") == ["herding", "random"]
    Path("out/herding-pixels-seed0.safetensors").unlink()
    assert methods("random") == ["random"]


@pytest.mark.parametrize("out", [".", "../link"])
def test_an_export_fills_an_empty_folder_and_does_not_replace_it(small, monkeypatch, out):
    Path("mine").mkdir(mode=0o700)
    Path("link").symlink_to("mine")
    before = os.stat("mine")
    monkeypatch.chdir("mine")
    boildown.export(small, out)
    assert (os.stat("../mine").st_ino, os.stat("../mine").st_mode) == (before.st_ino, before.st_mode)
    assert len(list(Path().glob("*/*.png"))) == len(small) and not any(Path().glob(".*.part"))


def test_a_growing_set_refuses_forms_that_would_unpack_past_its_budget(toy, small):
    images, labels = patterns([20, 20], seed=1)
    tiled = boildown.distill(toy, form="tiles", **BRIEF)
    for options in ({"memory": small, "form": "tiles"}, {"memory": tiled}, {"growing": True, "form": "basis"}):
        with pytest.raises(boildown.InputError, match="exceed the budget"):
            boildown.distill((images, labels + 7), **options, **BRIEF)
    assert boildown.distill((images, labels + 7), memory=small, **BRIEF).stored_values == 2 * 5 * 192


def edited(small, changes):
    """The set's file with other content, and a checksum to match."""
    small.save(path := Path("edited.safetensors"))
    tensorfile.write(path, "set", FORMAT_VERSION, tensorfile.read(path, "set", FORMAT_VERSION) | changes)
    return path


@pytest.mark.parametrize(
    ("shape", "tiles", "reason"),
    [
        ([3, 20_000, 20_000], (6, 3, 4, 4), "at most 512 px"),
        ([3, 512, 512], (8000, 3, 1, 1), "would unpack to 25,165,824,000 bytes"),
        ([3, 8, 8], (1, 1, 1, 80_000), "larger than its shape"),
    ],
)
def test_a_small_file_that_claims_to_be_huge_is_refused_before_it_is_decoded(small, monkeypatch, shape, tiles, reason):
    path = edited(small, {"form": "tiles", "shape": shape, "codes": {"tiles": torch.zeros(tiles)}})
    monkeypatch.setattr(Tiles, "decode", lambda *_: pytest.fail("It was decoded."))
    with pytest.raises(boildown.InputError, match=reason):
        boildown.load(path)


@pytest.mark.parametrize(
    "changes",
    [
        {"labels": torch.arange(6)},
        {"labels": torch.zeros(6)},
        {"labels": [0] * 6},
        {"classes": [0, 1, 2]},
        {"learned": torch.zeros(4, 3)},
        {"learned": torch.zeros(6, 2)},
        {"codes": {"images": torch.full((6, 3, 8, 8), torch.nan)}},
        {"codes": {}},
        {"form": "other"},
        {"pixel_range": [1, 1]},
        {"pixel_range": [0]},
        {"whitening": {}},
        {"made_with": {}},
        {"history": [1]},
        {"origin": {"fingerprints": [], "thresholds": [1]}},
        {"protocol": None},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_an_edited_file_is_refused_by_name(small, changes):
    with pytest.raises(boildown.InputError, match=r"edited\.safetensors is not a whole boildown set"):
        boildown.load(edited(small, changes))


def test_a_set_edited_in_memory_is_refused_before_it_is_used(small, toy):
    broken = replace(small, classes=["only one"])
    for use in (broken.fit, lambda: broken.save("x.safetensors"), lambda: boildown.export(broken, "x")):
        with pytest.raises(boildown.InputError, match="outside its 1 classes"):
            use()
    assert not os.listdir()


def test_images_edited_in_place_are_saved(small):
    mine = replace(small)
    mine.images[0] = 0.3
    mine.save("set.safetensors")
    assert torch.equal(boildown.load("set.safetensors").images, mine.images)


def no_room_on_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize("allocate", [lambda: torch.empty(1 << 58), lambda: bytearray(1 << 60), no_room_on_a_gpu])
def test_running_out_of_memory_gives_one_message(command, toy_file, monkeypatch, allocate):
    monkeypatch.setattr(loop.Distiller, "step", lambda *_: allocate())
    assert "Error: Out of memory" in command("distill", toy_file, "--ipc", 1, "--method", "dm", code=1)

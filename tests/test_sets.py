import json
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from samples import contents, expected, patterns, write
from torch.testing import assert_close

import boildown
from boildown.core import tensorfile
from boildown.sets.storage import Storage

AWKWARD = ["T-shirt/top", "..", "a", "A", "10", "2", "猫 😀", 'say "x"\n=1+1', "train", "CON", ".hidden"]


@pytest.mark.parametrize("kind", ["small", "whitened"])
def test_a_set_loads_whole(kind, request):
    small = request.getfixturevalue(kind)
    small.save("set.safetensors")
    loaded = boildown.load("set.safetensors")
    for name in ("images", "labels", "targets"):
        assert torch.equal(getattr(loaded, name), getattr(small, name))
    assert (loaded.classes, loaded.protocol, loaded.made_with) == (small.classes, small.protocol, small.made_with)
    assert (loaded.images.dtype, loaded.labels.dtype, loaded.targets.shape) == (torch.float32, torch.int64, (6, 3))
    assert_close(loaded.targets.sum(1), torch.zeros(6))
    assert next(iter(torch.utils.data.DataLoader(loaded, batch_size=4)))[1].tolist() == [0, 0, 1, 1]


def test_a_set_trains_a_network_with_nothing_else_at_hand(small, toy, monkeypatch):
    small.save("set.safetensors")
    monkeypatch.setenv("BOILDOWN_CACHE", "unused")
    model = boildown.load("set.safetensors").fit()
    assert (model(next(toy.test.chunks())).argmax(1) == toy.test.labels).float().mean() > 0.9
    assert not Path("unused").exists()


@pytest.mark.parametrize(("classes", "shape", "preset"), [(2, (20, 20, 3), "paper"), (300, (4, 4), "fast")])
def test_a_file_weighs_little_more_than_a_byte_a_value_and_names_no_path(classes, shape, preset, tmp_path):
    images, labels = patterns([5] * classes, shape)
    np.savez("private-name.npz", images=images, labels=labels)
    options = {"ipc": 1, "steps": 1, "preset": preset, "set": {"width": 4}, "check": False}
    boildown.distill(tmp_path / "private-name.npz", "set.safetensors", **options)
    assert Path("set.safetensors").stat().st_size <= classes * np.prod(shape) + 4000
    content = repr(tensorfile.read(Path("set.safetensors"), "set", 3))
    assert "fingerprints" in content and "private-name" not in content and tmp_path.name not in content


@pytest.mark.parametrize("damage", ["pixel", "header", "cut", "empty", "foreign", "newer"])
def test_a_damaged_or_foreign_file_is_refused(small, damage):
    path = Path("set.safetensors")
    small.save(path)
    whole = path.read_bytes()
    if damage == "foreign":
        save_file({"weight": torch.zeros(2)}, path)
    elif damage == "newer":
        tensorfile.write(path, "set", 99, {})
    else:
        flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
        path.write_bytes(
            {"pixel": flipped, "header": whole.replace(b'"U8"', b'"I8"'), "cut": whole[:-1], "empty": b""}[damage]
        )
    with pytest.raises(boildown.InputError, match="Upgrade" if damage == "newer" else "damaged"):
        boildown.load(path)


def test_the_file_is_plain_safetensors(small):
    small.save("set.safetensors")
    with safe_open("set.safetensors", "pt") as file:
        text = zlib.decompress(file.get_tensor("json").numpy().tobytes(), -15)
        assert json.loads(text)[0]["classes"] == small.classes
        assert json.loads(file.metadata()["boildown"])["version"] == 3


def test_a_failed_write_leaves_the_old_file(small, monkeypatch):
    def full_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    write("set.safetensors", "old")
    monkeypatch.setattr(tensorfile, "save_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        small.save("set.safetensors")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("set.safetensors", "old")]


def test_npz_export_is_exact_and_reads_back(small):
    boildown.export(small, "set.npz")
    with np.load("set.npz", allow_pickle=False) as arrays:
        assert {name: arrays[name].tolist() for name in arrays} == {
            "classes": small.classes,
            **{name: getattr(small, name).tolist() for name in ("images", "labels", "targets")},
        }
    assert torch.equal(next(boildown.read("set.npz").train.chunks()), small.images)


@pytest.mark.parametrize("out", ["set.npz", "set.parquet", "folder"])
def test_awkward_names_and_their_order_survive_a_round_trip(out):
    images, labels = patterns([1] * len(AWKWARD))
    small = replace(boildown.distill((images, labels), method="random", ipc=1, check=False), classes=AWKWARD)
    assert boildown.export(small, out)["dropped"] == []
    data = boildown.read(out)
    assert data.classes == AWKWARD and contents(data) == expected(images, AWKWARD)
    if out == "folder":
        folders = sorted(path.name for path in Path(out).iterdir() if path.is_dir())
        assert [int(name[:2]) for name in folders] == list(range(11))


def test_parquet_export_declares_its_features_as_datasets_expects(small):
    card = Path(boildown.export(small, "set.parquet")["card"]).read_text()
    schema = pq.read_schema("set.parquet")
    assert [str(kind) for kind in schema.types[:2]] == ["struct<bytes: binary, path: string>", "int64"]
    assert json.loads(schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"] == small.classes
    assert card.startswith("---\n") and "'2': \"2\"" in card


def test_export_says_what_it_dropped(whitened):
    images = whitened.images.clamp(0, 1)
    images[:3] = 2
    dropped = boildown.export(replace(whitened, storage=Storage.of_pixels(images)), "folder")["dropped"]
    assert re.search("8 bits.*50.0% .* clipped.*learned labels.*whitening", " ".join(dropped))


def test_export_never_replaces_other_work(small):
    write("folder/mine.txt", "mine")
    write("set.npz", "mine")
    for out, overwrite in (("folder", True), ("set.npz", False)):
        with pytest.raises(boildown.InputError):
            boildown.export(small, out, overwrite=overwrite)
    assert Path("folder/mine.txt").read_text() == Path("set.npz").read_text() == "mine"


def test_merge_joins_by_name_and_centres_the_labels_again(small):
    first = replace(small, classes=["a", "b", "c"], learned=None)
    second = replace(small, classes=["d", "c", "a"], learned=first.targets * 0.5)
    merged = boildown.merge(first, second, output="merged.safetensors")
    assert merged.classes == list("abcd") and merged.labels.tolist() == [0] * 4 + [1] * 2 + [2] * 4 + [3] * 2
    assert torch.equal(merged.images[2:4], small.images[4:])
    assert_close(merged.targets[[0, 2]], torch.tensor([[1, 0, 0, 0], [2 / 3, 0, 1 / 6, 1 / 6]]) - 0.25)
    assert torch.equal(boildown.load("merged.safetensors").targets, merged.targets)
    with pytest.raises(boildown.InputError, match="shape"):
        boildown.merge(small, replace(small, shape=(3, 4, 8), storage=Storage.of_pixels(small.images[:, :, :4])))


def test_the_documented_loop_gets_from_the_exported_folder_what_the_closing_check_says():
    data = boildown.read("digits")
    small = boildown.distill(data, ipc=3, steps=200, network="cnn")
    boildown.export(small, "small")
    page = (Path(__file__).parent.parent / "docs" / "stand-in.md").read_text()
    loop, scope, check = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], {}, small.summary["check"]
    torch.manual_seed(0)
    exec(loop, scope)
    answers = scope["model"]((next(data.test.chunks()) - scope["mean"]) / scope["std"]).argmax(1)
    own = (answers == data.test.labels).float().mean()
    assert check["outcome"] == "better" and own > max(check["accuracy"] - 0.03, check["random"] + 0.05)


def test_a_guarantee_of_privacy_is_stored_and_checked(small):
    privacy = {"epsilon": 1.0, "delta": 1e-5, "unit": "image"}
    replace(small, privacy=privacy).save("set.safetensors")
    private = boildown.load("set.safetensors")
    assert private.privacy == privacy and small.privacy is None
    assert boildown.merge(private, private).privacy == privacy
    assert boildown.merge(private, small).privacy is None
    for change in ({"epsilon": -1}, {"delta": 1}, {"unit": None}):
        with pytest.raises(boildown.InputError, match="privacy"):
            replace(small, privacy=privacy | change).save("set.safetensors")

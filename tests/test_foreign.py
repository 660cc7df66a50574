import os
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import patterns
from torch.testing import assert_close

import boildown

IMAGES, LABELS = patterns([40, 40], (4, 4, 3))
PIXELS = torch.tensor(IMAGES).permute(0, 3, 1, 2).double() / 255
STANDARD = (PIXELS - PIXELS.mean((0, 2, 3), keepdim=True)) / PIXELS.std((0, 2, 3), keepdim=True)
ROWS = [0, 1, 40, 41]
CLASSES = torch.tensor([0, 0, 1, 1])
DATA = {"train": (IMAGES, LABELS), "test": patterns([9, 9], (4, 4, 3), seed=1)}


def whitened(rows, ridge):
    covariance = rows.T @ rows / len(rows)
    values, vectors = torch.linalg.eigh(covariance)
    return (rows @ vectors / (values + ridge(values)).sqrt() @ vectors.T).view(-1, 3, 4, 4)[ROWS].float()


def assert_recovered(small, wanted=PIXELS[ROWS]):
    assert_close(small.images, wanted.float(), atol=2e-3, rtol=0)
    assert torch.equal(small.labels, CLASSES)


def test_dataset_condensation_with_its_numpy_scalars(command, hurried):
    experiments = [[-STANDARD[ROWS].float(), CLASSES], [STANDARD[ROWS].float(), CLASSES]]
    torch.save({"data": experiments[::-1], "accs_all_exps": {"ConvNet": [np.float64(0.5)]}}, "res_DC.pt")
    assert_recovered(boildown.convert("res_DC.pt", DATA))
    assert boildown.convert("res_DC.pt", DATA, experiment=1).images.sub(PIXELS[ROWS]).abs().max() > 0.1
    np.savez("data.npz", x_train=IMAGES, y_train=LABELS, x_test=DATA["test"][0], y_test=DATA["test"][1])
    assert "4 images in 2 classes" in command("convert", "res_DC.pt", "data.npz", "-o", "set.safetensors")
    direct, converted = (
        command("evaluate", path, "data.npz", "--runs", 1, "--json") for path in ("res_DC.pt", "set.safetensors")
    )
    assert direct == converted


def test_the_untrue_deviations_of_cifar_10_are_undone():
    mean, std = torch.tensor([[0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]])[..., None, None]
    pixels = (0.1 * STANDARD + mean).float()
    torch.save({"data": [[(pixels[ROWS] - mean) / std, CLASSES]]}, "res.pt")
    assert_recovered(boildown.convert("res.pt", DATA | {"train": (pixels, LABELS)}), pixels[ROWS])


def test_mtt_with_and_without_zca():
    torch.save(CLASSES, "labels_best.pt")
    torch.save(STANDARD[ROWS].float(), "images_best.pt")
    with pytest.raises(boildown.InputError, match="zca=True or zca=False"):
        boildown.convert("images_best.pt", DATA)
    assert_recovered(boildown.convert("images_best.pt", DATA, zca=False))
    torch.save(whitened((PIXELS - PIXELS.mean(0)).flatten(1), lambda values: 0.1), "images_best.pt")
    torch.save(PIXELS[ROWS].float(), "images_zca_best.pt")
    for name in ("images_best.pt", "images_zca_best.pt"):
        assert_recovered(small := boildown.convert(name, DATA, lr=0.03))
        assert (small.protocol.recipe.lr, small.made_with["settings"]["whitening"]) == (0.03, "zca-absolute")


def test_rfad():
    targets = np.eye(2)[CLASSES] * 1.2 - 0.5
    images = whitened(STANDARD.flatten(1), lambda values: 0.1 * values.mean())
    np.savez("best.npz", images=images, labels=targets, k=0.0, jit=5e-3)
    assert_recovered(small := boildown.convert("best.npz", DATA))
    assert_close(small.targets[0], torch.tensor([0.6, -0.6]))


def test_pickled_code_is_not_run():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"data": Trap()}, "res.pt")
    with pytest.raises(boildown.InputError, match="not run"):
        boildown.convert("res.pt", DATA)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "content", [{"weights": torch.zeros(1)}, torch.zeros(3), {"data": [[torch.zeros(3), CLASSES]]}]
)
def test_other_torch_files_are_refused(content):
    torch.save(content, "other.pt")
    with pytest.raises(boildown.InputError, match="not a boildown set"):
        boildown.evaluate("other.pt", DATA)


def save_mtt(labels, images=STANDARD[ROWS]):
    torch.save(labels, "labels_best.pt")
    torch.save(images.float(), "images_best.pt")


def test_fit_learns_the_soft_labels_of_an_mtt_set():
    shares = torch.tensor([[0.7, 0.3], [0.2, 0.8]])
    save_mtt(shares.log(), STANDARD[[0, 40]])
    boildown.convert("images_best.pt", DATA, "set.safetensors", zca=False)
    small = boildown.load("set.safetensors")
    small.protocol = small.protocol.changed(network="mlp", augment="none", epochs=150)
    assert_close(small.fit()(small.images).softmax(1).detach(), shares, atol=0.03, rtol=0)


def test_classes_are_named_by_position_aloud_or_in_the_order_given(command, caplog):
    images, labels = patterns([9, 9, 9], (4, 4, 3))
    names = np.array(["a", "b", "c"])[labels]
    np.savez("data.npz", x_train=images, y_train=names, x_test=255 - images, y_test=names)
    save_mtt(torch.tensor([[3.0, 1, 0], [0, 3, 1], [1, 0, 3]]), STANDARD[:3])
    plain = boildown.convert("images_best.pt", "data.npz", zca=False)
    assert "in order, 'a', 'b', 'c'" in caplog.text and "--classes" in caplog.text
    arguments = "convert", "images_best.pt", "data.npz", "--no-zca", "-o", "set.safetensors", "--overwrite", "--classes"
    command(*arguments, "b, c,a")
    given = boildown.load("set.safetensors")
    assert given.classes == list("abc") and given.labels.tolist() == [1, 2, 0]
    assert_close(given.targets[:, [1, 2, 0]], plain.targets)
    assert "each of the data's 3 classes once" in command(*arguments, "b,d,a", code=2)
    assert "'b' twice" in command(*arguments, "b,b,a", code=2)


def test_mtts_own_order_of_imagewoof_is_known():
    folders = [2086240, 2087394, 2088364, 2089973, 2093754, 2096294, 2099601, 2105641, 2111889, 2115641]
    in_imagenet = [155, 159, 162, 167, 182, 193, 207, 229, 258, 273]
    images, labels = patterns([3] * 10, (4, 4, 3))
    names = [f"n{folders[label]:08}" for label in labels]
    save_mtt(torch.arange(10), STANDARD[:10])
    small = boildown.convert("images_best.pt", {"train": (images, names), "test": (255 - images, names)}, zca=False)
    assert [in_imagenet[label] for label in small.labels] == [193, 182, 258, 162, 155, 167, 159, 273, 207, 229]

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import rng
from torch import nn
from torch.testing import assert_close

import boildown
from boildown.ops import augment
from boildown.ops.optimiser import Optimiser
from boildown.ops.unroll import unrolled_gradient
from boildown.ops.whitening import Whitening
from boildown.training.statistics import fit_whitening


def smooth_images(count, shape=(3, 6, 4)):
    noise = torch.rand(count, *shape, generator=rng())
    return (noise + noise.roll(1, 1) + noise.roll(1, 2) + noise.roll(1, 3)) / 4


@pytest.mark.parametrize("absolute", [False, True])
def test_zca_equals_the_textbook_formula(absolute):
    images = smooth_images(300)
    fitted = Whitening.standardising(images.split(70)).with_zca(images.split(70), absolute)
    x = images.double().numpy()
    if not absolute:
        x = (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True)
    x = x.reshape(300, -1) - x.reshape(300, -1).mean(0)
    covariance = x.T @ x / 300
    values, vectors = np.linalg.eigh(covariance + 0.1 * (1 if absolute else np.trace(covariance) / 72) * np.eye(72))
    assert_close(
        fitted(images).flatten(1), torch.tensor(x @ vectors / np.sqrt(values) @ vectors.T).float(), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("kind", ["with_zca", "with_spectral"])
@pytest.mark.parametrize("count", [5, 300])
def test_whitening_can_be_undone_even_with_a_constant_channel(kind, count):
    images = smooth_images(count)
    images[:, 1] = 0.5
    fitted = getattr(Whitening.standardising([images]), kind)([images])
    assert fitted(images).abs().max() < 10
    assert_close(fitted.undo(fitted(images)), images, atol=1e-4, rtol=0)


def test_runs_that_share_a_full_whitening_cache_each_get_their_own_whitening():
    images = torch.rand(200, 3, 8, 8, generator=rng())
    train = boildown.read((images, torch.arange(200) % 2)).train
    splits = [train.subset(torch.arange(size)) for size in range(40, 100)]
    with ThreadPoolExecutor(8) as runs:
        fitted = list(runs.map(lambda split: fit_whitening(split, "zca"), splits))
    for split, whitening in zip(splits, fitted, strict=True):
        assert_close(whitening.mean.flatten(), torch.cat(list(split.chunks())).mean((0, 2, 3)))


def test_spectral_whitening_is_close_to_zca_on_stationary_images():
    noise = torch.rand(4000, 3, 14, 14, generator=rng())
    images = nn.functional.avg_pool2d(noise + noise.mean(1, keepdim=True), 3, stride=1)
    standard = Whitening.standardising([images])
    zca, spectral = standard.with_zca([images])(images), standard.with_spectral([images])(images)
    assert (zca - spectral).norm() < 0.5 * (zca - standard(images)).norm()


@pytest.mark.parametrize("kind", ["sgd", "adam"])
def test_optimiser_agrees_with_torch(kind):
    ours, theirs = (nn.Parameter(torch.randn(5, generator=rng())) for _ in range(2))
    optimiser = Optimiser(kind, [([ours], 0.2)], momentum=0.9, l2_penalty=0.1)
    options = {"lr": 0.1, "weight_decay": 0.1}
    oracle = (
        torch.optim.SGD([theirs], momentum=0.9, **options) if kind == "sgd" else torch.optim.Adam([theirs], **options)
    )
    for step in range(6):
        ours.grad, theirs.grad = (torch.randn(5, generator=rng(step)) for _ in range(2))
        optimiser.step(0.5)
        oracle.step()
    assert_close(ours, theirs)


def test_decay_is_that_of_adamw():
    ours, theirs = (nn.Parameter(torch.randn(5, generator=rng())) for _ in range(2))
    optimiser = Optimiser("adam", [([ours], 0.2)], momentum=0.9, shrinkage=0.3)
    oracle = torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.3)
    for step in range(6):
        ours.grad, theirs.grad = (torch.randn(5, generator=rng(step)) for _ in range(2))
        optimiser.step(0.5)
        oracle.step()
    assert_close(ours, theirs)


@pytest.mark.parametrize(("share", "changed"), [(0, 0), (0.4, 8), (1, 20)])
def test_only_the_asked_share_of_images_is_augmented(share, changed):
    images = torch.rand(20, 3, 8, 8, generator=rng())
    varied = augment.augment_variously(images, "frepo", False, rng(), share)
    assert (varied != images).flatten(1).any(1).sum() == changed


def test_lamb_moves_a_tensor_by_its_rate_times_its_norm():
    parameter = nn.Parameter(torch.tensor([3.0, 4.0]))
    parameter.grad = torch.tensor([100.0, -1.0])
    Optimiser("lamb", [([parameter], 0.1)], momentum=0.9).step(1.0)
    assert_close(parameter.data, torch.tensor([3 - 0.5 / 2**0.5, 4 + 0.5 / 2**0.5]))


def test_adabelief_first_step_by_hand():
    parameter = nn.Parameter(torch.zeros(1))
    parameter.grad = torch.tensor([2.0])
    Optimiser("adabelief", [([parameter], 0.09)], momentum=0.9).step(1.0)
    assert parameter.item() == pytest.approx(-0.09 * 2 / 1.8)  # The gradient is 1.8 from its running mean.


@given(seed=st.integers(0, 10_000), family=st.sampled_from(["frepo", "dsa"]))
def test_a_shared_view_treats_every_image_alike_and_leaves_the_global_generator_alone(seed, family):
    images, before = torch.randn(3, 3, 6, 10, generator=rng()), torch.get_rng_state()
    view = augment.draw_view(family, True, 1, rng(seed))
    assert_close(view(images)[2:], view(images[2:]))
    assert torch.equal(before, torch.get_rng_state())


def test_rotation_keeps_distances_on_a_non_square_image():
    y, x = torch.meshgrid(torch.arange(21.0) - 10, torch.arange(61.0) - 30, indexing="ij")
    ramps = augment._rotate(torch.stack([x, y])[None], torch.ones(3, 1), "zeros")[0]
    assert_close(ramps[:, 10, 40], 10 * torch.tensor([np.cos(np.pi / 12), np.sin(np.pi / 12)]).float())
    assert_close(ramps[:, 15, 30], 5 * torch.tensor([-np.sin(np.pi / 12), np.cos(np.pi / 12)]).float())


def test_shift_reaches_an_eighth_of_each_side():
    images = torch.rand(1, 1, 8, 16, generator=rng())
    shifted = augment._shift(images, torch.full((3, 1), 0.999))
    assert torch.equal(shifted[..., :-1, :-2], images[..., 1:, 2:])
    assert not shifted[..., -1, :].any() and not shifted[..., -2:].any()


def test_cutout_sizes():
    noise, ones = torch.rand(3, 200, generator=rng()) * 2 - 1, torch.ones(200, 1, 8, 16)
    assert set((augment._cutout(ones, noise, inside=True) == 0).sum((1, 2, 3)).tolist()) == {2 * 4}
    cut = (augment._cutout(ones, noise, inside=False) == 0).sum((1, 2, 3))
    assert (cut.min(), cut.max()) == (2 * 4, 4 * 8)


@pytest.mark.parametrize(("steps", "marks"), [(1, 4), (7, 100), (7, 2), (20, 4), (16, 4)])
def test_low_memory_gradient_equals_plain_unrolling(steps, marks):
    x = torch.randn(steps, 4, generator=rng(), dtype=torch.float64, requires_grad=True)
    start, rate = torch.randn(4, generator=rng(1)).double(), torch.tensor(0.3, dtype=torch.float64, requires_grad=True)

    def step_loss(step, weights):
        return (x[step] @ weights).tanh() ** 2 + x[0] @ weights.sin()

    weights = start.clone().requires_grad_()
    for step in range(steps):
        weights = weights - rate * torch.autograd.grad(step_loss(step, weights), weights, create_graph=True)[0]
    plain = weights.square().sum()
    value, (to_x,), to_rate = unrolled_gradient(step_loss, start, rate, steps, lambda w: w.square().sum(), [x], marks)
    assert_close((value, to_x, to_rate), (plain.detach(), *torch.autograd.grad(plain, [x, rate])))

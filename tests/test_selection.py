import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import patterns, rng
from torch.testing import assert_close

import boildown
from boildown.inits import INITS, SELECTORS, sensitivity
from boildown.inits.greedy import kernel_herding
from boildown.samplers import SAMPLERS

seeds = st.integers(0, 10_000)


def points(seed, count=20, dimensions=3):
    return torch.randn(count, dimensions, generator=rng(seed), dtype=torch.float64) + 5


def test_herding_one_point_by_hand():
    assert boildown.select([[0], [4], [5], [6], [10]], 1, method="herding").indices.tolist() == [2]


def assert_greedy(picks, cost, first=0):
    for k in range(first, len(picks)):
        assert picks[k] == min(set(range(20)) - set(picks[:k]), key=lambda i, k=k: cost([*picks[:k], i]))


@given(seed=seeds)
def test_each_herding_step_equals_brute_force(seed):
    x = points(seed)
    assert_greedy(boildown.select(x, 8).indices.tolist(), lambda chosen: (x[chosen].mean(0) - x.mean(0)).norm())


@given(seed=seeds)
def test_each_kernel_herding_step_equals_brute_force(seed):
    x = points(seed)
    kernel = (-(torch.cdist(x, x) ** 2) / (2 * 1.5**2)).exp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("boildown.inits.greedy._TILE", 7)
        picks = boildown.select(x, 8, bandwidth=1.5).indices.tolist()
    assert_greedy(picks, lambda chosen: kernel[chosen][:, chosen].mean() - 2 * kernel[chosen].mean())


@given(seed=seeds)
def test_weighted_herding_after_earlier_picks_equals_brute_force(seed):
    x = points(seed)
    kernel, weights = (-(torch.cdist(x, x) ** 2) / (2 * 1.5**2)).exp(), x[:, 0].abs()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("boildown.inits.greedy._TILE", 7)
        picks = kernel_herding(x, 5, torch.Generator(), 1.5, weights, taken=3).indices.tolist()
    aim = kernel @ weights / weights.sum()
    assert_greedy([0, 1, 2, *picks], lambda chosen: kernel[chosen][:, chosen].mean() - 2 * aim[chosen].mean(), first=3)


@given(seed=seeds)
def test_each_kcenter_step_equals_brute_force(seed):
    x = points(seed)
    picks = boildown.select(x, 8, method="kcenter").indices.tolist()
    assert picks[0] == (x - x.mean(0)).norm(dim=1).argmin()
    assert_greedy(picks, lambda chosen: -(x[chosen[:-1]] - x[chosen[-1]]).norm(dim=1).min(), first=1)


def test_kmeans_picks_the_middle_of_each_cluster_and_weighs_it_by_size():
    indices, weights = boildown.select([[0], [1], [2], [98], [99], [100], [101], [102]], 2, method="kmeans")
    assert dict(zip(indices.tolist(), weights.tolist(), strict=True)) == {1: 3 / 8, 5: 5 / 8}


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("distinct", [1, 3])
@pytest.mark.parametrize("count", [7, 12])
def test_duplicate_rows_still_give_distinct_indices(name, distinct, count):
    indices, weights = boildown.select(points(0, distinct).repeat(12 // distinct, 1), count, method=name)
    assert len(set(indices.tolist())) == count
    assert weights.isfinite().all() and weights.sum() > 0


def test_priority_sampling_is_unbiased():
    scores, generator = torch.tensor([8.0, 4, 2, 1, 1, 0.5]), rng()
    total = torch.zeros(6, dtype=torch.float64)
    for _ in range(8000):
        total.index_add_(0, *sensitivity.priority_sample(scores, 3, generator))
    assert_close(total / 8000, torch.full_like(total, 1 / 6), rtol=0.1, atol=0)


@pytest.mark.parametrize("name", ["random", "ntk-coreset", "lightweight-coreset"])
def test_weighted_sums_are_unbiased(name):
    x = points(0, 60)
    x[:5] *= 3
    draws = [boildown.select(x, 10, method=name, seed=seed) for seed in range(400)]
    estimates = torch.stack([weights @ x[indices, 0] for indices, weights in draws])
    assert (estimates.mean() - x[:, 0].mean()).abs() < 3.5 * estimates.std() / 20


@given(seed=seeds, rank=st.integers(1, 6))
def test_lewis_weights_sum_to_the_rank_and_bound_the_sensitivity(seed, rank):
    generator = rng(seed)
    rows = torch.randn(50, rank, generator=generator).double() * torch.randn(50, 1, generator=generator).exp()
    matrix = rows @ torch.randn(rank, 6, generator=generator).double()
    weights = sensitivity.lewis_weights(matrix, rounds=40, tolerance=1e-8)
    assert float(weights.sum()) == pytest.approx(rank, rel=1e-5)
    shares = (matrix @ torch.randn(6, 500, generator=generator).double()).abs()
    assert (shares / shares.sum(0) <= weights[:, None] * (1 + 1e-5)).all()


def test_fourier_features_estimate_one_plus_the_gaussian_kernel():
    x = points(0, 6)
    features = sensitivity.fourier_features(x, 20_000, 2.0, rng())
    assert_close(features @ features.T, 1 + (-(torch.cdist(x, x) ** 2) / 8).exp(), atol=0.02, rtol=0)


@given(seed=seeds)
def test_lightweight_coreset_meets_its_mixed_bound_where_a_uniform_sample_does_not(seed):
    x = points(seed, 5000)
    x[:3] += 300
    queries = points(seed + 1, 200).view(50, 4, 3)
    costs = torch.cdist(x.expand(50, -1, -1), queries).amin(2).square()
    allowed = 0.1 * costs.mean(1) + 0.1 * (x - x.mean(0)).square().sum(1).mean()  # Epsilon is 0.2.
    errors = {}
    for name in ("lightweight-coreset", "random"):
        indices, weights = boildown.select(x, 400, method=name, seed=seed)
        errors[name] = (costs[:, indices] @ weights - costs.mean(1)).abs()
    assert (errors["lightweight-coreset"] <= allowed).all()
    assert (errors["random"] > allowed).all()


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("prior", [None, torch.tensor([0.4, 0.3, 0.2, 0.1], dtype=torch.float64)])
def test_samplers_are_unbiased(name, prior):
    sampler, candidates = SAMPLERS[name](6), torch.tensor([1, 2, 4, 5])
    sampler.observe(torch.tensor([0, 1, 2, 4]), torch.tensor([50.0, 0.0, 1.0, 9.0]))
    index, weight = sampler.draw(candidates, prior, 200_000, rng())
    wanted = torch.full((4,), 0.25) if prior is None else prior.float()
    assert_close(index.bincount(weight.double())[candidates].float() / 200_000, wanted, rtol=0.03, atol=0)
    assert weight.max() <= 2


def test_the_loss_sampler_draws_half_by_loss():
    sampler = SAMPLERS["loss"](2)
    sampler.observe(torch.arange(2), torch.tensor([1.0, 9.0]))
    assert float(sampler.draw(torch.arange(2), None, 50_000, rng())[0].float().mean()) == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("name", SELECTORS)
def test_a_selector_alone_returns_the_callers_images_unchanged(name):
    images, labels = patterns([30, 10, 2])
    small = boildown.distill((images, labels), method=name, ipc=4, check=False)
    assert small.labels.bincount().tolist() == [4, 4, 2]
    assert len(set(small.indices.tolist())) == len(small.weights) == 10
    assert torch.equal(small.images, torch.tensor(images[small.indices]).permute(0, 3, 1, 2) / 255)
    assert small.labels.tolist() == labels[small.indices].tolist()


def test_selecting_on_network_features_differs_from_pixels(toy):
    pixels, network = (
        boildown.distill(toy, method="kcenter", ipc=5, set={"features": kind}, check=False)
        for kind in ("pixels", "network")
    )
    assert pixels.indices.tolist() != network.indices.tolist()
    assert torch.equal(network.images, toy.train.images(network.indices))


@pytest.mark.parametrize("name", INITS)
def test_every_init_gives_each_class_its_distinct_images(name):
    small = boildown.distill(patterns([30, 3, 1]), init=name, ipc=4, steps=0, check=False)
    assert small.labels.bincount().tolist() == [4, 4, 4]
    assert len(small.images.unique(dim=0)) == 12


def test_select_by_class():
    indices, weights = boildown.select([[0], [1], [2], [7]], 2, labels=["a", "a", "a", "b"], method="kcenter")
    assert indices.tolist() == [1, 0, 3]
    assert weights.tolist() == pytest.approx([0.5, 0.25, 0.25])


@pytest.mark.parametrize(
    ("features", "count"), [([[1.0], [float("nan")]], 1), ([[1.0]], 2), ([], 1), ([[1.0]], 0), ([["a"]], 1)]
)
def test_select_refuses_bad_input(features, count):
    with pytest.raises(boildown.InputError):
        boildown.select(features, count)
